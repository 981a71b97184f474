/* The order of a Metal queue's transfers, in ways that no plan needs today. Runs on the double,
 * which fails the program at its exit if it has leaked. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for setenv */

#include <stdlib.h>

#include "expect.h"
#include "plan/backend.h"

static void transfers_take_their_turns(void **state)
{
    (void)state;
    rn_device *device;
    expect_ok(rn_device_open("metal", NULL, &device));
    const rn_backend *backend = device->backend;
    rn_queue *queue;
    rn_span a = {0}, b = {0};
    expect_ok(backend->queue_new(device, &(rn_settings){.threads = 1}, &queue));
    expect_ok(backend->alloc(device, sizeof(int), &a.buffer));
    expect_ok(backend->alloc(device, sizeof(int), &b.buffer));

    const int one = 1, two = 2, three = 3;
    int before_copy = 0, after_copy = 0;
    expect_ok(backend->upload(queue, a, &one, sizeof one));
    expect_ok(backend->upload(queue, b, &two, sizeof two));
    expect_ok(backend->download(queue, &before_copy, a, sizeof(int)));
    expect_ok(backend->copy(queue, a, b, sizeof(int)));
    expect_ok(backend->upload(queue, b, &three, sizeof three));
    expect_ok(backend->download(queue, &after_copy, a, sizeof(int)));
    backend->free(device, a.buffer);
    backend->free(device, b.buffer);
    expect_ok(backend->wait(queue));
    assert_int_equal(before_copy, one);
    assert_int_equal(after_copy, two);

    backend->queue_free(queue);
    rn_device_free(device);
}

int main(void)
{
    setenv("RUNNEL_METAL_LIBRARY", DOUBLE, 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(transfers_take_their_turns)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
