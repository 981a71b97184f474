/* driver.c: memory, streams, kernels and graphs on CUDA.
 *
 * The context is current only during each call, so the caller's own stays as it was. */
#include <stdlib.h>

#include "gpu/cuda/branches.h"
#include "gpu/cuda/libraries.h"
#include "gpu/cuda/transfer.h"
#include "gpu/embedded.h"

/* Graphs have had programmatic edges since CUDA 12.3, on cards from Hopper on. */
#define OVERLAP_DRIVER_VERSION 12030
#define OVERLAP_CAPABILITY 90

#define SPREADING_MARGIN 2048 /* bytes, for what the driver reserves and rounds */

struct rn_gpu_kernel {
    CUmodule module;
    CUfunction function;
    int static_bytes; /* of its SHARED arrays */
};

rn_status rn_cuda_check(const rn_cuda_api *api, CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return RN_OK;
    const char *reason = NULL;
    api->cuGetErrorString(result, &reason);
    return rn_fail(result == CUDA_ERROR_OUT_OF_MEMORY ? RN_ERR_MEMORY : RN_ERR_DEVICE,
                   "%s failed: %s (CUDA error %d)", call, reason ? reason : "unknown", result);
}

rn_status rn_cuda_leave(const rn_cuda *cuda, CUresult result, const char *call)
{
    CUcontext popped;
    cuda->api.cuCtxPopCurrent_v2(&popped);
    return rn_cuda_check(&cuda->api, result, call);
}

static void close_device(rn_gpu *gpu)
{
    rn_cuda *cuda = (rn_cuda *)gpu;
    cuda->api.cuDevicePrimaryCtxRelease_v2(cuda->device);
    free(cuda);
}

static rn_status alloc_buffer(rn_gpu *gpu, size_t bytes, void **buffer)
{
    CUdeviceptr pointer = 0;
    RN_TRY(RN_CUDA_CALL((rn_cuda *)gpu, cuMemAlloc_v2, &pointer, bytes));
    *buffer = (void *)(uintptr_t)pointer; /* NOLINT(performance-no-int-to-ptr): it is a handle */
    return RN_OK;
}

bool rn_cuda_is_pinned(const rn_cuda *cuda, const void *memory)
{
    unsigned type = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    /* Unlike the singular form, this takes ordinary memory without an error. */
    cuda->api.cuPointerGetAttributes(1, &attribute, &(void *){&type},
                                     (CUdeviceptr)(uintptr_t)memory);
    return type == CU_MEMORYTYPE_HOST;
}

static void free_buffer(rn_gpu *gpu, void *buffer)
{
    const rn_cuda *cuda = (rn_cuda *)gpu;
    if (rn_cuda_is_pinned(cuda, buffer))
        RN_CUDA_RELEASE(cuda, cuMemFreeHost, buffer);
    else
        RN_CUDA_RELEASE(cuda, cuMemFree_v2, rn_cuda_address((rn_span){buffer, 0}));
}

/* Addresses are unified, so kernels reach pinned memory by the host's own pointer. */
static rn_status alloc_mappable(rn_device *device, size_t bytes, void **buffer)
{
    return RN_CUDA_CALL((rn_cuda *)device, cuMemAllocHost_v2, buffer, bytes);
}

static rn_status map(rn_device *device, void *buffer, rn_map_mode mode, void **mapped)
{
    (void)mode;
    if (!rn_cuda_is_pinned((rn_cuda *)device, buffer))
        return rn_fail(RN_ERR_ARGUMENT, "the buffer is not from rn_buffer_new_mappable");
    *mapped = buffer;
    return RN_OK;
}

/* A wait takes the event as it is at that moment, so one event serves again and again. */
static rn_status order_streams(rn_cuda_queue *queue, CUstream first, CUstream second)
{
    if (!queue->event)
        RN_TRY(RN_CUDA_CALL(queue->cuda, cuEventCreate, &queue->event, CU_EVENT_DISABLE_TIMING));
    RN_TRY(RN_CUDA_CALL(queue->cuda, cuEventRecord, queue->event, first));
    return RN_CUDA_CALL(queue->cuda, cuStreamWaitEvent, second, queue->event, 0);
}

static rn_status follow_stream(rn_queue *queue, void *stream)
{
    return order_streams((rn_cuda_queue *)queue, stream, ((rn_cuda_queue *)queue)->stream);
}

static rn_status precede_stream(rn_queue *queue, void *stream)
{
    return order_streams((rn_cuda_queue *)queue, ((rn_cuda_queue *)queue)->stream, stream);
}

