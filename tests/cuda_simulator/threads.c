/* threads.c: runs a block's threads as coroutines.
 *
 * Each warp runs as far as it can before the next one starts, so a missing barrier shows. */
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <ucontext.h>

#include "block.h"

#define STACK_BYTES (64 << 10)
#define COPY_BYTES 16
#define MAX_COPIES 256
#define MAX_SIGNALS 16
#define UNWRITTEN 0xff /* makes NaN */
#define GUARD_BYTES 4096

typedef enum { READY, AT_GATHER, AT_BARRIER, ENDED } thread_state;

typedef struct {
    const void *from;
    unsigned to, bytes, batch;
} pending_copy;

typedef struct {
    simulated_thread visible;
    thread_state state;
    unsigned gathers, batches, copies_started, copies_arrived;
    pending_copy copies[MAX_COPIES];
    ucontext_t context;
    char stack[STACK_BYTES];
} coroutine;

typedef struct {
    pending_copy copy; /* its `batch` counts those that have arrived */
    bool is_made;
} signal_state;

simulated_thread *simulated_self;
_Alignas(16) unsigned char local_memory[MAX_LOCAL_BYTES + GUARD_BYTES];

static coroutine threads[MAX_BLOCK_SIZE];
static signal_state signals[MAX_SIGNALS];
static const char *broken_rule;
static ucontext_t scheduler;
static const simulated_launch *running;

/* Alternate gathers use alternate shares, since a lane may reach the next while others still read.
 */
static simulated_share shares[MAX_BLOCK_SIZE / WARP_LANES][2][WARP_LANES];

static void pause_thread(thread_state state)
{
    coroutine *self = (coroutine *)simulated_self;
    self->state = state;
    swapcontext(&self->context, &scheduler);
}

void simulated_barrier(void)
{
    pause_thread(AT_BARRIER);
}

const simulated_share *simulated_gather(simulated_share mine)
{
    coroutine *self = (coroutine *)simulated_self;
    unsigned id = self->visible.thread.x;
    simulated_share *all = shares[id / WARP_LANES][self->gathers++ % 2];
    all[id % WARP_LANES] = mine;
    pause_thread(AT_GATHER);
    return all;
}

void simulated_copy(unsigned to, const void *from, unsigned bytes)
{
    coroutine *self = (coroutine *)simulated_self;
    memset(local_memory + to, UNWRITTEN, COPY_BYTES);
    self->copies[self->copies_started++ % MAX_COPIES] =
        (pending_copy){from, to, bytes, self->batches};
}

void simulated_end_copies(void)
{
    ((coroutine *)simulated_self)->batches++;
}

void simulated_await_copies(unsigned latest)
{
    coroutine *self = (coroutine *)simulated_self;
    for (; self->copies_arrived < self->copies_started; self->copies_arrived++) {
        const pending_copy *copy = &self->copies[self->copies_arrived % MAX_COPIES];
        if (copy->batch + latest >= self->batches)
            break;
        memset(local_memory + copy->to, 0, COPY_BYTES);
        memcpy(local_memory + copy->to, copy->from, copy->bytes);
    }
}

static signal_state *signal_at(unsigned address)
{
    return &signals[address / 8 % MAX_SIGNALS];
}

void simulated_make_signal(unsigned signal)
{
    *signal_at(signal) = (signal_state){.is_made = true};
}

void simulated_bulk_copy(unsigned to, const void *from, unsigned bytes, unsigned signal)
{
    signal_state *s = signal_at(signal);
    if (!s->is_made || s->copy.from)
        broken_rule = "a bulk copy's signal was not free";
    memset(local_memory + to, UNWRITTEN, bytes);
    s->copy = (pending_copy){from, to, bytes, s->copy.batch};
}

void simulated_await_signal(unsigned signal, unsigned parity)
{
    pending_copy *copy = &signal_at(signal)->copy;
    if (copy->batch % 2 != parity)
        return;
    if (copy->from)
        memcpy(local_memory + copy->to, copy->from, copy->bytes);
    else
        broken_rule = "a thread waited for a bulk copy that had not begun";
    *copy = (pending_copy){.batch = copy->batch + 1};
}

void *simulated_local(unsigned address)
{
    return local_memory + address;
}

static void run_thread(void)
{
    running->enter(running->parameters);
    pause_thread(ENDED);
}

/* False if only some of its lanes join in a gather. */
static bool run_warp(coroutine *lanes, unsigned count)
{
    for (;;) {
        unsigned gathering = 0;
        for (unsigned i = 0; i < count; i++) {
            simulated_self = &lanes[i].visible;
            if (lanes[i].state != ENDED)
                swapcontext(&scheduler, &lanes[i].context);
            gathering += lanes[i].state == AT_GATHER;
        }
        if (gathering != WARP_LANES)
            return gathering == 0;
    }
}

static void start_thread(unsigned id, simulated_index block)
{
    coroutine *thread = &threads[id];
    thread->visible = (simulated_thread){.thread = {id}, .block = block};
    thread->state = READY;
    thread->gathers = thread->batches = thread->copies_started = thread->copies_arrived = 0;
    getcontext(&thread->context);
    thread->context.uc_stack = (stack_t){.ss_sp = thread->stack, .ss_size = STACK_BYTES};
    makecontext(&thread->context, run_thread, 0);
}

const char *simulate_block(const simulated_launch *launch, simulated_index block)
{
    unsigned size = launch->block_size, ended = 0;
    running = launch;
    broken_rule = NULL;
    memset(signals, 0, sizeof signals);
    memset(local_memory, UNWRITTEN, launch->local_bytes + GUARD_BYTES);
    for (unsigned i = 0; i < size; i++)
        start_thread(i, block);
    while (ended == 0) {
        for (unsigned i = 0; i < size; i += WARP_LANES) {
            if (!run_warp(&threads[i], size - i < WARP_LANES ? size - i : WARP_LANES))
                return "a warp diverged at an instruction that needs all of its lanes";
        }
        for (unsigned i = 0; i < size; i++) {
            ended += threads[i].state == ENDED;
            if (threads[i].state == ENDED && !threads[i].visible.has_waited)
                return "a thread ended without waiting for earlier launches";
        }
    }
    for (unsigned i = 0; i < GUARD_BYTES; i++) {
        if (local_memory[launch->local_bytes + i] != UNWRITTEN)
            return "a thread wrote beyond the shared memory that was asked for";
    }
    return ended == size ? broken_rule : "some threads ended while others were at a barrier";
}
