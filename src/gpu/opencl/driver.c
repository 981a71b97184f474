/* driver.c: memory, queues and kernels on OpenCL. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/embedded.h"
#include "gpu/opencl/opencl.h"
#include "plan/step.h"

#define MAX_GROUPS_PER_PIECE 65535 /* VideoCore counts them in 16 bits */

/* Many drivers spin while they wait. After a wait this long the next one sleeps, and looks up about
 * this many times, which makes it 1% late on average. */
#define LONG_WAIT_SECONDS 2e-3
#define POLLS_PER_WAIT 50
#define LONGEST_SLEEP_SECONDS 1e-3

typedef struct {
    rn_gpu_queue base;
    const rn_opencl_api *api;
    cl_command_queue handle;
    bool distrusts_finish;
    int unflushed;
    double unflushed_ms; /* estimated */
    double latest_wait_seconds;
    rn_opencl_recording *recording; /* takes launches and flushes in the queue's place; or NULL */
} opencl_queue;

struct rn_gpu_kernel {
    cl_program program;
    cl_kernel handle;
    char name[64];
    rn_mutex lock; /* arguments belong to the kernel, from being set until the launch is queued */
};

rn_status rn_opencl_check(cl_int result, const char *call)
{
    if (result == CL_SUCCESS)
        return RN_OK;
    if (result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY)
        return rn_fail(RN_ERR_MEMORY, "%s failed: out of memory (OpenCL error %d)", call, result);
    return rn_fail(RN_ERR_DEVICE, "%s failed with OpenCL error %d", call, result);
}

static void close_device(rn_gpu *gpu)
{
    rn_opencl *opencl = (rn_opencl *)gpu;
    rn_dma_bufs_destroy(&opencl->dma_bufs);
    rn_images_destroy(&opencl->images);
    opencl->api.clReleaseCommandQueue(opencl->queue);
    opencl->api.clReleaseContext(opencl->context);
    free(opencl);
}

static rn_status alloc_buffer(rn_gpu *gpu, size_t bytes, void **buffer)
{
    const rn_opencl *opencl = (rn_opencl *)gpu;
    cl_int result;
    *buffer = opencl->api.clCreateBuffer(opencl->context, CL_MEM_READ_WRITE, bytes, NULL, &result);
    return rn_opencl_check(result, "clCreateBuffer");
}

static void free_buffer(rn_gpu *gpu, void *buffer)
{
    rn_opencl *opencl = (rn_opencl *)gpu;
    rn_dma_buf_forget(&opencl->dma_bufs, buffer);
    rn_images_forget(opencl, buffer);
    opencl->api.clReleaseMemObject(buffer);
}

/* ---- Queues ---- */

static rn_status queue_new(rn_gpu *gpu, rn_gpu_queue **out)
{
    const rn_opencl *opencl = (rn_opencl *)gpu;
    opencl_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return rn_out_of_memory();
    cl_int result;
    queue->api = &opencl->api;
    queue->distrusts_finish = opencl->quirks.distrusts_finish;
    if (opencl->is_adopted) {
        queue->handle = opencl->queue;
        result = opencl->api.clRetainCommandQueue(queue->handle);
    } else {
        queue->handle = opencl->api.clCreateCommandQueue(opencl->context, opencl->id, 0, &result);
    }
    if (result == CL_SUCCESS)
        *out = &queue->base;
    else
        free(queue);
    return rn_opencl_check(result, "clCreateCommandQueue");
}

/* Precedes each command that touches `buffer` on the queue itself. */
static rn_status use(const opencl_queue *queue, cl_mem buffer)
{
    if (queue->recording)
        return rn_fail(RN_ERR_UNSUPPORTED, "only launches can be recorded");
    return rn_dma_buf_acquire(&((rn_opencl *)queue->base.gpu)->dma_bufs, buffer, &queue->handle);
}

static rn_status flush(rn_gpu_queue *base)
{
    opencl_queue *queue = (opencl_queue *)base;
    queue->unflushed = 0;
    queue->unflushed_ms = 0;
    if (queue->recording)
        return rn_opencl_record_flush(queue->recording);
    return RN_OPENCL_CALL(queue->api, clFlush, queue->handle);
}

