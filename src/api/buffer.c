/* buffer.c: the public functions of a device's memory. */
#include <string.h>

#include "api/device.h"
#include "api/tensor.h"

static rn_status require_memory(const rn_device *device)
{
    return rn_device_is_auto(device)
               ? rn_fail(RN_ERR_ARGUMENT,
                         "the device 'auto' has no memory; open a device by its name")
               : RN_OK;
}

rn_status rn_buffer_new(rn_device *device, size_t bytes, void **handle)
{
    RN_REQUIRE_ARGUMENT(handle);
    *handle = NULL;
    RN_REQUIRE_ARGUMENT(device);
    RN_TRY(require_memory(device));
    return device->backend->alloc(device, bytes ? bytes : 1, handle);
}

void rn_buffer_free(rn_device *device, void *handle)
{
    if (handle)
        device->backend->free(device, handle);
}

rn_status rn_buffer_new_mappable(rn_device *device, size_t bytes, void **handle)
{
    RN_REQUIRE_ARGUMENT(handle);
    *handle = NULL;
    RN_REQUIRE_ARGUMENT(device);
    return device->sharing ? device->sharing->alloc_mappable(device, bytes ? bytes : 1, handle)
                           : rn_buffer_new(device, bytes, handle);
}

rn_status rn_buffer_map(rn_device *device, void *handle, rn_map_mode mode, void **address)
{
    RN_REQUIRE_ARGUMENT(address);
    *address = NULL;
    RN_REQUIRE_ARGUMENT(device);
    RN_REQUIRE_ARGUMENT(handle);
    RN_TRY(require_memory(device));
    if (mode < RN_MAP_READ || mode > RN_MAP_READ_WRITE)
        return rn_fail(RN_ERR_ARGUMENT, "%d is not a mode of mapping", (int)mode);
    if (device->sharing)
        return device->sharing->map(device, handle, mode, address);
    *address = handle;
    return RN_OK;
}

rn_status rn_buffer_unmap(rn_device *device, void *handle, void *address)
{
    RN_REQUIRE_ARGUMENT(device);
    RN_REQUIRE_ARGUMENT(handle);
    RN_REQUIRE_ARGUMENT(address);
    RN_TRY(require_memory(device));
    const rn_sharing *sharing = device->sharing;
    return sharing && sharing->unmap ? sharing->unmap(device, handle, address) : RN_OK;
}

rn_status rn_buffer_import_dma_buf(rn_device *device, int fd, size_t bytes, void **handle)
{
    RN_REQUIRE_ARGUMENT(handle);
    *handle = NULL;
    RN_REQUIRE_ARGUMENT(device);
    if (fd < 0 || bytes == 0)
        return rn_fail(RN_ERR_ARGUMENT, "cannot import %zu bytes of file descriptor %d", bytes, fd);
    if (!device->sharing || !device->sharing->import_dma_buf)
        return rn_fail(RN_ERR_UNSUPPORTED,
                       "%s cannot import a dma-buf; map it and pass it as host memory",
                       device->name);
    return device->sharing->import_dma_buf(device, fd, bytes, handle);
}

static rn_status copy_on(rn_site *site, const rn_view *to, const rn_view *from)
{
    size_t bytes = rn_array_bytes(&to->array);
    if (to->on_device && from->on_device)
        RN_TRY(rn_site_copy(site, to->array.span, from->array.span, bytes));
    else if (to->on_device)
        RN_TRY(rn_site_upload(site, to->array.span, rn_host_pointer(from->array.span), bytes));
    else if (from->on_device)
        RN_TRY(rn_site_download(site, rn_host_pointer(to->array.span), from->array.span, bytes));
    else if (bytes > 0)
        memmove(rn_host_pointer(to->array.span), rn_host_pointer(from->array.span), bytes);
    return rn_site_wait(site);
}

rn_status rn_tensor_copy(rn_device *device, const rn_tensor *to, const rn_tensor *from)
{
    RN_REQUIRE_ARGUMENT(device);
    RN_REQUIRE_ARGUMENT(to);
    RN_REQUIRE_ARGUMENT(from);
    RN_TRY(require_memory(device));
    rn_view target, source;
    RN_TRY(rn_view_of(to, &target));
    RN_TRY(rn_view_of(from, &source));
    if (!target.dense || !source.dense || !rn_same_form(&target.array, &source.array))
        return rn_fail(RN_ERR_ARGUMENT, "rn_tensor_copy needs dense tensors of one type and shape");

    rn_site site = {device};
    RN_TRY(device->backend->queue_new(device, &(rn_settings){.threads = 1}, &site.queue));
    rn_status status = copy_on(&site, &target, &source);
    if (site.queue)
        device->backend->queue_free(site.queue);
    return status;
}
