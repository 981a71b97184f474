/* cuda.h: what the files of the CUDA driver share. */
#ifndef RN_GPU_CUDA_CUDA_H
#define RN_GPU_CUDA_CUDA_H

#include "gpu/cuda/nvrtc.h"
#include "gpu/driver.h"

typedef struct {
    rn_gpu gpu;
    rn_cuda_api api;
    rn_nvrtc nvrtc;
    int driver_version; /* 12030 for 12.3 */
    CUdevice device;
    CUcontext context; /* the primary one, so that other libraries' pointers are valid in it */
} rn_cuda;

typedef struct {
    rn_gpu_queue base;
    rn_cuda *cuda;
    CUstream stream;
    CUevent event; /* for ordering with a caller's stream; made when first needed */
    struct rn_cuda_helper *helpers; /* libraries.h */

    struct rn_cuda_staging *staging; /* transfer.h */
    bool has_computed;               /* since the last wait */

    struct rn_branches *branches; /* branches.h */
    bool recording;
    bool follows_kernel; /* the latest thing recorded is a kernel */
} rn_cuda_queue;

extern const rn_driver rn_cuda_driver;
extern const rn_sharing rn_cuda_sharing;

/* Turns the result of `call` into a status and a message. */
rn_status rn_cuda_check(const rn_cuda_api *api, CUresult result, const char *call);

/* The same, and gives the thread its earlier context back. */
rn_status rn_cuda_leave(const rn_cuda *cuda, CUresult result, const char *call);

/* Calls a function of the driver within the device's context, and yields a status. */
#define RN_CUDA_CALL(cuda, function, ...)                                    \
    ((cuda)->api.cuCtxPushCurrent_v2((cuda)->context) == CUDA_SUCCESS        \
         ? rn_cuda_leave(cuda, (cuda)->api.function(__VA_ARGS__), #function) \
         : rn_fail(RN_ERR_DEVICE, "the CUDA context cannot be made current"))

/* As RN_CUDA_CALL, for releasing something, which must not replace the message of an earlier
 * failure. */
#define RN_CUDA_RELEASE(cuda, function, handle)                                 \
    do {                                                                        \
        CUcontext popped;                                                       \
        if ((cuda)->api.cuCtxPushCurrent_v2((cuda)->context) == CUDA_SUCCESS) { \
            (cuda)->api.function(handle);                                       \
            (cuda)->api.cuCtxPopCurrent_v2(&popped);                            \
        }                                                                       \
    } while (0)

static inline CUdeviceptr rn_cuda_address(rn_span span)
{
    return (CUdeviceptr)(uintptr_t)span.buffer + span.offset;
}

/* False for the device's own memory, and for the host's ordinary memory. */
bool rn_cuda_is_pinned(const rn_cuda *cuda, const void *memory);

#endif