static rn_status upload(rn_gpu_queue *base, rn_span to, const void *from, size_t bytes)
{
    const opencl_queue *queue = (opencl_queue *)base;
    RN_TRY(use(queue, to.buffer));
    return RN_OPENCL_CALL(queue->api, clEnqueueWriteBuffer, queue->handle, to.buffer, CL_FALSE,
                          to.offset, bytes, from, 0, NULL, NULL);
}

static rn_status download(rn_gpu_queue *base, void *to, rn_span from, size_t bytes)
{
    const opencl_queue *queue = (opencl_queue *)base;
    RN_TRY(use(queue, from.buffer));
    return RN_OPENCL_CALL(queue->api, clEnqueueReadBuffer, queue->handle, from.buffer, CL_FALSE,
                          from.offset, bytes, to, 0, NULL, NULL);
}

static rn_status copy(rn_gpu_queue *base, rn_span to, rn_span from, size_t bytes)
{
    const opencl_queue *queue = (opencl_queue *)base;
    RN_TRY(use(queue, from.buffer));
    RN_TRY(use(queue, to.buffer));
    return RN_OPENCL_CALL(queue->api, clEnqueueCopyBuffer, queue->handle, from.buffer, to.buffer,
                          from.offset, to.offset, bytes, 0, NULL, NULL);
}

static rn_status set_arguments(const opencl_queue *queue, const rn_dispatch *dispatch,
                               cl_kernel kernel)
{
    const rn_opencl_api *api = queue->api;
    cl_uint slot = 0;
    for (int i = 0; i < dispatch->operand_count; i++) {
        cl_mem buffer = dispatch->operands[i].buffer;
        cl_uint offset = (cl_uint)(dispatch->operands[i].offset / RN_GPU_ALIGNMENT);
        RN_TRY(queue->recording ? rn_opencl_record_use(queue->recording, buffer)
                                : use(queue, buffer));
        bool is_image = rn_is_image(dispatch->image, i);
        if (is_image)
            RN_TRY(rn_image_of((rn_opencl *)queue->base.gpu, buffer, dispatch->image.type == RN_F16,
                               &buffer));
        RN_TRY(RN_OPENCL_CALL(api, clSetKernelArg, kernel, slot++, sizeof buffer, &buffer));
        if (!is_image)
            RN_TRY(RN_OPENCL_CALL(api, clSetKernelArg, kernel, slot++, sizeof offset, &offset));
    }
    return RN_OPENCL_CALL(api, clSetKernelArg, kernel, slot,
                          (size_t)dispatch->argument_count * sizeof(int32_t), dispatch->arguments);
}

/* Queues `count` of the groups along x. A watchdog may time all that one flush hands over. */
static rn_status enqueue_piece(opencl_queue *queue, const rn_dispatch *dispatch, cl_kernel kernel,
                               size_t first, size_t count)
{
    const rn_family *family = &((rn_opencl *)queue->base.gpu)->family;
    double ms = 1e3 * dispatch->seconds * (double)count / dispatch->groups[0];
    if (family->dispatch_ms > 0 && queue->unflushed > 0 &&
        queue->unflushed_ms + ms > family->dispatch_ms)
        RN_TRY(flush(&queue->base));

    const size_t local[] = {(size_t)dispatch->group_size, 1, 1};
    const size_t offset[] = {first * local[0], 0, 0};
    const size_t global[] = {count * local[0], dispatch->groups[1], dispatch->groups[2]};
    if (queue->recording)
        RN_TRY(rn_opencl_record_launch(queue->recording, kernel, first ? offset : NULL, global,
                                       local));
    else
        RN_TRY(RN_OPENCL_CALL(queue->api, clEnqueueNDRangeKernel, queue->handle, kernel, 3,
                              first ? offset : NULL, global, local, 0, NULL, NULL));
    queue->unflushed_ms += ms;
    return ++queue->unflushed == family->launches_per_flush ? flush(&queue->base) : RN_OK;
}

/* A piece with fewer groups than the device has units would end no sooner. */
static int64_t groups_per_piece(const rn_opencl *opencl, const rn_dispatch *dispatch)
{
    int64_t groups = dispatch->groups[0];
    if (opencl->family.dispatch_ms == 0)
        return groups;
    double pieces = 1e3 * dispatch->seconds / opencl->family.dispatch_ms;
    if (pieces > 1)
        groups = rn_ceil_div(groups, (int64_t)fmin(ceil(pieces), UINT32_MAX));
    return rn_min_i64(rn_max_i64(groups, opencl->gpu.caps.compute_units), MAX_GROUPS_PER_PIECE);
}