const rn_sharing rn_cuda_sharing = {.alloc_mappable = alloc_mappable,
                                    .map = map,
                                    .follow_stream = follow_stream,
                                    .precede_stream = precede_stream};

/* ---- Streams ---- */

static void queue_free(rn_gpu_queue *base)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    if (queue->stream) {
        RN_CUDA_RELEASE(queue->cuda, cuStreamSynchronize, queue->stream);
        rn_cuda_helpers_free(queue);
        RN_CUDA_RELEASE(queue->cuda, cuStreamDestroy_v2, queue->stream);
    }
    if (queue->event)
        RN_CUDA_RELEASE(queue->cuda, cuEventDestroy_v2, queue->event);
    rn_cuda_staging_free(queue);
    free(queue->branches);
    free(queue);
}

static rn_status queue_new(rn_gpu *gpu, rn_gpu_queue **out)
{
    rn_cuda_queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return rn_out_of_memory();
    queue->cuda = (rn_cuda *)gpu;
    rn_status status =
        RN_CUDA_CALL(queue->cuda, cuStreamCreate, &queue->stream, CU_STREAM_NON_BLOCKING);
    if (status == RN_OK)
        status = rn_cuda_staging_init(queue);
    if (status == RN_OK)
        *out = &queue->base;
    else
        queue_free(&queue->base);
    return status;
}

static rn_status copy(rn_gpu_queue *base, rn_span to, rn_span from, size_t bytes)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    queue->follows_kernel = false;
    RN_TRY(rn_branches_join(queue));
    return RN_CUDA_CALL(queue->cuda, cuMemcpyDtoDAsync_v2, rn_cuda_address(to),
                        rn_cuda_address(from), bytes, queue->stream);
}

static rn_status wait_for_stream(rn_gpu_queue *base)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    rn_status status = RN_CUDA_CALL(queue->cuda, cuStreamSynchronize, queue->stream);
    rn_cuda_end_transfers(queue, status == RN_OK);
    return status;
}

/* A launch that starts early puts its groups wherever there is room, often several on a unit that
 * happens to be idle, and then runs on half of the card. Asking for more than half of a unit's
 * shared memory keeps them apart. Smaller launches gain more by leaving room for other branches. */
static int spreading_bytes(const rn_gpu_caps *caps, const rn_dispatch *dispatch)
{
    int64_t groups = (int64_t)dispatch->groups[0] * dispatch->groups[1] * dispatch->groups[2];
    if (!dispatch->spreads || groups > caps->compute_units || 2 * groups <= caps->compute_units)
        return dispatch->local_bytes;
    int over_half = caps->dynamic_local_bytes / 2 + SPREADING_MARGIN;
    return (int)rn_max_i64(dispatch->local_bytes, over_half - dispatch->kernel->static_bytes);
}

/* In a graph, a kernel may start once the one before it has, and waits for that one to end in
 * WAIT_FOR_INPUTS. Each waits in turn before it ends, so the wait covers all earlier kernels too.
 */
static rn_status launch(rn_gpu_queue *base, const rn_dispatch *dispatch)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    const rn_cuda *cuda = queue->cuda;
    CUdeviceptr pointers[RN_GPU_MAX_OPERANDS];
    void *parameters[RN_GPU_MAX_OPERANDS + 1];
    for (int i = 0; i < dispatch->operand_count; i++) {
        pointers[i] = rn_cuda_address(dispatch->operands[i]);
        parameters[i] = &pointers[i];
    }
    parameters[dispatch->operand_count] = (void *)dispatch->arguments;

    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
    overlap.value.programmaticStreamSerializationAllowed = 1;
    bool overlaps = queue->recording && queue->follows_kernel &&
                    cuda->gpu.caps.ptx_level >= OVERLAP_CAPABILITY &&
                    cuda->driver_version >= OVERLAP_DRIVER_VERSION;
    int local_bytes = overlaps ? spreading_bytes(&cuda->gpu.caps, dispatch) : dispatch->local_bytes;
    queue->follows_kernel = queue->has_computed = true;

    CUlaunchConfig config = {
        .gridDimX = dispatch->groups[0],
        .gridDimY = dispatch->groups[1],
        .gridDimZ = dispatch->groups[2],
        .blockDimX = (unsigned)dispatch->group_size,
        .blockDimY = 1,
        .blockDimZ = 1,
        .sharedMemBytes = (unsigned)local_bytes,
        .hStream = queue->stream,
        .attrs = &overlap,
        .numAttrs = overlaps,
    };
    if (queue->recording)
        RN_TRY(rn_branch_begin(queue, dispatch));
    RN_TRY(RN_CUDA_CALL(cuda, cuLaunchKernelEx, &config, dispatch->kernel->function, parameters,
                        NULL));
    return queue->recording ? rn_branch_end(queue) : RN_OK;
}

