/* Mappable buffers, on every device. */
#include "api/sessions.h"
#include "api/sums.h"

static void mapped_runs_on(const char *name)
{
    rn_device *device;
    void *terms, *sums, *address;
    expect_ok(rn_device_open(name, NULL, &device));
    expect_ok(rn_buffer_new_mappable(device, SUM_BYTES, &terms));
    expect_ok(rn_buffer_new_mappable(device, SUM_BYTES, &sums));
    rn_session *session = new_sum_session(device);
    for (int round = 0; round < 3; round++)
        sum_mapped(session, terms, sums, round);
    sum_mapped(session, terms, terms, 3); /* the output overwrites its input */

    expect_ok(rn_buffer_map(device, sums, RN_MAP_READ_WRITE, &address));
    check_sums(address, 2);
    expect_ok(rn_buffer_unmap(device, sums, address));

    rn_session_free(session);
    rn_buffer_free(device, terms);
    rn_buffer_free(device, sums);
    rn_device_free(device);
}

static void runs_read_and_write_mapped_buffers(void **state)
{
    (void)state;
    on_each_device(mapped_runs_on);
}

static void wrong_calls_are_refused(void **state)
{
    (void)state;
    rn_device *cpu, *chooser;
    void *buffer, *address;
    expect_ok(rn_device_open("cpu", NULL, &cpu));
    expect_ok(rn_device_open("auto", NULL, &chooser));
    expect_failure(rn_buffer_new_mappable(chooser, 1, &buffer), RN_ERR_ARGUMENT, "no memory");
    expect_failure(rn_buffer_import_dma_buf(cpu, 0, 1, &buffer), RN_ERR_UNSUPPORTED,
                   "cpu cannot import");
    expect_failure(rn_buffer_import_dma_buf(cpu, -1, 1, &buffer), RN_ERR_ARGUMENT, "descriptor -1");
    expect_failure(rn_buffer_map(cpu, NULL, RN_MAP_READ, &address), RN_ERR_ARGUMENT,
                   "'handle' is NULL");

    expect_ok(rn_buffer_new_mappable(cpu, 0, &buffer));
    expect_failure(rn_buffer_map(cpu, buffer, (rn_map_mode)0, &address), RN_ERR_ARGUMENT, "mode");
    rn_buffer_free(cpu, buffer);
    rn_device_free(chooser);
    rn_device_free(cpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(runs_read_and_write_mapped_buffers),
        cmocka_unit_test(wrong_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
