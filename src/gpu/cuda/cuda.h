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

extern const rn_driver rn_cuda_driver;
extern const rn_sharing rn_cuda_sharing;

/* Turns the result of `call` into a status and a message. */
rn_status rn_cuda_check(const rn_cuda_api *api, CUresult result, const char *call);

#endif
