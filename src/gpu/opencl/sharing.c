/* sharing.c: OpenCL buffers that the application can reach without a copy. */
#include "gpu/opencl/opencl.h"

/* The driver must allocate: given the application's memory, Mali's keeps a copy of it. */
static rn_status alloc_mappable(rn_device *device, size_t bytes, void **buffer)
{
    const rn_opencl *opencl = (rn_opencl *)device;
    cl_int result;
    *buffer = opencl->api.clCreateBuffer(opencl->context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR,
                                         bytes, NULL, &result);
    return rn_opencl_check(result, "clCreateBuffer");
}

static rn_status map(rn_device *device, void *buffer, rn_map_mode mode, void **address)
{
    static const cl_ulong flags[] = {
        [RN_MAP_READ] = CL_MAP_READ,
        [RN_MAP_WRITE] = CL_MAP_WRITE_INVALIDATE_REGION,
        [RN_MAP_READ_WRITE] = CL_MAP_READ | CL_MAP_WRITE,
    };
    const rn_opencl *opencl = (rn_opencl *)device;
    const rn_opencl_api *api = &opencl->api;
    size_t bytes;
    RN_TRY(
        RN_OPENCL_CALL(api, clGetMemObjectInfo, buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL));
    cl_int result;
    *address = api->clEnqueueMapBuffer(opencl->queue, buffer, CL_TRUE, flags[mode], 0, bytes, 0,
                                       NULL, NULL, &result);
    return rn_opencl_check(result, "clEnqueueMapBuffer");
}

/* Waits, since the buffer's next use may be on another queue. */
static rn_status unmap(rn_device *device, void *buffer, void *address)
{
    const rn_opencl *opencl = (rn_opencl *)device;
    const rn_opencl_api *api = &opencl->api;
    cl_event end;
    RN_TRY(RN_OPENCL_CALL(api, clEnqueueUnmapMemObject, opencl->queue, buffer, address, 0, NULL,
                          &end));
    api->clFlush(opencl->queue);
    rn_status status = RN_OPENCL_CALL(api, clWaitForEvents, 1, &end);
    api->clReleaseEvent(end);
    return status;
}

static rn_status import_dma_buf(rn_device *device, int fd, size_t bytes, void **buffer)
{
    rn_opencl *opencl = (rn_opencl *)device;
    return rn_dma_buf_import(&opencl->dma_bufs, opencl->context, fd, bytes, buffer);
}

const rn_sharing rn_opencl_sharing = {alloc_mappable, map, unmap, import_dma_buf};
