/* gpu.h: the GPU back ends, which are one shared layer over a thin driver for each API. */
#ifndef RN_GPU_GPU_H
#define RN_GPU_GPU_H

#include "plan/backend.h"

extern const rn_device_kind rn_cuda_kind, rn_metal_kind, rn_opencl_kind;

/* As rn_device_adopt_opencl. */
rn_status rn_opencl_adopt(void *id, void *queue, const rn_device_options *options, rn_device **out);

#endif
