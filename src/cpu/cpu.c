/* cpu.c: the CPU device. Its queue is the session's thread pool. */
#include "cpu/cpu.h"

#include <stdlib.h>

#include "base/pool.h"
#include "plan/host.h"
#include "plan/step.h"

#define DESCRIPTION "the host's processor"

static void close_device(rn_device *device)
{
    free(device);
}

static rn_status new_queue(rn_device *device, const rn_settings *settings, rn_queue **out)
{
    (void)device;
    rn_pool *pool;
    rn_status status = rn_pool_new(settings->threads, &pool);
    *out = (rn_queue *)pool;
    return status;
}

static void free_queue(rn_queue *queue)
{
    rn_pool_free((rn_pool *)queue);
}

static const rn_backend backend = {
    .close = close_device,
    .alloc = rn_host_alloc,
    .free = rn_host_free,
    .queue_new = new_queue,
    .queue_free = free_queue,
    .upload = rn_host_upload,
    .download = rn_host_download,
    .copy = rn_host_copy,
    .wait = rn_host_wait,
    .plan = rn_draft_reference,
};

static rn_status list_devices(rn_device_visitor *visit, void *context)
{
    visit(context, 0, DESCRIPTION, false);
    return RN_OK;
}

static rn_status open_device(int index, const rn_device_options *options, rn_device **out)
{
    (void)index, (void)options;
    if (!(*out = malloc(sizeof **out)))
        return rn_out_of_memory();
    **out = (rn_device){.backend = &backend,
                        .name = "cpu",
                        .description = DESCRIPTION,
                        .is_host = true,
                        .storage = RN_STORE_WIDE,
                        .alignment = RN_HOST_ALIGNMENT,
                        .max_buffer_bytes = SIZE_MAX / 2,
                        .flops_per_second = 5e10,
                        .bytes_per_second = 2e10,
                        .seconds_per_step = 2e-7};
    return RN_OK;
}

const rn_device_kind rn_cpu_kind = {"cpu", list_devices, open_device};
