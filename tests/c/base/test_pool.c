/* test_pool.c: the thread pool. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include <fenv.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/pool.h"
#include "base/system.h"
#include "expect.h"

enum { MAX_THREADS = 16, MAX_COUNT = 100, PATIENCE_SECONDS = 30 };

typedef struct {
    int calls[MAX_COUNT];
    atomic_int busy[MAX_THREADS];
    atomic_int clashes;
} tally;

static void count_call(void *context, size_t index, int thread)
{
    tally *t = context;
    t->clashes += t->busy[thread]++;
    t->calls[index]++;
    t->busy[thread]--;
}

static void runs_each_iteration_once(void **state)
{
    (void)state;
    for (int threads = 1; threads <= MAX_THREADS; threads *= 2) {
        rn_pool *pool;
        expect_ok(rn_pool_new(threads, &pool));
        for (size_t loop = 0; loop < 500; loop++) {
            tally t = {0};
            size_t count = loop % MAX_COUNT;
            rn_pool_run(pool, count, count_call, &t);
            for (size_t i = 0; i < MAX_COUNT; i++)
                assert_int_equal(t.calls[i], i < count);
            assert_int_equal(t.clashes, 0);
        }
        rn_pool_free(pool);
    }
}

typedef struct {
    atomic_int arrived, met;
} meeting;

static void wait_for_the_other(void *context, size_t index, int thread)
{
    (void)index, (void)thread;
    meeting *m = context;
    m->arrived++;
    for (double deadline = rn_now() + PATIENCE_SECONDS; m->arrived < 2 && rn_now() < deadline;)
        rn_sleep(1e-4);
    m->met += m->arrived == 2;
}

static bool runs_two_at_once(rn_pool *pool)
{
    meeting m = {0};
    rn_pool_run(pool, 2, wait_for_the_other, &m);
    return m.met == 2;
}

static void workers_wake_from_sleep(void **state)
{
    (void)state;
    rn_pool *pool;
    expect_ok(rn_pool_new(2, &pool));
    assert_true(runs_two_at_once(pool));
    rn_sleep(0.05);
    assert_true(runs_two_at_once(pool));
    rn_pool_free(pool);
}

static void survives_fork(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    skip(); /* it allows no new thread in the child */
#endif
    rn_pool *used, *only_freed;
    expect_ok(rn_pool_new(2, &used));
    expect_ok(rn_pool_new(2, &only_freed));
    assert_true(runs_two_at_once(used) && runs_two_at_once(only_freed));
    rn_sleep(0.05);
    pid_t child = fork();
    bool works = runs_two_at_once(used);
    rn_pool_free(used);
    rn_pool_free(only_freed);
    if (child == 0)
        _exit(!works);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(works);
}

typedef struct {
    meeting meeting;
    float thirds[2];
} division;

static void divide_when_met(void *context, size_t index, int thread)
{
    division *d = context;
    volatile float one = 1;
    wait_for_the_other(&d->meeting, index, thread);
    d->thirds[thread] = one / 3;
}

static void workers_take_on_the_callers_float_mode(void **state)
{
    (void)state;
    rn_pool *pool;
    expect_ok(rn_pool_new(2, &pool));
    const int modes[] = {FE_TONEAREST, FE_DOWNWARD, FE_TONEAREST};
    for (size_t i = 0; i < RN_COUNT_OF(modes); i++) {
        division d = {0};
        fesetround(modes[i]);
        rn_pool_run(pool, 2, divide_when_met, &d);
        const float third = modes[i] == FE_DOWNWARD ? 0x1.555554p-2f : 0x1.555556p-2f;
        assert_true(d.thirds[0] == third && d.thirds[1] == third);
    }
    rn_pool_free(pool);
}

static void finds_the_caches(void **state)
{
    (void)state;
    rn_caches caches = rn_find_caches();
    assert_true(caches.first > 0 && caches.second >= caches.first);
#ifdef _SC_LEVEL1_DCACHE_SIZE
    if (sysconf(_SC_LEVEL1_DCACHE_SIZE) > 0 &&
        access("/sys/devices/system/cpu/cpu0/cache", F_OK) == 0)
        assert_int_equal(caches.first, sysconf(_SC_LEVEL1_DCACHE_SIZE));
#endif
}

static void counts_no_more_cores_than_exist(void **state)
{
    (void)state;
    assert_in_range(rn_usable_cores(), 1, sysconf(_SC_NPROCESSORS_ONLN));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_each_iteration_once),
        cmocka_unit_test(workers_wake_from_sleep),
        cmocka_unit_test(survives_fork),
        cmocka_unit_test(workers_take_on_the_callers_float_mode),
        cmocka_unit_test(finds_the_caches),
        cmocka_unit_test(counts_no_more_cores_than_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
