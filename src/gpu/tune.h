/* tune.h: chooses among a step's rival kernels by timing them. */
#ifndef RN_GPU_TUNE_H
#define RN_GPU_TUNE_H

#include "gpu/task.h"

/* Leaves each of a plan's steps with one task, the fastest, and remembers the choice on disk. Adds
 * to *compiled as rn_programs_build does. The queue is idle before and after. */
rn_status rn_tune(rn_gpu_queue *queue, rn_step *const *steps, size_t count, size_t *compiled);

#endif
