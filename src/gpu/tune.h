/* tune.h: chooses among a step's rival kernels by timing them. */
#ifndef RN_GPU_TUNE_H
#define RN_GPU_TUNE_H

#include "gpu/task.h"

/* Leaves each step whose winner is known from an earlier contest with that task alone. The winner's
 * program may not be built yet. */
void rn_tune_recall(const rn_gpu *gpu, rn_step *const *steps, size_t count);

/* Holds contests for the steps that still have rivals, the costliest first, while the session's
 * budget lasts, and remembers the winners on disk. Each step's first task must be built. Adds to
 * *compiled as rn_programs_build does. The queue is idle before and after. */
rn_status rn_tune(rn_gpu_queue *queue, rn_step *const *steps, size_t count, size_t *compiled);

#endif