/* ---- Kernels ---- */

static void unload(rn_gpu *gpu, rn_gpu_kernel *kernel)
{
    if (kernel->module)
        RN_CUDA_RELEASE((rn_cuda *)gpu, cuModuleUnload, kernel->module);
    free(kernel);
}

/* Launches may then ask for any amount that the card has. */
static rn_status allow_all_shared_memory(const rn_cuda *cuda, rn_gpu_kernel *kernel)
{
    RN_TRY(RN_CUDA_CALL(cuda, cuFuncGetAttribute, &kernel->static_bytes,
                        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel->function));
    return RN_CUDA_CALL(cuda, cuFuncSetAttribute, kernel->function,
                        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                        cuda->gpu.caps.dynamic_local_bytes - kernel->static_bytes);
}

static rn_status load(rn_gpu *gpu, rn_bytes binary, const char *name, rn_gpu_kernel **out)
{
    const rn_cuda *cuda = (rn_cuda *)gpu;
    rn_gpu_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel)
        return rn_out_of_memory();
    rn_status status = RN_CUDA_CALL(cuda, cuModuleLoadData, &kernel->module, binary.data);
    if (status == RN_OK)
        status = RN_CUDA_CALL(cuda, cuModuleGetFunction, &kernel->function, kernel->module, name);
    if (status == RN_OK)
        status = allow_all_shared_memory(cuda, kernel);
    if (status == RN_OK)
        *out = kernel;
    else
        unload(gpu, kernel);
    return status;
}

static rn_status compile(rn_gpu *gpu, const char *source, const char *name, rn_text *binary,
                         rn_gpu_kernel **out)
{
    rn_text unwanted = {0};
    rn_text *cubin = binary ? binary : &unwanted;
    rn_status status =
        rn_nvrtc_compile(&((rn_cuda *)gpu)->nvrtc, source, gpu->caps.ptx_level, cubin);
    if (status == RN_OK)
        status = load(gpu, (rn_bytes){(const uint8_t *)cubin->data, cubin->length}, name, out);
    rn_text_free(&unwanted);
    return status;
}

static int group_limit(rn_gpu *gpu, rn_gpu_kernel *kernel)
{
    int limit = 0;
    (void)RN_CUDA_CALL((rn_cuda *)gpu, cuFuncGetAttribute, &limit,
                       CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, kernel->function);
    return limit;
}

/* ---- Graphs ---- */

static rn_status record_begin(rn_gpu_queue *base)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    RN_TRY(RN_CUDA_CALL(queue->cuda, cuStreamBeginCapture_v2, queue->stream,
                        CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    queue->recording = true;
    queue->follows_kernel = false;
    return RN_OK;
}

static rn_status record_end(rn_gpu_queue *base, void **recording)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    queue->recording = false;
    (void)rn_branches_join(queue); /* a capture that has failed says so below */
    RN_TRY(RN_CUDA_CALL(queue->cuda, cuStreamEndCapture, queue->stream, &graph));
    rn_status status =
        RN_CUDA_CALL(queue->cuda, cuGraphInstantiateWithFlags, &executable, graph, 0);
    RN_CUDA_RELEASE(queue->cuda, cuGraphDestroy, graph);
    *recording = executable;
    return status;
}

static rn_status replay(rn_gpu_queue *base, void *recording)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    queue->has_computed = true;
    return RN_CUDA_CALL(queue->cuda, cuGraphLaunch, recording, queue->stream);
}

static void recording_free(rn_gpu *gpu, void *recording)
{
    RN_CUDA_RELEASE((rn_cuda *)gpu, cuGraphExecDestroy, recording);
}

const rn_driver rn_cuda_driver = {
    .prelude = rn_dialect_cuda,
    .libraries = rn_cuda_libraries,
    .close = close_device,
    .alloc = alloc_buffer,
    .free = free_buffer,
    .queue_new = queue_new,
    .queue_free = queue_free,
    .upload = rn_cuda_upload,
    .download = rn_cuda_download,
    .copy = copy,
    .launch = launch,
    .wait = wait_for_stream,
    .compile = compile,
    .load = load,
    .unload = unload,
    .group_limit = group_limit,
    .record_begin = record_begin,
    .record_end = record_end,
    .replay = replay,
    .recording_free = recording_free,
};
