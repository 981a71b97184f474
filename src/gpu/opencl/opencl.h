/* opencl.h: what the files of the OpenCL driver share. */
#ifndef RN_GPU_OPENCL_OPENCL_H
#define RN_GPU_OPENCL_OPENCL_H

#include "gpu/driver.h"
#include "gpu/opencl/api.h"
#include "gpu/opencl/dma_buf.h"
#include "gpu/opencl/family.h"
#include "gpu/opencl/images.h"
#include "gpu/opencl/replay.h"

#define RN_OPENCL_MAX_DEVICES 16

/* A device that has been found, with the functions that reach it. */
typedef struct rn_opencl_device {
    rn_opencl_api api;
    rn_dylib *library; /* that exports them; NULL if they come from the platform's dispatch table */
    cl_platform_id platform;
    cl_device_id id;
    char model[128];
    bool is_real_gpu, shares_memory;
    rn_family family;
    rn_quirks quirks;
} rn_opencl_device;

typedef struct {
    rn_opencl_device devices[RN_OPENCL_MAX_DEVICES];
    int count;
} rn_opencl_devices;

/* Finds at least one device, or fails with what was tried. There is nothing to release. */
rn_status rn_opencl_find(rn_opencl_devices *out);

bool rn_opencl_has_extension(const rn_opencl_device *device, const char *name);

/* A function of an extension that the device has, or NULL. */
rn_function rn_opencl_extension_function(const rn_opencl_device *device, const char *name);

/* A function from after OpenCL 1.2, or NULL. The device must be known to be of its version. */
rn_function rn_opencl_later_function(const rn_opencl_device *device, int slot, const char *name);

typedef struct rn_opencl {
    rn_gpu gpu;
    rn_opencl_api api;
    cl_device_id id;
    cl_context context;
    cl_command_queue queue; /* maps buffers */
    bool is_adopted;        /* the queue is the application's, and sessions use it too */
    char build_options[128];
    rn_family family;
    rn_quirks quirks;
    rn_dma_bufs dma_bufs;
    rn_images images;
    rn_replay_api replay;
} rn_opencl;

extern const rn_driver rn_opencl_driver;
extern const rn_sharing rn_opencl_sharing;

/* Turns the result of `call` into a status and a message. */
rn_status rn_opencl_check(cl_int result, const char *call);

#define RN_OPENCL_CALL(api, function, ...) rn_opencl_check((api)->function(__VA_ARGS__), #function)

#endif
