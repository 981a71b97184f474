/* An application that shares its OpenCL queue, its buffers and its dma-bufs with runnel. The device
 * is PoCL's, behind tests/opencl_stand_in. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/sums.h"
#include "base/system.h"
#include "opencl_stand_in/stand_in.h"

#define ARM "cl_arm_import_memory cl_arm_import_memory_dma_buf"
#define KHR "cl_khr_external_memory cl_khr_external_memory_dma_buf"

enum { RING = 4, MAX_PLATFORMS = 16 };

static cl_device_id pocl_device(void)
{
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    clGetPlatformIDs(MAX_PLATFORMS, platforms, &count);
    for (cl_uint i = 0; i < count && i < MAX_PLATFORMS; i++) {
        char name[256] = "";
        cl_device_id id;
        clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL);
        if (strstr(name, "Portable Computing Language") &&
            clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &id, NULL) == CL_SUCCESS)
            return id;
    }
    skip();
    return NULL;
}

static rn_device *open_pocl(const char *extensions)
{
    pocl_device();
    stand_in.extensions = extensions;
    rn_device_list *list;
    rn_device *device = NULL;
    const rn_device_info *info;
    expect_ok(rn_device_list_new(&list));
    for (size_t i = 0; !device && (info = rn_device_list_at(list, i)); i++) {
        if (strstr(info->description, "Portable Computing Language"))
            expect_ok(rn_device_open(info->name, NULL, &device));
    }
    rn_device_list_free(list);
    assert_non_null(device);
    return device;
}

/* ---- Mapped buffers ---- */

static void a_ring_of_mapped_buffers_is_never_copied(void **state)
{
    (void)state;
    rn_device *device = open_pocl("");
    rn_session *session = new_sum_session(device);
    void *ring[RING];
    for (int i = 0; i < RING; i++)
        expect_ok(rn_buffer_new_mappable(device, SUM_BYTES, &ring[i]));
    stand_in.transfers = 0;
    for (int round = 0; round < 2 * RING; round++)
        sum_mapped(session, ring[round % RING], ring[(round + 1) % RING], round);
    assert_int_equal(stand_in.transfers, 0);

    sum_mapped(session, ring[0], ring[0], 0); /* this needs a copy, which must be counted */
    assert_true(stand_in.transfers > 0);
    rn_session_free(session);
    for (int i = 0; i < RING; i++)
        rn_buffer_free(device, ring[i]);
    rn_device_free(device);
}

/* ---- dma-bufs ---- */

typedef struct {
    FILE *file;
    float *values;
    void *buffer;
} dma_buf;

