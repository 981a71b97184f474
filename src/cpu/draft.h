/* draft.h: what the drivers build steps from.
 *
 * A step is a list of phases, each a loop over items that threads share. Drivers refer to memory by
 * the step's operand numbers. As in plan/step.h, a failure stays in the draft and need not be
 * checked. */
#ifndef RN_CPU_DRAFT_H
#define RN_CPU_DRAFT_H

#include <assert.h>

#include "base/pool.h"
#include "cpu/kernels.h"
#include "ops/walk.h"
#include "plan/step.h"

#define RN_NO_OPERAND (-1)

typedef struct {
    rn_device base;
    const rn_cpu_kernels *kernels;
    rn_caches caches;
} rn_cpu_device;

typedef struct {
    rn_draft *draft;
    const rn_node *node;
    const rn_cpu_kernels *kernels;
    int threads;
    rn_step *step;
    struct rn_cpu_phase *last_phase;
} rn_cpu_draft;

/* One thread's part of a phase: items `first` to `end` - 1. */
typedef struct {
    const rn_step *step;
    const rn_cpu_kernels *kernels;
    int64_t first, end;
    int thread;
    rn_pool *idle_pool; /* for loops of the task's own, if the phase is not split; else NULL */
} rn_cpu_range;

typedef void rn_cpu_task(const void *state, const rn_cpu_range *range);

static inline rn_caches rn_cpu_caches(const rn_cpu_draft *d)
{
    return ((const rn_cpu_device *)d->draft->device)->caches;
}

/* Starts the node's step. */
void rn_cpu_begin(rn_cpu_draft *d, const char *kernel);

/* Appends a phase, with a copy of `state`. `cycles` is a rough cost of all items on one core. */
void rn_cpu_phase(rn_cpu_draft *d, rn_cpu_task *task, const void *state, size_t state_bytes,
                  int64_t items, double cycles);

/* How many threads work of this cost will get. */
int rn_cpu_threads_for(const rn_cpu_draft *d, double cycles);

/* The `run` of a step, for a driver that has something to do first. */
rn_status rn_cpu_run(const rn_step *step, rn_queue *queue);

/* Scratch memory of which each thread has its own part. */
typedef struct {
    int operand;
    size_t bytes;
} rn_cpu_private;

rn_cpu_private rn_cpu_private_scratch(rn_cpu_draft *d, int64_t bytes);

/* Scratch memory whose size may be beyond the address space, which fails the draft. */
int rn_cpu_scratch(rn_cpu_draft *d, int64_t bytes);

/* Puts a value into a layout of the driver's own: once if it is a constant, else in a phase. */
typedef struct {
    const char *layout; /* as in rn_packing */
    int source;         /* the operand to pack if `constant` is NULL */
    rn_value *constant;
    int64_t items, item_bytes;

    /* Writes all of one item. */
    void (*pack)(const void *state, const void *source, void *item, int64_t index);
    const void *state;
    size_t state_bytes;
} rn_cpu_packing;

int rn_cpu_pack(rn_cpu_draft *d, const rn_cpu_packing *packing);

/* Names a layout by a short word and at most twelve numbers. */
#define RN_CPU_LAYOUT_BYTES 224
void rn_cpu_name_layout(char name[RN_CPU_LAYOUT_BYTES], const char *kind, const int64_t *numbers,
                        size_t count);

/* NULL for RN_NO_OPERAND. */
static inline void *rn_cpu_at(const rn_cpu_range *range, int operand)
{
    return operand == RN_NO_OPERAND ? NULL : rn_step_pointer(range->step, operand);
}

static inline void *rn_cpu_own(const rn_cpu_range *range, rn_cpu_private scratch)
{
    return (char *)rn_cpu_at(range, scratch.operand) + range->thread * scratch.bytes;
}

/* The walk over `count` elements that are `stride` apart. */
static inline rn_walk rn_cpu_line(int64_t count, int64_t stride)
{
    return (rn_walk){{1, {count}}, {stride}};
}

/* The offset of a walk's element number `index`. */
static inline int64_t rn_cpu_offset(const rn_walk *walk, int64_t index)
{
    int64_t offset = 0;
    for (int k = walk->shape.rank - 1; k > 0; k--) {
        assert(walk->shape.dims[k] > 0);
        offset += index % walk->shape.dims[k] * walk->strides[k];
        index /= walk->shape.dims[k];
    }
    return offset + index * walk->strides[0];
}

/* How many of `count` elements from `index` on are evenly spaced, by the stride of the last axis.
 */
static inline int64_t rn_cpu_run_length(const rn_walk *walk, int64_t index, int64_t count)
{
    int64_t extent = walk->shape.dims[walk->shape.rank - 1];
    return walk->shape.rank == 1 ? count : rn_min_i64(count, extent - index % extent);
}

/* Splits `total` into equal parts of at most about `limit`, and returns their size, which is a
 * multiple of `granule`. */
static inline int64_t rn_cpu_even_part(int64_t total, int64_t limit, int64_t granule)
{
    int64_t parts = rn_ceil_div(total, rn_max_i64(limit / granule, 1) * granule);
    return rn_round_up(rn_ceil_div(total, parts), granule);
}

#endif
