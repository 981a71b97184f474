/* draft.c: steps as phases, and their split between threads. */
#include "cpu/draft.h"

#include <math.h>
#include <string.h>

#include "plan/host.h"

enum {
    CYCLES_PER_THREAD = 8000, /* less does not pay for waking a thread and moving data to it */
    CYCLES_PER_TASK = 32000,  /* less does not pay for claiming it */
    TASKS_PER_THREAD = 8,     /* lets a thread that is ahead take over from one that is behind */
};

typedef struct rn_cpu_phase {
    rn_cpu_task *task;
    const void *state;
    const rn_cpu_kernels *kernels;
    int64_t items, tasks;
    struct rn_cpu_phase *next;
    const rn_step *step; /* written only if it changes, so that workers keep the phase cached */
} phase;

static void run_task(void *context, size_t index, int thread)
{
    const phase *p = context;
    int64_t first = p->items * (int64_t)index / p->tasks,
            end = p->items * ((int64_t)index + 1) / p->tasks;
    p->task(p->state, &(rn_cpu_range){p->step, p->kernels, first, end, thread});
}

rn_status rn_cpu_run(const rn_step *step, rn_queue *queue)
{
    rn_pool *pool = (rn_pool *)queue;
    for (phase *p = step->state; p; p = p->next) {
        if (p->step != step)
            p->step = step;
        if (p->tasks == 1)
            p->task(p->state, &(rn_cpu_range){step, p->kernels, 0, p->items, 0, pool});
        else
            rn_pool_run(pool, (size_t)p->tasks, run_task, p);
    }
    return RN_OK;
}

void rn_cpu_begin(rn_cpu_draft *d, const char *kernel)
{
    d->step = rn_draft_step(d->draft, kernel);
    d->step->run = rn_cpu_run;
    d->last_phase = NULL;
}

int rn_cpu_threads_for(const rn_cpu_draft *d, double cycles)
{
    double worth = cycles / CYCLES_PER_THREAD;
    return worth >= d->threads ? d->threads : worth < 1 ? 1 : (int)worth;
}

static int64_t tasks_for(const rn_cpu_draft *d, int64_t items, double cycles)
{
    int threads = rn_cpu_threads_for(d, cycles);
    double each = fmax(cycles / CYCLES_PER_TASK / threads, 1);
    int64_t tasks = threads * (each < TASKS_PER_THREAD ? (int64_t)each : TASKS_PER_THREAD);
    return threads == 1 ? 1 : rn_min_i64(tasks, items);
}

static const void *keep(rn_cpu_draft *d, const void *state, size_t bytes)
{
    void *copy = rn_draft_alloc(d->draft, bytes);
    return copy ? memcpy(copy, state, bytes) : NULL;
}

void rn_cpu_phase(rn_cpu_draft *d, rn_cpu_task *task, const void *state, size_t state_bytes,
                  int64_t items, double cycles)
{
    phase *added = rn_draft_alloc(d->draft, sizeof *added);
    if (!added)
        return;
    *added =
        (phase){task, keep(d, state, state_bytes), d->kernels, items, tasks_for(d, items, cycles)};
    if (d->last_phase)
        d->last_phase->next = added;
    else
        d->step->state = added;
    d->last_phase = added;
}

static size_t addressable(int64_t bytes)
{
    return (uint64_t)bytes > SIZE_MAX ? SIZE_MAX : (size_t)bytes;
}

int rn_cpu_scratch(rn_cpu_draft *d, int64_t bytes)
{
    return rn_draft_scratch(d->draft, addressable(bytes));
}

rn_cpu_private rn_cpu_private_scratch(rn_cpu_draft *d, int64_t bytes)
{
    bytes = rn_round_up(bytes, RN_HOST_ALIGNMENT);
    return (rn_cpu_private){rn_cpu_scratch(d, bytes * d->threads), (size_t)bytes};
}

typedef struct {
    rn_cpu_packing packing;
    int packed;
} packing_phase;

static void pack_items(const void *state, const rn_cpu_range *range)
{
    const packing_phase *p = state;
    char *packed = rn_cpu_at(range, p->packed);
    for (int64_t i = range->first; i < range->end; i++)
        p->packing.pack(p->packing.state, rn_cpu_at(range, p->packing.source),
                        packed + i * p->packing.item_bytes, i);
}

typedef struct {
    const rn_cpu_packing *packing;
    rn_pool *pool; /* NULL to use one thread */
    const void *source;
    char *packed;
} constant_packing;

static void pack_constant_item(void *context, size_t index, int thread)
{
    (void)thread;
    const constant_packing *c = context;
    c->packing->pack(c->packing->state, c->source, c->packed + index * c->packing->item_bytes,
                     (int64_t)index);
}

static void pack_constant(const void *context, const void *const *sources, void *packed)
{
    constant_packing c = *(const constant_packing *)context;
    c.source = sources[0];
    c.packed = packed;
    if (c.pool)
        rn_pool_run(c.pool, (size_t)c.packing->items, pack_constant_item, &c);
    for (int64_t i = 0; i < c.packing->items && !c.pool; i++)
        pack_constant_item(&c, (size_t)i, 0);
}

int rn_cpu_pack(rn_cpu_draft *d, const rn_cpu_packing *packing)
{
    enum { BYTES_PER_CYCLE = 8, PARALLEL_CONSTANT_BYTES = 1 << 19 };
    int64_t bytes = packing->items * packing->item_bytes;
    if (packing->constant) {
        constant_packing c = {packing};
        if (bytes >= PARALLEL_CONSTANT_BYTES)
            c.pool = (rn_pool *)d->draft->queue;
        return rn_draft_packed(
            d->draft,
            &(rn_packing){
                packing->layout, {packing->constant}, addressable(bytes), pack_constant, &c});
    }
    packing_phase p = {*packing, rn_cpu_scratch(d, bytes)};
    p.packing.state = keep(d, packing->state, packing->state_bytes);
    rn_cpu_phase(d, pack_items, &p, sizeof p, packing->items, (double)bytes / BYTES_PER_CYCLE);
    return p.packed;
}

/* By hand, lowest digit first: printf would be a good part of the cost of planning. */
void rn_cpu_name_layout(char name[RN_CPU_LAYOUT_BYTES], const char *kind, const int64_t *numbers,
                        size_t count)
{
    while (*kind)
        *name++ = *kind++;
    for (size_t i = 0; i < count; i++) {
        *name++ = ' ';
        for (uint64_t rest = (uint64_t)numbers[i]; rest; rest /= 16)
            *name++ = "0123456789abcdef"[rest % 16];
    }
    *name = '\0';
}
