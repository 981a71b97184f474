/* opencl.h: what the files of the OpenCL driver share. */
#ifndef RN_GPU_OPENCL_OPENCL_H
#define RN_GPU_OPENCL_OPENCL_H

#include "gpu/driver.h"
#include "gpu/opencl/api.h"

#define RN_OPENCL_MAX_DEVICES 16

/* A device that has been found, with the functions that reach it. */
typedef struct {
    rn_opencl_api api;
    cl_platform_id platform;
    cl_device_id id;
    char model[128];
    bool is_real_gpu;
} rn_opencl_device;

typedef struct {
    rn_opencl_device devices[RN_OPENCL_MAX_DEVICES];
    int count;
} rn_opencl_devices;

/* Finds at least one device, or fails with what was tried. There is nothing to release. */
rn_status rn_opencl_find(rn_opencl_devices *out);

typedef struct {
    rn_gpu gpu;
    rn_opencl_api api;
    cl_device_id id;
    cl_context context;
    const char *build_options;
    bool distrusts_finish; /* in rusticl 22, clFinish does not wait for work that was flushed before
                            */
} rn_opencl;

extern const rn_driver rn_opencl_driver;

/* Turns the result of `call` into a status and a message. */
rn_status rn_opencl_check(cl_int result, const char *call);

#endif
