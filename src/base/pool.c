/* pool.c: worker threads that share out a loop.
 *
 * Each thread owns a contiguous share of the iterations, so that consecutive loops over the same
 * data find it in the same core's cache. A thread that runs out takes iterations from the far end
 * of the others' shares. The caller never waits for a worker that has not joined, so a worker that
 * is asleep or without a core only costs its help.
 *
 * A short loop's time goes to cache lines passing between cores. If it has at most an iteration for
 * each thread, there are no shares: a worker takes its iteration in the act of joining. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    CACHE_LINE = 64,
    MAX_THREADS = RN_MAX_CORES,
    PAUSES_PER_YIELD = 128,
    SPIN_MICROSECONDS = 1000, /* longer than most steps that run on one thread */
};

/* From its low bits up, the gate holds how many workers are inside, whether others may still join,
 * whether the loop has shares, a bit for each iteration of a short loop that nobody has taken, and
 * the loop's number. */
enum { MAX_SHORT_LOOP = 16 };
#define GATE_INSIDE ((uint64_t)MAX_THREADS - 1)
#define GATE_OPEN ((uint64_t)MAX_THREADS)
#define GATE_SHARES (GATE_OPEN << 1)
#define GATE_WAITING(iteration) (GATE_SHARES << 1 << (iteration))
#define GATE_LOOP GATE_WAITING(MAX_SHORT_LOOP)

typedef struct {
    _Alignas(CACHE_LINE) atomic_ptrdiff_t unclaimed;
    size_t first;      /* the owner goes up from here */
    atomic_size_t end; /* and the others come down from here */
    rn_pool *pool;
    pthread_t thread;
} share;

struct rn_pool {
    _Alignas(CACHE_LINE) _Atomic uint64_t gate;
    rn_task *task;
    void *context;
    rn_float_mode float_mode; /* the caller's */
    atomic_bool stopping;
    uint64_t loops; /* so far */

    _Alignas(CACHE_LINE) atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    int threads;
    int workers;         /* how many were started */
    unsigned started_in; /* the `process_epoch` in which they were; 0 for never */
    share shares[];
};

/* Changes in the child of a fork, which inherits pools but not their threads. */
static atomic_uint process_epoch = 1;

static void enter_new_epoch(void)
{
    atomic_fetch_add(&process_epoch, 1);
}

static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, enter_new_epoch);
}

/* One turn of a busy wait. Now and then it offers the core to the thread that it may be waiting
 * for, and says so. */
static bool relax(unsigned *turns)
{
    if (++*turns % PAUSES_PER_YIELD == 0) {
        sched_yield();
        return true;
    }
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    return false;
}

static int64_t microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static bool claim(share *from)
{
    return atomic_load_explicit(&from->unclaimed, memory_order_relaxed) > 0 &&
           atomic_fetch_sub_explicit(&from->unclaimed, 1, memory_order_relaxed) > 0;
}

static void run_iterations(rn_pool *pool, int thread)
{
    rn_task *task = pool->task;
    void *context = pool->context;
    share *own = &pool->shares[thread];
    for (size_t index = own->first; claim(own); index++)
        task(context, index, thread);
    for (int i = 1; i < pool->threads; i++) {
        share *other = &pool->shares[(thread + i) % pool->threads];
        while (claim(other))
            task(context, atomic_fetch_sub(&other->end, 1) - 1, thread);
    }
}

static bool has_news(rn_pool *pool, uint64_t last_loop)
{
    return atomic_load(&pool->gate) / GATE_LOOP != last_loop || atomic_load(&pool->stopping);
}

static void wait_for_news(rn_pool *pool, uint64_t last_loop)
{
    int64_t deadline = microseconds() + SPIN_MICROSECONDS;
    for (unsigned turns = 0; !relax(&turns) || microseconds() < deadline;)
        if (has_news(pool, last_loop))
            return;

    pthread_mutex_lock(&pool->mutex);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!has_news(pool, last_loop))
        pthread_cond_wait(&pool->wake, &pool->mutex);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->mutex);
}