static rn_status launch(rn_gpu_queue *base, const rn_dispatch *dispatch)
{
    opencl_queue *queue = (opencl_queue *)base;
    int64_t groups = dispatch->groups[0],
            piece = groups_per_piece((rn_opencl *)base->gpu, dispatch);
    cl_kernel kernel = dispatch->kernel->handle;
    if (queue->recording)
        RN_TRY(rn_opencl_record_kernel(queue->recording, dispatch->kernel->program,
                                       dispatch->kernel->name, &kernel));
    rn_mutex_lock(&dispatch->kernel->lock);
    rn_status status = set_arguments(queue, dispatch, kernel);
    for (int64_t first = 0; first < groups && status == RN_OK; first += piece)
        status = enqueue_piece(queue, dispatch, kernel, (size_t)first,
                               (size_t)rn_min_i64(piece, groups - first));
    rn_mutex_unlock(&dispatch->kernel->lock);
    return status;
}

static void sleep_until(const opencl_queue *queue, cl_event event)
{
    double interval = queue->latest_wait_seconds / POLLS_PER_WAIT;
    cl_int state;
    while (queue->api->clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state,
                                      &state, NULL) == CL_SUCCESS &&
           state > CL_COMPLETE) /* negative if it failed */
        rn_sleep(interval < LONGEST_SLEEP_SECONDS ? interval : LONGEST_SLEEP_SECONDS);
}

static cl_int drain(opencl_queue *queue)
{
    const rn_opencl_api *api = queue->api;
    bool sleeps = queue->latest_wait_seconds >= LONG_WAIT_SECONDS;
    double start = rn_now();
    cl_int result;
    cl_event end;
    if ((sleeps || queue->distrusts_finish) &&
        api->clEnqueueMarkerWithWaitList(queue->handle, 0, NULL, &end) == CL_SUCCESS) {
        if (api->clFlush(queue->handle) == CL_SUCCESS && sleeps)
            sleep_until(queue, end);
        result = api->clWaitForEvents(1, &end); /* polling alone does not make results visible */
        api->clReleaseEvent(end);
    } else {
        result = api->clFinish(queue->handle);
    }
    queue->unflushed = 0;
    queue->unflushed_ms = 0;
    queue->latest_wait_seconds = rn_now() - start;
    return result;
}

static cl_int finish(opencl_queue *queue)
{
    cl_int released =
        rn_dma_bufs_release(&((rn_opencl *)queue->base.gpu)->dma_bufs, &queue->handle);
    cl_int drained = drain(queue);
    return drained == CL_SUCCESS ? released : drained;
}

static rn_status wait_for_queue(rn_gpu_queue *base)
{
    return rn_opencl_check(finish((opencl_queue *)base), "the work on the queue");
}

static void queue_free(rn_gpu_queue *base)
{
    opencl_queue *queue = (opencl_queue *)base;
    (void)finish(queue);
    queue->api->clReleaseCommandQueue(queue->handle);
    free(queue);
}

/* ---- Recordings ---- */

static rn_status record_begin(rn_gpu_queue *base)
{
    opencl_queue *queue = (opencl_queue *)base;
    rn_opencl *opencl = (rn_opencl *)base->gpu;
    if (!opencl->replay.is_usable)
        return RN_ERR_UNSUPPORTED;
    RN_TRY(flush(base));
    queue->recording = rn_opencl_recording_new(opencl, &queue->handle);
    return queue->recording ? RN_OK : rn_out_of_memory();
}

static rn_status record_end(rn_gpu_queue *base, void **recording)
{
    opencl_queue *queue = (opencl_queue *)base;
    rn_status status = flush(base);
    if (status == RN_OK)
        *recording = queue->recording;
    else
        rn_opencl_recording_free(queue->recording);
    queue->recording = NULL;
    return status;
}

static rn_status replay(rn_gpu_queue *base, void *recording)
{
    (void)base;
    return rn_opencl_replay(recording);
}

static void recording_free(rn_gpu *gpu, void *recording)
{
    (void)gpu;
    rn_opencl_recording_free(recording);
}

/* ---- Kernels ---- */

