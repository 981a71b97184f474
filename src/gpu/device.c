/* device.c: the back end that every GPU shares, over its driver. */
#include <stdlib.h>

#include "base/file.h"
#include "gpu/choice.h"
#include "gpu/recipe.h"
#include "gpu/task.h"
#include "gpu/tune.h"

typedef struct {
    rn_gpu *gpu;
    void *handle;
    bool may_fault;
} recording;

static rn_gpu_queue *own_queue(rn_queue *queue)
{
    return (rn_gpu_queue *)queue;
}

static const rn_driver *driver_of(rn_queue *queue)
{
    return own_queue(queue)->gpu->driver;
}

static void close_device(rn_device *device)
{
    rn_gpu *gpu = (rn_gpu *)device;
    rn_programs_free(gpu);
    rn_table_free(&gpu->choices);
    rn_arena_free(&gpu->choice_memory);
    rn_text_free(&gpu->cache_folder);
    rn_mutex_destroy(&gpu->lock);
    gpu->driver->close(gpu);
}

static rn_status alloc_buffer(rn_device *device, size_t bytes, void **buffer)
{
    rn_gpu *gpu = (rn_gpu *)device;
    if (bytes > device->max_buffer_bytes)
        return rn_fail(RN_ERR_MEMORY, "%s: a buffer of %zu bytes is over the device's limit of %zu",
                       device->name, bytes, device->max_buffer_bytes);
    return gpu->driver->alloc(gpu, bytes, buffer);
}

static void free_buffer(rn_device *device, void *buffer)
{
    rn_gpu *gpu = (rn_gpu *)device;
    gpu->driver->free(gpu, buffer);
}

/* ---- Queues ---- */

static rn_status queue_new(rn_device *device, const rn_settings *settings, rn_queue **out)
{
    rn_gpu *gpu = (rn_gpu *)device;
    rn_gpu_queue *queue;
    RN_TRY(gpu->driver->queue_new(gpu, &queue));
    queue->gpu = gpu;
    queue->threads = settings->threads;
    queue->tuning = settings->tuning;
    queue->cancellation = settings->cancellation;
    *out = (rn_queue *)queue;
    return RN_OK;
}

static void queue_free(rn_queue *queue)
{
    rn_gpu *gpu = own_queue(queue)->gpu;
    void *fault = own_queue(queue)->fault;
    gpu->driver->queue_free(own_queue(queue));
    if (fault)
        gpu->driver->free(gpu, fault);
}

static rn_status upload(rn_queue *queue, rn_span to, const void *from, size_t bytes)
{
    return driver_of(queue)->upload(own_queue(queue), to, from, bytes);
}

static rn_status download(rn_queue *queue, void *to, rn_span from, size_t bytes)
{
    return driver_of(queue)->download(own_queue(queue), to, from, bytes);
}

static rn_status copy(rn_queue *queue, rn_span to, rn_span from, size_t bytes)
{
    return driver_of(queue)->copy(own_queue(queue), to, from, bytes);
}

static rn_status flush(rn_queue *queue)
{
    return driver_of(queue)->flush ? driver_of(queue)->flush(own_queue(queue)) : RN_OK;
}

static rn_status clear_fault(rn_gpu_queue *queue)
{
    static const int32_t zero = 0;
    const rn_driver *driver = queue->gpu->driver;
    RN_TRY(driver->upload(queue, (rn_span){queue->fault, 0}, &zero, sizeof zero));
    return driver->wait(queue);
}

static rn_status wait_and_check(rn_queue *handle)
{
    rn_gpu_queue *queue = own_queue(handle);
    const rn_driver *driver = queue->gpu->driver;
    if (!queue->may_fault)
        return driver->wait(queue);

    queue->may_fault = false;
    int32_t fault = 0;
    rn_status status = driver->download(queue, &fault, (rn_span){queue->fault, 0}, sizeof fault);
    RN_TRY(driver->wait(queue));
    if (!fault)
        return status;
    RN_TRY(clear_fault(queue));
    return rn_fail(RN_ERR_ARGUMENT, "an index of a gather or scatter is out of range");
}

/* ---- Steps ---- */

static bool any_may_fault(rn_step *const *steps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const rn_gpu_task *task = rn_gpu_task_of(steps[i]);
        if (task && task->may_fault)
            return true;
    }
    return false;
}