/* False if the gate is no longer as it was seen. */
static bool join(rn_pool *pool, uint64_t gate, int thread)
{
    uint64_t taken = thread < MAX_SHORT_LOOP ? gate & GATE_WAITING(thread) : 0;
    if (!(gate & GATE_OPEN) || !(taken || gate & GATE_SHARES))
        return true;
    if (!atomic_compare_exchange_weak(&pool->gate, &gate, gate - taken + 1))
        return false;
    if (rn_get_float_mode() != pool->float_mode)
        rn_set_float_mode(pool->float_mode);
    if (taken)
        pool->task(pool->context, (size_t)thread, thread);
    else
        run_iterations(pool, thread);
    atomic_fetch_sub(&pool->gate, 1);
    return true;
}

static void *work(void *argument)
{
    share *own = argument;
    rn_pool *pool = own->pool;
    const int thread = (int)(own - pool->shares);
    while (!atomic_load(&pool->stopping)) {
        uint64_t gate = atomic_load(&pool->gate);
        if (join(pool, gate, thread))
            wait_for_news(pool, gate / GATE_LOOP);
    }
    return NULL;
}

static void wake_workers(rn_pool *pool)
{
    pthread_mutex_lock(&pool->mutex);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->mutex);
}

static bool has_started(const rn_pool *pool)
{
    return pool->started_in == atomic_load_explicit(&process_epoch, memory_order_relaxed);
}

/* If the system refuses a thread, the others take its share. */
static void start_workers(rn_pool *pool)
{
    static pthread_once_t watching = PTHREAD_ONCE_INIT;
    pthread_once(&watching, watch_for_forks);
    pool->started_in = atomic_load(&process_epoch);
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    atomic_store(&pool->sleepers, 0);

    /* Workers inherit the mask: the host's signals belong to the host's threads. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (pool->workers = 0; pool->workers + 1 < pool->threads; pool->workers++) {
        share *next = &pool->shares[pool->workers + 1];
        next->pool = pool;
        if (pthread_create(&next->thread, NULL, work, next) != 0)
            break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

rn_status rn_pool_new(int threads, rn_pool **out)
{
    threads = (int)rn_clamp_i64(threads, 1, MAX_THREADS);
    size_t bytes = sizeof(rn_pool) + (size_t)threads * sizeof(share);
    *out = aligned_alloc(CACHE_LINE, bytes);
    if (!*out)
        return rn_out_of_memory();
    memset(*out, 0, bytes);
    (*out)->threads = threads;
    return RN_OK;
}

static void deal_shares(rn_pool *pool, size_t count)
{
    size_t each = count / pool->threads, extra = count % pool->threads, first = 0;
    for (int i = 0; i < pool->threads; i++) {
        size_t size = each + ((size_t)i < extra);
        pool->shares[i].first = first;
        first += size;
        atomic_store_explicit(&pool->shares[i].end, first, memory_order_relaxed);
        atomic_store_explicit(&pool->shares[i].unclaimed, (ptrdiff_t)size, memory_order_relaxed);
    }
}

void rn_pool_run(rn_pool *pool, size_t count, rn_task *task, void *context)
{
    if (pool->threads == 1 || count <= 1) {
        for (size_t i = 0; i < count; i++)
            task(context, i, 0);
        return;
    }
    if (!has_started(pool))
        start_workers(pool);

    bool is_short = count <= (size_t)pool->threads && count <= MAX_SHORT_LOOP;
    if (!is_short)
        deal_shares(pool, count);
    pool->task = task;
    pool->context = context;
    pool->float_mode = rn_get_float_mode();
    uint64_t offer = is_short ? GATE_WAITING(count) - GATE_WAITING(1) : GATE_SHARES;
    atomic_store(&pool->gate, ++pool->loops * GATE_LOOP + GATE_OPEN + offer);
    if (atomic_load(&pool->sleepers) > 0)
        wake_workers(pool);

    if (is_short)
        task(context, 0, 0);
    else
        run_iterations(pool, 0);
    uint64_t gate = atomic_fetch_sub(&pool->gate, GATE_OPEN);
    for (size_t i = 1; is_short && i < count; i++)
        if (gate & GATE_WAITING(i))
            task(context, i, 0);
    for (unsigned turns = 0; gate & GATE_INSIDE; gate = atomic_load(&pool->gate))
        relax(&turns);
}

void rn_pool_free(rn_pool *pool)
{
    if (pool && has_started(pool)) {
        atomic_store(&pool->stopping, true);
        wake_workers(pool);
        for (int i = 1; i <= pool->workers; i++)
            pthread_join(pool->shares[i].thread, NULL);
        pthread_cond_destroy(&pool->wake);
        pthread_mutex_destroy(&pool->mutex);
    }
    free(pool);
}
