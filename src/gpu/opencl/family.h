/* family.h: what OpenCL does not report about a device: defaults for each family of GPUs, and the
 * faults of particular drivers. Nothing else in the library tests for a vendor.
 *
 * A `label` is the device's name followed by its platform's. */
#ifndef RN_GPU_OPENCL_FAMILY_H
#define RN_GPU_OPENCL_FAMILY_H

#include "base/error.h"

#define RN_FAMILY_MAX_MARKS 6

/* When 8-bit products use dot-product instructions. */
typedef enum { RN_DOTS_IF_OFFERED, RN_DOTS_NEVER, RN_DOTS_ALWAYS } rn_dot_use;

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

    const char *marks[RN_FAMILY_MAX_MARKS]; /* a label holds one of these */
    rn_dot_use dots;
} rn_family;

typedef struct {
    bool runs_on_cpu;      /* though it may claim to be a GPU */
    bool serial_compiler;  /* as in rn_gpu */
    bool distrusts_finish; /* clFinish does not wait for work that was flushed before */
} rn_quirks;

rn_quirks rn_quirks_of(const char *label);

const rn_family *rn_family_of(const char *label, bool is_real_gpu, bool shares_memory);

/* Applies RUNNEL_OPENCL_FAMILY, _DISPATCH_MS and _DOTS, or fails if one is not valid. */
rn_status rn_family_override(rn_family *family);

#endif
