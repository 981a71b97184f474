/* The library's own allocations, which the linker routes through here: a steady run makes none, and
 * any one of them may fail. */
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "api/onnx_writer.h"
#include "api/sessions.h"

static atomic_long allocations, doomed = -1;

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

static void steady_on(const char *device)
{
    expect_steady(load_residual_conv, run_conv, device);
    expect_steady(load_staged, run_staged, device);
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

static void a_failed_allocation_is_an_error_and_no_more(void **state)
{
    (void)state;
    expect_recovery(load_residual_conv, run_conv);
    expect_recovery(load_staged, run_staged);
}

int main(void)
{
    for (size_t i = 0; i < sizeof image / sizeof *image; i++)
        image[i] = (float)(i % 13) - 6;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_steady_run_allocates_nothing),
        cmocka_unit_test(a_failed_allocation_is_an_error_and_no_more),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
