/* fake_gpu.h: a driver that runs nothing, under the real shared layer. */
#ifndef RN_TESTS_C_GPU_FAKE_GPU_H
#define RN_TESTS_C_GPU_FAKE_GPU_H

#include "gpu/driver.h"
#include "graph/builder.h"

typedef struct {
    const char *prelude;   /* NULL for OpenCL's */
    rn_gpu_caps caps;      /* zeroed for those of a small device */
    const char *cache_dir; /* NULL for none */
    const char *version;   /* of the driver; may be NULL */
    int group_limit;       /* of each kernel; 0 for the device's */
    bool refuses_binaries;
    int fastest_group; /* if not 0, a launch with groups of any other size takes 2 ms */

    /* Stands for the compiler, and is called from several threads. May be NULL. */
    rn_status (*check_source)(const char *source);
} fake_gpu_options;

typedef struct {
    size_t compiled; /* from source */
    int largest_group;
    uint32_t groups; /* along x, in the last launch */
    int last_group;
} fake_gpu_report;

/* Adds inputs and nodes to a graph, and returns its output. */
typedef rn_value *graph_maker(rn_builder *b, const void *context);

typedef struct {
    graph_maker *make;
    const void *context;
    bool half, varies, tune;
    rn_tuning tuning;
} fake_gpu_work;

rn_device *fake_gpu_open(const fake_gpu_options *options);
void fake_gpu_close(rn_device *device);

/* Plans a graph, strictly, and launches its steps. */
rn_status fake_gpu_run(rn_device *device, const fake_gpu_work *work, fake_gpu_report *report);

#endif
