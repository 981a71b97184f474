/* task.h: the state of a step that launches a kernel, and how it runs. */
#ifndef RN_GPU_TASK_H
#define RN_GPU_TASK_H

#include "gpu/program.h"

typedef struct rn_gpu_task {
    rn_program *program;
    struct rn_gpu_task *rival; /* another way to do the same, until tuning has chosen */
    uint32_t extents[3];       /* in teams if the program has them, else in groups */
    bool may_fault;            /* the queue's fault flag follows the step's operands */
    bool spreads;
    int local_bytes;
    rn_image_operand image;
    int argument_count;
    int32_t arguments[];
} rn_gpu_task;

rn_status rn_gpu_task_run(const rn_step *step, rn_queue *queue);

/* A rough estimate of the time that a step takes. */
double rn_gpu_seconds(const rn_step *step);

/* Whether the step launches a kernel that is safe to run on any bytes. A wide integer that another
 * step computes may be an index, a position or a length, for which there is no safe stand-in. */
bool rn_gpu_takes_stand_ins(const rn_step *step);

/* NULL for a library's step, or one of the planner's own making. */
static inline const rn_gpu_task *rn_gpu_task_of(const rn_step *step)
{
    return step->run == rn_gpu_task_run ? step->state : NULL;
}

#endif
