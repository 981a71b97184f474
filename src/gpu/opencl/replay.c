/* replay.c: recordings as lists of command buffers. */
#include <stdlib.h>
#include <string.h>

#include "gpu/opencl/opencl.h"

#define EXTENSION "cl_khr_command_buffer"

/* The calls that are made here have kept their form since the first version. A loop queues its body
 * again before that has run, which before 0.9.8 took a flag that not every driver has. */
#define VERSION(major, minor, patch) ((major) << 22 | (minor) << 12 | (patch))
#define FIRST_VERSION VERSION(0, 9, 0)
#define FLAGLESS_VERSION VERSION(0, 9, 8)
#define FINAL_VERSION VERSION(1, 0, 0)
#define UNKNOWN_VERSION VERSION(2, 0, 0)

struct rn_opencl_recording {
    rn_opencl *opencl;
    const cl_command_queue *queue;
    rn_arena arena;
    cl_command_buffer_khr *parts;
    cl_mem *buffers;
    cl_kernel *kernels;
    size_t part_count, buffer_count, kernel_count;
    bool is_open;   /* the last part takes more launches */
    cl_uint latest; /* the sync point of its last */
};

/* 0 if the device lacks the extension. */
static cl_uint extension_version(const rn_opencl_device *device)
{
    struct {
        cl_uint version;
        char name[64];
    } * list;
    size_t bytes = 0;
    device->api.clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS_WITH_VERSION_KHR, 0, NULL, &bytes);
    if (!(list = calloc(bytes + 1, 1)))
        return 0;
    device->api.clGetDeviceInfo(device->id, CL_DEVICE_EXTENSIONS_WITH_VERSION_KHR, bytes, list,
                                NULL);
    cl_uint version = 0;
    for (size_t i = 0; i < bytes / sizeof *list; i++) {
        if (strncmp(list[i].name, EXTENSION, sizeof list[i].name) == 0)
            version = list[i].version;
    }
    free(list);
    return version;
}

static bool suits(const rn_opencl_device *device, cl_uint version)
{
    bool takes_provisional = device->family.demanded & RN_USE_REPLAY;
    if (version < (takes_provisional ? FIRST_VERSION : FINAL_VERSION) || version >= UNKNOWN_VERSION)
        return false;
    cl_ulong capabilities = 0;
    device->api.clGetDeviceInfo(device->id, CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR,
                                sizeof capabilities, &capabilities, NULL);
    return version >= FLAGLESS_VERSION ||
           capabilities & CL_COMMAND_BUFFER_CAPABILITY_SIMULTANEOUS_USE_KHR;
}

