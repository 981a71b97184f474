/* The library's own allocations, which the linker routes through here: a steady run makes none, and
 * any one of them may fail. */
#define _DEFAULT_SOURCE // NOLINT(bugprone-reserved-identifier): for syscall
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/onnx_writer.h"
#include "api/session.h"
#include "api/sessions.h"
#include "base/error.h"
#include "plan/stage.h"

static atomic_long allocations, locks, doomed = -1;

static bool may_allocate(void)
{
    return atomic_fetch_add(&allocations, 1) != doomed;
}

#define WRAP(name, parameters, arguments)                       \
    void *__real_##name parameters;                             \
    void *__wrap_##name parameters;                             \
    void *__wrap_##name parameters                              \
    {                                                           \
        return may_allocate() ? __real_##name arguments : NULL; \
    }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap prescribes these names
WRAP(malloc, (size_t size), (size))
WRAP(calloc, (size_t count, size_t size), (count, size))
WRAP(realloc, (void *memory, size_t size), (memory, size))
WRAP(aligned_alloc, (size_t alignment, size_t size), (alignment, size))

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
    locks++;
    return __real_pthread_mutex_lock(mutex);
}
// NOLINTEND(bugprone-reserved-identifier)

enum { SIDE = 24, LENGTH = 4 };

static float image[CONV_CHANNELS * SIDE * SIDE];

static rn_status run_conv(rn_session *session, int64_t side)
{
    const int64_t shape[] = {1, CONV_CHANNELS, side, side};
    rn_tensor x = host_tensor(RN_F32, 4, shape, image);
    rn_status status = rn_session_set_input(session, 0, &x);
    return status == RN_OK ? rn_session_run(session) : status;
}

static rn_status run_staged(rn_session *session, int64_t trips)
{
    float numbers[LENGTH] = {1, 0, 3, 0};
    const int64_t length = LENGTH;
    rn_tensor x = host_tensor(RN_F32, 1, &length, numbers),
              count = host_tensor(RN_I64, 0, NULL, &trips);
    rn_status status = rn_session_set_input(session, 0, &x);
    if (status == RN_OK)
        status = rn_session_set_input(session, 1, &count);
    return status == RN_OK ? rn_session_run(session) : status;
}

static void expect_steady(model_loader *load, rn_status (*run)(rn_session *, int64_t),
                          const char *device)
{
    rn_session *session;
    expect_ok(open_session(load, device, SETTINGS("threads", "2"), &session));
    long at_start = allocations;
    for (int i = 0; i < 3; i++) { /* plan, settle the buffers, record */
        expect_ok(run(session, SIDE));
        expect_ok(run(session, SIDE));
        expect_ok(run(session, SIDE / 2));
    }
    long when_warm = allocations;
    assert_true(when_warm > at_start); /* or else we are not counting */
    for (int i = 0; i < 4; i++) {
        expect_ok(run(session, SIDE));
        assert_non_null(output_data(session, 0));
    }
    assert_int_equal(allocations, when_warm);
    rn_session_free(session);
}

#define GROWING SETTINGS("threads", "1", "state", "all=kept", "capacity", "50")

/* Adds 3 to the sum. */
static rn_status append(rn_session *session)
{
    static float column[] = {1, 2};
    rn_tensor x = host_tensor(RN_F32, 2, (const int64_t[]){2, 1}, column);
    rn_status status = rn_session_set_input(session, 0, &x);
    return status == RN_OK ? rn_session_run(session) : status;
}

static void expect_steady_growth(const char *device)
{
    rn_session *session;
    expect_ok(open_session(load_appender, device, GROWING, &session));
    long when_warm = 0;
    for (int length = 1; length <= 50; length++) {
        expect_ok(append(session));
        assert_true(*(float *)output_data(session, 1) == 3.0f * (float)length);
        when_warm = length == 5 ? allocations : when_warm;
    }
    assert_int_equal(allocations, when_warm);

    /* The cache was written where it lies: the program never needed memory for it. */
    const rn_program *program = rn_growth_program(session->growth);
    assert_null(program->blocks[program->path[0]->first_register].handle);
    rn_session_free(session);
}

