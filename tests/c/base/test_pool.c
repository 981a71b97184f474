/* test_pool.c: the thread pool. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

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
        cmocka_unit_test(counts_no_more_cores_than_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