void rn_replay_api_find(const rn_opencl_device *device, rn_replay_api *out)
{
    bool is_wanted =
        device->family.uses & RN_USE_REPLAY && rn_opencl_has_extension(device, EXTENSION);
    cl_uint version = is_wanted ? extension_version(device) : 0;
    *out = (rn_replay_api){is_wanted && suits(device, version), version < FLAGLESS_VERSION};
    if (!out->is_usable)
        return;
        /* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of a type */
#define FIND(result, name, parameters)                                             \
    out->name = (result(*) parameters)rn_opencl_extension_function(device, #name); \
    out->is_usable &= out->name != NULL;
    RN_COMMAND_BUFFER_SYMBOLS(FIND)
#undef FIND
    /* NOLINTEND(bugprone-macro-parentheses) */
}

rn_opencl_recording *rn_opencl_recording_new(rn_opencl *opencl, const cl_command_queue *queue)
{
    rn_opencl_recording *recording = malloc(sizeof *recording);
    if (recording)
        *recording = (rn_opencl_recording){opencl, queue};
    return recording;
}

void rn_opencl_recording_free(rn_opencl_recording *recording)
{
    for (size_t i = 0; i < recording->part_count; i++)
        recording->opencl->replay.clReleaseCommandBufferKHR(recording->parts[i]);
    for (size_t i = 0; i < recording->buffer_count; i++)
        recording->opencl->api.clReleaseMemObject(recording->buffers[i]);
    for (size_t i = 0; i < recording->kernel_count; i++)
        recording->opencl->api.clReleaseKernel(recording->kernels[i]);
    rn_arena_free(&recording->arena);
    free(recording);
}

rn_status rn_opencl_record_use(rn_opencl_recording *recording, cl_mem buffer)
{
    cl_mem *buffers = rn_arena_grow(&recording->arena, recording->buffers, recording->buffer_count,
                                    sizeof(cl_mem));
    if (!buffers)
        return RN_ERR_MEMORY;
    recording->buffers = buffers;
    RN_TRY(RN_OPENCL_CALL(&recording->opencl->api, clRetainMemObject, buffer));
    buffers[recording->buffer_count++] = buffer;
    return RN_OK;
}

rn_status rn_opencl_record_kernel(rn_opencl_recording *recording, cl_program program,
                                  const char *name, cl_kernel *out)
{
    cl_kernel *kernels = rn_arena_grow(&recording->arena, recording->kernels,
                                       recording->kernel_count, sizeof(cl_kernel));
    if (!kernels)
        return RN_ERR_MEMORY;
    recording->kernels = kernels;
    cl_int result;
    *out = recording->opencl->api.clCreateKernel(program, name, &result);
    RN_TRY(rn_opencl_check(result, "clCreateKernel"));
    kernels[recording->kernel_count++] = *out;
    return RN_OK;
}

static rn_status open_part(rn_opencl_recording *recording)
{
    static const cl_ulong flag[] = {CL_COMMAND_BUFFER_FLAGS_KHR,
                                    CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR, 0};
    cl_command_buffer_khr *parts = rn_arena_grow(
        &recording->arena, recording->parts, recording->part_count, sizeof(cl_command_buffer_khr));
    if (!parts)
        return RN_ERR_MEMORY;
    recording->parts = parts;
    const rn_replay_api *api = &recording->opencl->replay;
    cl_int result;
    parts[recording->part_count] =
        api->clCreateCommandBufferKHR(1, recording->queue, api->needs_flag ? flag : NULL, &result);
    RN_TRY(rn_opencl_check(result, "clCreateCommandBufferKHR"));
    recording->part_count++;
    recording->is_open = true;
    return RN_OK;
}

/* Each launch names the one before it: early versions do not promise the queue's order. */
rn_status rn_opencl_record_launch(rn_opencl_recording *recording, cl_kernel kernel,
                                  const size_t *offset, const size_t global[3],
                                  const size_t local[3])
{
    bool follows = recording->is_open;
    cl_uint before = recording->latest;
    if (!follows)
        RN_TRY(open_part(recording));
    return RN_OPENCL_CALL(&recording->opencl->replay, clCommandNDRangeKernelKHR,
                          recording->parts[recording->part_count - 1], NULL, NULL, kernel, 3,
                          offset, global, local, follows, follows ? &before : NULL,
                          &recording->latest, NULL);
}

rn_status rn_opencl_record_flush(rn_opencl_recording *recording)
{
    if (!recording->is_open)
        return RN_OK;
    recording->is_open = false;
    return RN_OPENCL_CALL(&recording->opencl->replay, clFinalizeCommandBufferKHR,
                          recording->parts[recording->part_count - 1]);
}

rn_status rn_opencl_replay(const rn_opencl_recording *recording)
{
    rn_opencl *opencl = recording->opencl;
    for (size_t i = 0; opencl->dma_bufs.first && i < recording->buffer_count; i++)
        RN_TRY(rn_dma_buf_acquire(&opencl->dma_bufs, recording->buffers[i], recording->queue));
    for (size_t i = 0; i < recording->part_count; i++) {
        RN_TRY(RN_OPENCL_CALL(&opencl->replay, clEnqueueCommandBufferKHR, 0, NULL,
                              recording->parts[i], 0, NULL, NULL));
        RN_TRY(RN_OPENCL_CALL(&opencl->api, clFlush, *recording->queue));
    }
    return RN_OK;
}