static void steady_on(const char *device)
{
    expect_steady(load_residual_conv, run_conv, device);
    expect_steady(load_staged, run_staged, device);
    expect_steady_growth(device);
}

static void a_steady_run_allocates_nothing(void **state)
{
    (void)state;
    on_each_device(steady_on);
}

/* Fails each allocation in turn. Leaks show under the sanitizers. */
static void expect_recovery(model_loader *load, rn_status (*run)(rn_session *, int64_t))
{
    enum { SIZE = 5, CHECKED = LENGTH };
    float wanted[CHECKED];
    long total = 0;
    for (long victim = -1; victim < total; victim++) {
        allocations = 0;
        doomed = victim;
        rn_session *session;
        rn_status status = open_session(load, "cpu", SETTINGS("threads", "1"), &session);
        if (status == RN_OK)
            status = run(session, SIZE);
        doomed = -1;
        if (victim < 0) {
            expect_ok(status);
            total = allocations;
            memcpy(wanted, output_data(session, 0), sizeof wanted);
        } else if (status != RN_OK) {
            expect_failure(status, RN_ERR_MEMORY, "out of memory");
        }
        if (session) {
            expect_ok(run(session, SIZE));
            assert_memory_equal(output_data(session, 0), wanted, sizeof wanted);
        }
        rn_session_free(session);
    }
}

/* The second run looks for a plan for all lengths. The state must outlive any failure in that; only
 * the run's last few allocations come after it has been written. */
static void expect_recovery_while_growing(void)
{
    enum { AFTER_WRITING = 3 };
    long total = 0;
    for (long victim = -1; victim < total; victim++) {
        rn_session *session;
        expect_ok(open_session(load_appender, "cpu", GROWING, &session));
        expect_ok(append(session));
        allocations = 0;
        doomed = victim;
        rn_status status = append(session);
        doomed = -1;
        total = victim < 0 ? allocations : total;
        if (status != RN_OK)
            expect_failure(status, RN_ERR_MEMORY, "out of memory");
        rn_status next = append(session);
        if (next == RN_OK) {
            assert_true(*(float *)output_data(session, 1) == (status == RN_OK ? 9 : 6));
        } else {
            expect_failure(next, RN_ERR_ARGUMENT, "reset the session");
            assert_in_range(victim, total - AFTER_WRITING, total - 1);
            expect_ok(rn_session_reset(session));
            expect_ok(append(session));
            assert_true(*(float *)output_data(session, 1) == 3);
        }
        rn_session_free(session);
    }
}

static void a_failed_allocation_is_an_error_and_no_more(void **state)
{
    (void)state;
    expect_recovery(load_residual_conv, run_conv);
    expect_recovery(load_staged, run_staged);
    expect_recovery_while_growing();
}

enum { LANES = 5, FRAMES = 7, WIDTH = 3 };

static rn_status open_conv_stream(rn_stream **out)
{
    return open_stream(
        load_residual_conv, "cpu",
        SETTINGS("threads", "1", "axes", "x:2", "shapes", "x:1,8,-1,3", "pulse", "2", "lanes", "5"),
        out);
}

/* Feeds one lane, then two, and so on, so that every size of batch runs. */
static rn_status use_stream(rn_stream *stream, int64_t *pulled)
{
    static float result[CONV_CHANNELS * FRAMES * WIDTH];
    const int64_t shape[] = {1, CONV_CHANNELS, FRAMES, WIDTH};
    rn_tensor x = host_tensor(RN_F32, 4, shape, image), y = host_tensor(RN_F32, 4, shape, result);
    rn_status status = RN_OK;
    for (size_t count = 1; count <= LANES; count++) {
        for (size_t lane = 0; status == RN_OK && lane < count; lane++)
            status = rn_stream_push(stream, lane, 0, &x);
        for (size_t lane = 0; status == RN_OK && lane < count; lane++)
            status = rn_stream_pull(stream, lane, 0, &y, pulled);
        for (size_t lane = 0; status == RN_OK && lane < count; lane++)
            status = rn_stream_reset(stream, lane);
    }
    return status;
}