static rn_status make_fault_buffer(rn_gpu_queue *queue)
{
    RN_TRY(queue->gpu->driver->alloc(queue->gpu, RN_GPU_ALIGNMENT, &queue->fault));
    rn_status status = clear_fault(queue);
    if (status != RN_OK) { /* what it holds would pass for a bad index */
        queue->gpu->driver->free(queue->gpu, queue->fault);
        queue->fault = NULL;
    }
    return status;
}

static rn_status prepare(rn_queue *handle, rn_step *const *steps, size_t count, size_t *compiled)
{
    rn_gpu_queue *queue = own_queue(handle);
    if (!queue->fault && any_may_fault(steps, count))
        RN_TRY(make_fault_buffer(queue));

    rn_tune_recall(queue->gpu, steps, count);
    rn_program **programs = calloc(count + 1, sizeof *programs);
    if (!programs)
        return rn_out_of_memory();
    size_t program_count = 0;
    for (size_t i = 0; i < count; i++) {
        const rn_gpu_task *task = rn_gpu_task_of(steps[i]);
        if (task)
            programs[program_count++] = task->program;
    }
    rn_status status = rn_programs_build(queue, programs, program_count, &queue->tuning, compiled);
    free(programs);
    return status == RN_OK ? rn_tune(queue, steps, count, compiled) : status;
}

/* False if anything fails: the steps can still be run one by one, which reports what is wrong. */
static bool capture(rn_queue *queue, rn_step *const *steps, size_t count, void **handle)
{
    const rn_driver *driver = driver_of(queue);
    if (driver->record_begin(own_queue(queue)) != RN_OK)
        return false;
    bool complete = true;
    for (size_t i = 0; i < count && complete; i++)
        complete = steps[i]->run(steps[i], queue) == RN_OK;
    if (driver->record_end(own_queue(queue), handle) != RN_OK)
        return false;
    if (!complete)
        driver->recording_free(own_queue(queue)->gpu, *handle);
    return complete;
}

static rn_status record(rn_queue *queue, rn_step *const *steps, size_t count, rn_recording **out)
{
    *out = NULL;
    if (!driver_of(queue)->record_begin)
        return RN_OK;
    recording *made = malloc(sizeof *made);
    if (!made)
        return rn_out_of_memory();
    *made = (recording){.gpu = own_queue(queue)->gpu, .may_fault = any_may_fault(steps, count)};
    if (capture(queue, steps, count, &made->handle))
        *out = (rn_recording *)made;
    else
        free(made);
    return RN_OK;
}

static rn_status replay(rn_queue *queue, rn_recording *handle)
{
    const recording *recorded = (const recording *)handle;
    own_queue(queue)->may_fault |= recorded->may_fault;
    return driver_of(queue)->replay(own_queue(queue), recorded->handle);
}

static void recording_free(rn_recording *handle)
{
    recording *recorded = (recording *)handle;
    recorded->gpu->driver->recording_free(recorded->gpu, recorded->handle);
    free(recorded);
}

static const rn_backend backend = {
    .close = close_device,
    .alloc = alloc_buffer,
    .free = free_buffer,
    .queue_new = queue_new,
    .queue_free = queue_free,
    .upload = upload,
    .download = download,
    .copy = copy,
    .flush = flush,
    .wait = wait_and_check,
    .plan = rn_gpu_plan,
    .prepare = prepare,
    .record = record,
    .replay = replay,
    .recording_free = recording_free,
};

rn_device *rn_gpu_init(rn_gpu *gpu, const rn_device_options *options)
{
    /* A whole cache line on every GPU, so that no tensor's rows straddle more of them than need be.
     */
    enum { BUFFER_ALIGNMENT = 128 };

    gpu->device.backend = &backend;
    gpu->device.storage = RN_STORE_AS_DECLARED;
    gpu->device.slow_types = rn_types_without_kernels(&gpu->caps);
    gpu->device.alignment = BUFFER_ALIGNMENT;
    gpu->device.bakes_addresses = gpu->driver->record_begin != NULL;
    rn_mutex_init(&gpu->lock);
    if (rn_cache_folder(options->cache_dir, &gpu->cache_folder))
        rn_text_add(&gpu->cache_folder, "/kernels");
    if (gpu->cache_folder.failed)
        rn_text_free(&gpu->cache_folder);
    return &gpu->device;
}