static rn_status fail_with_log(const rn_opencl *opencl, cl_program program, cl_int result)
{
    const rn_opencl_api *api = &opencl->api;
    size_t size = 0;
    api->clGetProgramBuildInfo(program, opencl->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (!log)
        return rn_out_of_memory();
    api->clGetProgramBuildInfo(program, opencl->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    rn_set_error("OpenCL error %d\n%s", result, log);
    free(log);
    return RN_ERR_DEVICE;
}

static rn_status build(const rn_opencl *opencl, const char *name, rn_gpu_kernel *kernel)
{
    const rn_opencl_api *api = &opencl->api;
    cl_int result =
        api->clBuildProgram(kernel->program, 1, &opencl->id, opencl->build_options, NULL, NULL);
    if (result != CL_SUCCESS)
        return fail_with_log(opencl, kernel->program, result);
    kernel->handle = api->clCreateKernel(kernel->program, name, &result);
    return rn_opencl_check(result, "clCreateKernel");
}

static void unload(rn_gpu *gpu, rn_gpu_kernel *kernel)
{
    const rn_opencl_api *api = &((rn_opencl *)gpu)->api;
    if (kernel->handle)
        api->clReleaseKernel(kernel->handle);
    api->clReleaseProgram(kernel->program);
    rn_mutex_destroy(&kernel->lock);
    free(kernel);
}

/* Takes over `program`. */
static rn_status make_kernel(rn_opencl *opencl, cl_program program, const char *name,
                             rn_gpu_kernel **out)
{
    rn_gpu_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) {
        opencl->api.clReleaseProgram(program);
        return rn_out_of_memory();
    }
    kernel->program = program;
    snprintf(kernel->name, sizeof kernel->name, "%s", name);
    rn_mutex_init(&kernel->lock);
    rn_status status = build(opencl, name, kernel);
    if (status == RN_OK)
        *out = kernel;
    else
        unload(&opencl->gpu, kernel);
    return status;
}

static void add_binary(const rn_opencl_api *api, cl_program program, rn_text *binary)
{
    size_t size = 0;
    api->clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL);
    unsigned char *bytes = size > 0 ? malloc(size) : NULL;
    if (bytes && api->clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof bytes, &bytes, NULL) ==
                     CL_SUCCESS)
        rn_text_add_bytes(binary, bytes, size);
    free(bytes);
}

static rn_status compile(rn_gpu *gpu, const char *source, const char *name, rn_text *binary,
                         rn_gpu_kernel **out)
{
    rn_opencl *opencl = (rn_opencl *)gpu;
    cl_int result;
    cl_program program =
        opencl->api.clCreateProgramWithSource(opencl->context, 1, &source, NULL, &result);
    RN_TRY(rn_opencl_check(result, "clCreateProgramWithSource"));
    RN_TRY(make_kernel(opencl, program, name, out));
    if (binary)
        add_binary(&opencl->api, program, binary);
    return RN_OK;
}

static rn_status load(rn_gpu *gpu, rn_bytes binary, const char *name, rn_gpu_kernel **out)
{
    rn_opencl *opencl = (rn_opencl *)gpu;
    cl_int result;
    cl_program program = opencl->api.clCreateProgramWithBinary(
        opencl->context, 1, &opencl->id, &binary.size, &binary.data, NULL, &result);
    RN_TRY(rn_opencl_check(result, "clCreateProgramWithBinary"));
    return make_kernel(opencl, program, name, out);
}

static int group_limit(rn_gpu *gpu, rn_gpu_kernel *kernel)
{
    const rn_opencl *opencl = (rn_opencl *)gpu;
    size_t limit = 0;
    opencl->api.clGetKernelWorkGroupInfo(kernel->handle, opencl->id, CL_KERNEL_WORK_GROUP_SIZE,
                                         sizeof limit, &limit, NULL);
    return (int)limit;
}

const rn_driver rn_opencl_driver = {
    .prelude = rn_dialect_opencl,
    .close = close_device,
    .alloc = alloc_buffer,
    .free = free_buffer,
    .queue_new = queue_new,
    .queue_free = queue_free,
    .upload = upload,
    .download = download,
    .copy = copy,
    .launch = launch,
    .flush = flush,
    .wait = wait_for_queue,
    .compile = compile,
    .load = load,
    .unload = unload,
    .group_limit = group_limit,
    .record_begin = record_begin,
    .record_end = record_end,
    .replay = replay,
    .recording_free = recording_free,
};
