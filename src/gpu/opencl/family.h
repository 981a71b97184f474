/* family.h: what OpenCL does not report about a device: defaults for each family of GPUs, and the
 * faults of particular drivers. Nothing else in the library tests for a vendor.
 *
 * A `label` is the device's name followed by its platform's. */
#ifndef RN_GPU_OPENCL_FAMILY_H
#define RN_GPU_OPENCL_FAMILY_H

#include "base/error.h"

#define RN_FAMILY_MAX_MARKS 6

/* Ways of working that pay only on some devices. */
enum {
    RN_USE_DOTS = 1,    /* dot-product instructions for 8-bit products */
    RN_USE_HALVES = 2,  /* half arithmetic under precision=f16 */
    RN_USE_IMAGES = 4,  /* weights are read through the texture cache */
    RN_USE_SHARING = 8, /* deep products take their sizes as arguments, and so share programs */
    RN_USE_REPLAY = 16, /* command buffers */
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order of the table's columns */
typedef struct {
    const char *name;

    int group_size;          /* the largest worth using; a power of two */
    int vector_accumulators; /* as in rn_gpu_caps */
    bool emulated_local;     /* likewise */
    int busy_threads_per_unit;

    int launches_per_flush; /* mobile drivers start no work until a flush, which costs time */
    float dispatch_ms;      /* the most work to hand over at once; 0 for no limit */

    /* For estimates of time. */
    double lanes_per_unit, bytes_per_second, seconds_per_step;

    unsigned uses;                          /* where the driver offers them */
    const char *marks[RN_FAMILY_MAX_MARKS]; /* a label holds one of these */
    unsigned demanded;                      /* those of `uses` that the user asked for */
} rn_family;

typedef struct {
    bool runs_on_cpu;      /* though it may claim to be a GPU */
    bool serial_compiler;  /* as in rn_gpu */
    bool distrusts_finish; /* clFinish does not wait for work that was flushed before */
} rn_quirks;

rn_quirks rn_quirks_of(const char *label);

const rn_family *rn_family_of(const char *label, bool is_real_gpu, bool shares_memory);

/* Applies the RUNNEL_OPENCL_ variables that docs/gpu.md lists, or fails if one is not valid. */
rn_status rn_family_override(rn_family *family);

#endif
