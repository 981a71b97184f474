/* driver.c: Metal's buffers and pipelines. */
#include <stdlib.h>

#include "gpu/embedded.h"
#include "gpu/metal/metal.h"
#include "plan/step.h"

rn_status rn_metal_fail(const rn_metal_api *api, id error)
{
    const char *text = RN_SEND(api, RN_SEND(api, error, localizedDescription), UTF8String);
    return rn_fail(RN_ERR_DEVICE, "%s", text ? text : "Metal gives no reason");
}

static void release(rn_gpu *gpu, void *object)
{
    const rn_metal_api *api = rn_metal_api_of(gpu);
    void *pool = api->objc_autoreleasePoolPush();
    RN_SEND(api, object, release);
    api->objc_autoreleasePoolPop(pool);
}

static void close_device(rn_gpu *gpu)
{
    release(gpu, ((rn_metal *)gpu)->device);
    free(gpu);
}

/* ---- Buffers: the host and the GPU share them all ---- */

static rn_status alloc_buffer(rn_gpu *gpu, size_t bytes, void **buffer)
{
    const rn_metal_api *api = rn_metal_api_of(gpu);
    *buffer = NULL;
    if (bytes <= gpu->device.max_buffer_bytes) {
        void *pool = api->objc_autoreleasePoolPush();
        *buffer = RN_SEND(api, ((rn_metal *)gpu)->device, newBufferWithLength,
                          (NSUInteger)rn_round_up((int64_t)bytes, RN_GPU_ALIGNMENT),
                          MTLResourceStorageModeShared);
        api->objc_autoreleasePoolPop(pool);
    }
    if (!*buffer)
        return rn_fail(RN_ERR_MEMORY, "%s: no room for a buffer of %zu bytes", gpu->device.name,
                       bytes);
    return RN_OK;
}

rn_status rn_metal_address(const rn_metal_api *api, rn_span span, void **address)
{
    char *start = RN_SEND(api, span.buffer, contents);
    if (!start)
        return rn_fail(RN_ERR_ARGUMENT, "a Metal buffer must have shared storage");
    *address = start + span.offset;
    return RN_OK;
}

static rn_status alloc_mappable(rn_device *device, size_t bytes, void **buffer)
{
    return alloc_buffer((rn_gpu *)device, bytes, buffer);
}

static rn_status map_buffer(rn_device *device, void *buffer, rn_map_mode mode, void **address)
{
    (void)mode;
    return rn_metal_address(rn_metal_api_of((rn_gpu *)device), (rn_span){buffer}, address);
}

const rn_sharing rn_metal_sharing = {.alloc_mappable = alloc_mappable, .map = map_buffer};

/* ---- Kernels ---- */

static id string(const rn_metal_api *api, const char *text)
{
    return RN_SEND(api, api->objc_getClass("NSString"), stringWithUTF8String, text);
}

/* Fast math is on by default, and assumes that there is no NaN or infinity. */
static id new_library(const rn_metal *metal, const char *source, id *error)
{
    const rn_metal_api *api = &metal->api;
    id options = RN_SEND(api, api->objc_getClass("MTLCompileOptions"), new);
    RN_SEND(api, options, setFastMathEnabled, false);
    RN_SEND(api, options, setLanguageVersion, MTLLanguageVersion2_3);
    id library =
        RN_SEND(api, metal->device, newLibraryWithSource, string(api, source), options, error);
    RN_SEND(api, options, release);
    return library;
}

static rn_status new_pipeline(const rn_metal *metal, const char *source, const char *name, id *out)
{
    const rn_metal_api *api = &metal->api;
    id error = NULL; /* warnings set it too, so only a NULL result means failure */
    id library = new_library(metal, source, &error);
    if (!library)
        return rn_metal_fail(api, error);
    id function = RN_SEND(api, library, newFunctionWithName, string(api, name));
    RN_SEND(api, library, release);
    if (!function)
        return rn_fail(RN_ERR_DEVICE, "Metal's library lacks the function");

    error = NULL;
    *out = RN_SEND(api, metal->device, newComputePipelineStateWithFunction, function, &error);
    RN_SEND(api, function, release);
    if (!*out)
        return rn_metal_fail(api, error);

    int width = (int)RN_SEND(api, *out, threadExecutionWidth);
    int assumed = metal->gpu.caps.subgroup_size;
    if (!assumed || width == assumed)
        return RN_OK;
    RN_SEND(api, *out, release);
    return rn_fail(RN_ERR_DEVICE, "its SIMD-groups have %d threads, not %d", width, assumed);
}

/* Metal gives no binary, and keeps a cache of its own. */
static rn_status compile(rn_gpu *gpu, const char *source, const char *name, rn_text *binary,
                         rn_gpu_kernel **out)
{
    (void)binary;
    const rn_metal_api *api = rn_metal_api_of(gpu);
    id pipeline = NULL;
    void *pool = api->objc_autoreleasePoolPush();
    rn_status status = new_pipeline((rn_metal *)gpu, source, name, &pipeline);
    api->objc_autoreleasePoolPop(pool);
    if (status == RN_OK)
        *out = (rn_gpu_kernel *)pipeline;
    return status;
}

static void unload(rn_gpu *gpu, rn_gpu_kernel *kernel)
{
    release(gpu, kernel);
}

static int group_limit(rn_gpu *gpu, rn_gpu_kernel *kernel)
{
    return (int)RN_SEND(rn_metal_api_of(gpu), (id)kernel, maxTotalThreadsPerThreadgroup);
}

const rn_driver rn_metal_driver = {
    .prelude = rn_dialect_metal,
    .close = close_device,
    .alloc = alloc_buffer,
    .free = release,
    .queue_new = rn_metal_queue_new,
    .queue_free = rn_metal_queue_free,
    .upload = rn_metal_upload,
    .download = rn_metal_download,
    .copy = rn_metal_copy,
    .launch = rn_metal_launch,
    .wait = rn_metal_wait,
    .flush = rn_metal_flush,
    .compile = compile,
    .unload = unload,
    .group_limit = group_limit,
};