static void a_stream_never_allocates_or_locks(void **state)
{
    (void)state;
    rn_stream *stream;
    int64_t pulled = 0;
    locks = 0;
    expect_ok(open_conv_stream(&stream));
    assert_true(locks > 0); /* or else we are not counting */
    allocations = locks = 0;
    expect_ok(use_stream(stream, &pulled));
    assert_int_equal(pulled, FRAMES - 2);
    assert_int_equal(allocations, 0);
    assert_int_equal(locks, 0);
    rn_stream_free(stream);
}

/* In seccomp's strict mode, any system call but read, write and exit kills the process. */
static void a_stream_makes_no_system_call(void **state)
{
    enum { NO_SECCOMP = 77 };
    (void)state;
#ifdef __SANITIZE_ADDRESS__
    skip(); /* the sanitizer makes calls of its own */
#endif
    rn_stream *stream;
    expect_ok(open_conv_stream(&stream));
    pid_t child = fork();
    if (child == 0) {
        int64_t pulled;
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0)
            _exit(NO_SECCOMP);
        syscall(SYS_exit, use_stream(stream, &pulled));
    }
    int ending = -1;
    waitpid(child, &ending, 0);
    rn_stream_free(stream);
    if (WIFEXITED(ending) && WEXITSTATUS(ending) == NO_SECCOMP)
        skip();
    assert_int_equal(ending, 0);
}

static rn_status live_and_end(rn_stream *stream)
{
    char saved[1024];
    size_t size;
    const int64_t shape[] = {1, CONV_CHANNELS, FRAMES, WIDTH};
    rn_tensor x = host_tensor(RN_F32, 4, shape, image);
    int64_t ready;
    RN_TRY(rn_stream_push(stream, 0, 0, &x));
    RN_TRY(rn_stream_ready(stream, 0, 0, &ready));
    RN_TRY(rn_stream_save(stream, 0, saved, sizeof saved, &size));
    RN_TRY(rn_stream_restore(stream, 1, saved, size));
    RN_TRY(rn_stream_flush(stream, 1));
    RN_TRY(rn_stream_ready(stream, 1, 0, &ready));
    assert_int_equal(ready, FRAMES);
    return RN_OK;
}

static void a_failed_allocation_in_a_stream_is_an_error_and_no_more(void **state)
{
    (void)state;
    for (long victim = -1, total = 0; victim < total; victim++) {
        allocations = 0;
        doomed = victim;
        rn_stream *stream;
        rn_status status = open_conv_stream(&stream);
        if (status == RN_OK)
            status = live_and_end(stream);
        doomed = -1;
        total = victim < 0 ? allocations : total;
        if (victim < 0)
            expect_ok(status);
        else if (status != RN_OK)
            expect_failure(status, RN_ERR_MEMORY, "out of memory");
        if (stream) {
            expect_ok(rn_stream_reset(stream, 0));
            expect_ok(live_and_end(stream));
        }
        rn_stream_free(stream);
    }
}

int main(void)
{
    for (size_t i = 0; i < sizeof image / sizeof *image; i++)
        image[i] = (float)(i % 13) - 6;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_steady_run_allocates_nothing),
        cmocka_unit_test(a_failed_allocation_is_an_error_and_no_more),
        cmocka_unit_test(a_stream_never_allocates_or_locks),
        cmocka_unit_test(a_stream_makes_no_system_call),
        cmocka_unit_test(a_failed_allocation_in_a_stream_is_an_error_and_no_more),

    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