static dma_buf new_dma_buf(rn_device *device)
{
    dma_buf buf = {tmpfile()};
    assert_non_null(buf.file);
    int fd = fileno(buf.file);
    assert_int_equal(ftruncate(fd, SUM_BYTES), 0);
    buf.values = mmap(NULL, SUM_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    expect_ok(rn_buffer_import_dma_buf(device, fd, SUM_BYTES, &buf.buffer));
    return buf;
}

static void free_dma_buf(rn_device *device, dma_buf buf)
{
    rn_buffer_free(device, buf.buffer);
    munmap(buf.values, SUM_BYTES);
    assert_int_equal(fclose(buf.file), 0); /* the descriptor is still ours */
}

static void dma_bufs_are_used_in_place(void **extensions)
{
    rn_device *device = open_pocl(*extensions);
    rn_session *session = new_sum_session(device);
    dma_buf ring[RING];
    for (int i = 0; i < RING; i++)
        ring[i] = new_dma_buf(device);
    stand_in.transfers = 0;
    for (int round = 0; round < 2 * RING; round++) {
        const dma_buf *terms = &ring[round % RING], *sums = &ring[(round + 1) % RING];
        write_terms(terms->values, round);
        bind_sum(session, terms->buffer, sums->buffer);
        expect_ok(rn_session_run(session));
        check_sums(sums->values, round);
    }
    assert_int_equal(stand_in.transfers, 0);
    rn_session_free(session);
    for (int i = 0; i < RING; i++)
        free_dma_buf(device, ring[(i + 1) % RING]);
    rn_device_free(device);
}

/* Gives the launches that the last of several runs made one by one. */
static int run_steadily(rn_device *device, rn_session *session)
{
    dma_buf terms = new_dma_buf(device), sums = new_dma_buf(device);
    bind_sum(session, terms.buffer, sums.buffer);
    for (int round = 0; round < 4; round++) {
        stand_in.launches = 0;
        write_terms(terms.values, round);
        expect_ok(rn_session_run(session));
        check_sums(sums.values, round);
    }
    free_dma_buf(device, sums);
    free_dma_buf(device, terms);
    return stand_in.launches;
}

/* The second pair of buffers might get the handles of the first, were those not retained. */
static void steady_runs_are_replayed_where_the_driver_can(void **state)
{
    (void)state;
    for (int offered = 0; offered < 2; offered++) {
        setenv("RUNNEL_OPENCL_REPLAY", "1", 1); /* PoCL's version is provisional */
        rn_device *device = open_pocl(offered ? KHR " cl_khr_command_buffer" : KHR);
        unsetenv("RUNNEL_OPENCL_REPLAY");
        rn_session *session = new_sum_session(device);
        assert_int_equal(run_steadily(device, session) == 0, offered);
        assert_int_equal(run_steadily(device, session) == 0, offered);
        rn_session_free(session);
        rn_device_free(device);
    }
}

static void a_dma_buf_serves_one_run_at_a_time(void **state)
{
    (void)state;
    rn_device *device = open_pocl(ARM " " KHR);
    rn_session *first = new_sum_session(device), *second = new_sum_session(device);
    dma_buf terms = new_dma_buf(device), sums = new_dma_buf(device);
    bind_sum(first, terms.buffer, sums.buffer);
    bind_sum(second, terms.buffer, terms.buffer);
    write_terms(terms.values, 1);
    expect_ok(rn_session_submit(first));
    expect_failure(rn_session_run(second), RN_ERR_ARGUMENT, "in use by another run");
    expect_ok(rn_session_wait(first));
    check_sums(sums.values, 1);

    write_terms(terms.values, 2);
    expect_ok(rn_session_run(second));
    check_sums(terms.values, 2);

    static float copied[SUM_LENGTH];
    rn_tensor host = sum_tensor(RN_MEMORY_HOST, copied),
              imported = sum_tensor(RN_MEMORY_DEVICE, sums.buffer);
    expect_ok(rn_tensor_copy(device, &host, &imported));
    check_sums(copied, 1);

    rn_session_free(first);
    rn_session_free(second);
    free_dma_buf(device, terms);
    free_dma_buf(device, sums);
    rn_device_free(device);
}

static void a_failed_import_leaves_the_descriptors_as_they_were(void **extensions)
{
    rn_device *device = open_pocl(*extensions);
    int ends[2];
    void *buffer;
    assert_int_equal(pipe(ends), 0);
    close(ends[1]);
    expect_failure(rn_buffer_import_dma_buf(device, ends[0], 1, &buffer), RN_ERR_DEVICE,
                   "OpenCL error");
    assert_null(buffer);
    assert_int_equal(fcntl(ends[1], F_GETFD), -1); /* a copy would have taken this number */
    assert_int_equal(close(ends[0]), 0);
    rn_device_free(device);
}

static void a_driver_without_the_extensions_is_named(void **state)
{
    (void)state;
    rn_device *device = open_pocl("cl_arm_import_memory cl_khr_external_memory");
    void *buffer;
    expect_failure(rn_buffer_import_dma_buf(device, 0, 1, &buffer), RN_ERR_UNSUPPORTED,
                   "offers neither");
    rn_device_free(device);
}

/* ---- The application's queue ---- */

typedef struct {
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
} application;

static application new_application(cl_command_queue_properties properties)
{
    application app = {pocl_device()};
    app.context = clCreateContext(NULL, 1, &app.id, NULL, NULL, NULL);
    app.queue = clCreateCommandQueue(app.context, app.id, properties, NULL);
    assert_non_null(app.queue);
    return app;
}

static void a_run_takes_its_turn_on_an_adopted_queue(void **state)
{
    (void)state;
    static float values[SUM_LENGTH], results[SUM_LENGTH];
    application app = new_application(0);
    cl_mem terms = clCreateBuffer(app.context, CL_MEM_COPY_HOST_PTR, SUM_BYTES, values, NULL);
    cl_mem sums = clCreateBuffer(app.context, 0, SUM_BYTES, NULL, NULL);
    rn_device *device;
    expect_ok(rn_device_adopt_opencl(app.id, app.queue, NULL, &device));
    rn_session *session = new_sum_session(device);
    bind_sum(session, terms, sums);
    expect_ok(rn_session_run(session)); /* the first run may wait for the queue */

    /* The input arrives only after the submit, and the output is read before the wait. */
    cl_event gate = clCreateUserEvent(app.context, NULL);
    write_terms(values, 1);
    clEnqueueWriteBuffer(app.queue, terms, CL_FALSE, 0, SUM_BYTES, values, 1, &gate, NULL);
    expect_ok(rn_session_submit(session));
    clSetUserEventStatus(gate, CL_COMPLETE);
    clEnqueueReadBuffer(app.queue, sums, CL_TRUE, 0, SUM_BYTES, results, 0, NULL, NULL);
    check_sums(results, 1);
    expect_ok(rn_session_wait(session));

    rn_session_free(session);
    rn_device_free(device);
    clReleaseEvent(gate);
    clReleaseMemObject(terms);
    clReleaseMemObject(sums);
    assert_int_equal(clReleaseCommandQueue(app.queue), CL_SUCCESS);
    assert_int_equal(clReleaseContext(app.context), CL_SUCCESS);
}

/* PoCL's threads let go of finished commands a moment after they have signalled them. */
static cl_uint settled_references(cl_context context, cl_uint expected)
{
    cl_uint count = 0;
    for (int tries = 0; tries < 1000 && count != expected; tries++) {
        rn_sleep(0.01);
        clGetContextInfo(context, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count, NULL);
    }
    return count;
}

/* In PoCL every queue, buffer, program and event holds a reference to its context. This finds the
 * leaks of those, which tests/driver_leaks.c hides from the sanitizer. */
static void an_adopted_queue_is_retained_and_everything_released(void **state)
{
    (void)state;
    application app = new_application(0);
    rn_device *device;
    void *terms, *sums;
    expect_ok(rn_device_adopt_opencl(app.id, app.queue, NULL, &device));
    clReleaseCommandQueue(app.queue);

    rn_session *session = new_sum_session(device);
    expect_ok(rn_buffer_new_mappable(device, SUM_BYTES, &terms));
    expect_ok(rn_buffer_new_mappable(device, SUM_BYTES, &sums));
    sum_mapped(session, terms, sums, 0);
    sum_mapped(session, terms, terms, 1);
    rn_buffer_free(device, terms);
    rn_buffer_free(device, sums);
    rn_device_free(device);
    rn_session_free(session);
    assert_int_equal(settled_references(app.context, 1), 1);
    clReleaseContext(app.context);
}

static void unfit_queues_are_refused(void **state)
{
    (void)state;
    application app = new_application(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    rn_device *device;
    expect_failure(rn_device_adopt_opencl(app.id, app.queue, NULL, &device), RN_ERR_ARGUMENT,
                   "out of order");
    expect_failure(rn_device_adopt_opencl(app.context, app.queue, NULL, &device), RN_ERR_DEVICE,
                   "none of the devices");
    expect_failure(rn_device_adopt_opencl(app.id, NULL, NULL, &device), RN_ERR_ARGUMENT,
                   "'queue' is NULL");
    assert_null(device);
    clReleaseCommandQueue(app.queue);
    clReleaseContext(app.context);
}

int main(void)
{
    setenv("RUNNEL_OPENCL_LIBRARY", STAND_IN, 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_of_mapped_buffers_is_never_copied),
        cmocka_unit_test_prestate(dma_bufs_are_used_in_place, ARM),
        cmocka_unit_test_prestate(dma_bufs_are_used_in_place, KHR),
        cmocka_unit_test(steady_runs_are_replayed_where_the_driver_can),
        cmocka_unit_test(a_dma_buf_serves_one_run_at_a_time),
        cmocka_unit_test_prestate(a_failed_import_leaves_the_descriptors_as_they_were, ARM),
        cmocka_unit_test_prestate(a_failed_import_leaves_the_descriptors_as_they_were, KHR),
        cmocka_unit_test(a_driver_without_the_extensions_is_named),
        cmocka_unit_test(a_run_takes_its_turn_on_an_adopted_queue),
        cmocka_unit_test(an_adopted_queue_is_retained_and_everything_released),
        cmocka_unit_test(unfit_queues_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
