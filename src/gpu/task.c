/* task.c: puts a step's kernel on a queue. */
#include "gpu/task.h"

#include <math.h>
#include <string.h>

#include "ops/ring.h"

double rn_gpu_seconds(const rn_step *step)
{
    return fmax(step->info.flops / step->device->flops_per_second,
                step->info.bytes / step->device->bytes_per_second);
}

rn_status rn_gpu_task_run(const rn_step *step, rn_queue *queue)
{
    const rn_gpu_task *task = step->state;
    const rn_program *program = task->program;
    rn_gpu_queue *gpu_queue = (rn_gpu_queue *)queue;
    rn_dispatch dispatch = {
        .kernel = program->kernel,
        .groups = {task->extents[0], task->extents[1], task->extents[2]},
        .group_size = program->group_size,
        .local_bytes = task->local_bytes,
        .spreads = task->spreads,
        .image = task->image,
        .operands = step->spans,
        .operand_count = step->operand_count,
        .arguments = task->arguments,
        .argument_count = task->argument_count,
        .seconds = rn_gpu_seconds(step),
        .step = step,
    };
    if (program->team_size)
        dispatch.groups[0] =
            (uint32_t)rn_ceil_div(task->extents[0], program->group_size / program->team_size);

    rn_span operands[RN_GPU_MAX_OPERANDS];
    if (task->may_fault) {
        memcpy(operands, step->spans, (size_t)step->operand_count * sizeof operands[0]);
        operands[dispatch.operand_count++] = (rn_span){gpu_queue->fault, 0};
        dispatch.operands = operands;
        gpu_queue->may_fault = true;
    }
    return gpu_queue->gpu->driver->launch(gpu_queue, &dispatch);
}

/* Kernels keep within a ring whatever its cursors say. */
static bool is_cursors(const rn_value *value)
{
    for (int i = 0; i < value->user_count; i++)
        if (value->users[i]->op == &rn_op_ring_write &&
            value->users[i]->in[RN_RING_CURSORS] == value)
            return true;
    return false;
}

bool rn_gpu_takes_stand_ins(const rn_step *step)
{
    const rn_gpu_task *task = rn_gpu_task_of(step);
    if (!task || task->may_fault)
        return false;
    for (int k = 0; k < step->operand_count; k++) {
        const rn_operand *operand = &step->operands[k];
        if (operand->access == RN_ACCESS_READ && operand->value && !is_cursors(operand->value) &&
            (operand->value->type == RN_I32 || operand->value->type == RN_I64))
            return false;
    }
    return true;
}
