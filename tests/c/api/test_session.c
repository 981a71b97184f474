/* Sessions through the public interface: memory, state, and the messages for wrong calls. */
#include <string.h>

#include "api/onnx_writer.h"
#include "api/sessions.h"

enum { LENGTH = 4 };
static const int64_t length = LENGTH;

static void set_vector(rn_session *session, size_t index, float *numbers)
{
    rn_tensor tensor = host_tensor(RN_F32, 1, &length, numbers);
    expect_ok(rn_session_set_input(session, index, &tensor));
}

#define expect_numbers(got, ...) \
    assert_memory_equal(got, ((float[LENGTH]){__VA_ARGS__}), sizeof(float[LENGTH]))

static void feed_back_on(const char *device)
{
    rn_session *session;
    expect_ok(open_session(load_accumulator, device, NULL, &session));
    float x[] = {1, 2, 3, 4}, zeros[LENGTH] = {0};
    set_vector(session, 0, x);
    set_vector(session, 1, zeros);
    expect_ok(rn_session_run(session));
    expect_numbers(output_data(session, 0), 4, 3, 2, 1);

    set_vector(session, 0, output_data(session, 0)); /* the run overwrites this very memory */
    expect_ok(rn_session_run(session));
    expect_numbers(output_data(session, 0), 1, 2, 3, 4);

    rn_tensor in_place = host_tensor(RN_F32, 1, &length, x);
    set_vector(session, 0, x);
    expect_ok(rn_session_bind_output(session, 0, &in_place));
    expect_ok(rn_session_run(session));
    expect_numbers(x, 4, 3, 2, 1);
    rn_session_free(session);
}

static void an_input_may_share_memory_with_an_output(void **state)
{
    (void)state;
    on_each_device(feed_back_on);
}

static void odd_layouts_on(const char *device)
{
    rn_session *session;
    expect_ok(open_session(load_accumulator, device, NULL, &session));
    float spread[] = {4, 0, 3, 0, 2, 0, 1}, tens[] = {10, 20, 30, 40};
    rn_tensor backwards = host_tensor(RN_F32, 1, &length, spread);
    backwards.strides = (int64_t[]){-2};
    backwards.offset = 6 * sizeof(float);
    _Alignas(float) char bytes[1 + sizeof tens];
    memcpy(bytes + 1, tens, sizeof tens);
    rn_tensor misaligned = host_tensor(RN_F32, 1, &length, bytes + 1);

    expect_ok(rn_session_set_input(session, 0, &backwards));
    expect_ok(rn_session_set_input(session, 1, &misaligned));
    expect_ok(rn_session_run(session));
    expect_numbers(output_data(session, 0), 14, 23, 32, 41);
    rn_session_free(session);
}

static void inputs_may_be_strided_or_misaligned(void **state)
{
    (void)state;
    on_each_device(odd_layouts_on);
}

static void device_memory_on(const char *name)
{
    rn_session *session;
    expect_ok(open_session(load_accumulator, name, NULL, &session));
    rn_device *device = rn_session_device(session);
    rn_tensor in = host_tensor(RN_F32, 1, &length, NULL);
    in.memory = RN_MEMORY_DEVICE;
    expect_ok(rn_buffer_new(device, 1024, &in.handle));
    rn_tensor out = in;

    /* Steady addresses, which get recorded, and then moving ones, aligned and not. */
    const size_t offsets[] = {0, 0, 0, 16, 4, 32, 48, 48, 0};
    for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++) {
        float x[] = {1, 2, 3, (float)i}, sum[LENGTH];
        rn_tensor host_in = host_tensor(RN_F32, 1, &length, x),
                  host_out = host_tensor(RN_F32, 1, &length, sum);
        in.offset = offsets[i];
        out.offset = 512 + offsets[i];
        expect_ok(rn_tensor_copy(device, &in, &host_in));
        expect_ok(rn_session_set_input(session, 0, &in));
        expect_ok(rn_session_set_input(session, 1, &in));
        expect_ok(rn_session_bind_output(session, 0, &out));
        expect_ok(rn_session_run(session));
        expect_ok(rn_tensor_copy(device, &host_out, &out));
        expect_numbers(sum, 1 + (float)i, 5, 5, 1 + (float)i);
    }
    rn_buffer_free(device, in.handle);
    rn_session_free(session);
}

static void tensors_may_stay_on_the_device(void **state)
{
    (void)state;
    on_each_device(device_memory_on);
}

static void state_on(const char *device)
{
    rn_session *session;
    expect_ok(open_session(load_accumulator, device,
                           SETTINGS("state", "sum=total", "shapes", "total:4"), &session));
    float x[] = {1, 2, 3, 4}, start[] = {100, 100, 100, 100};
    set_vector(session, 0, x);
    for (int i = 0; i < 3; i++)
        expect_ok(rn_session_run(session));
    expect_numbers(output_data(session, 0), 12, 9, 6, 3);

    expect_ok(rn_session_reset(session));
    set_vector(session, 1, start); /* read by the first run only */
    expect_ok(rn_session_run(session));
    expect_ok(rn_session_run(session));
    expect_numbers(output_data(session, 0), 108, 106, 104, 102);
    rn_session_free(session);
}

static void the_state_option_feeds_an_output_back(void **state)
{
    (void)state;
    on_each_device(state_on);
}

static void wrong_inputs_are_named(void **state)
{
    (void)state;
    rn_session *session;
    expect_ok(open_session(load_residual_conv, "cpu", NULL, &session));
    float numbers[16] = {0};
    rn_tensor tensor = host_tensor(RN_F32, 4, (int64_t[]){1, 2, 2, 2}, numbers);
    expect_failure(rn_session_run(session), RN_ERR_ARGUMENT, "input 'x' is missing");
    expect_failure(rn_session_set_input(session, 0, &tensor), RN_ERR_ARGUMENT,
                   "input 'x': the shape is [1,2,2,2], but the model takes [1,8,-1,-1]");
    tensor.type = RN_I32;
    expect_failure(rn_session_set_input(session, 0, &tensor), RN_ERR_ARGUMENT,
                   "the type is int32, but the model takes float32");
    expect_failure(rn_session_set_input(session, 1, &tensor), RN_ERR_ARGUMENT, "no input number 1");
    tensor.struct_size = 0;
    expect_failure(rn_session_set_input(session, 0, &tensor), RN_ERR_ARGUMENT, "struct_size");
    expect_failure(rn_session_output(session, 0, &tensor), RN_ERR_ARGUMENT, "before a run");
    rn_session_free(session);

    rn_model *model;
    size_t index;
    expect_ok(load_accumulator(NULL, &model));
    expect_failure(rn_model_find_input(model, "y", &index), RN_ERR_ARGUMENT,
                   "no input 'y'; it has 'x', 'total'");
    rn_model_free(model);
}

static void wrong_calls_are_named(void **state)
{
    (void)state;
    rn_session *session;
    expect_failure(open_session(load_accumulator, "gpu", NULL, &session), RN_ERR_ARGUMENT,
                   "unknown device 'gpu'");
    expect_failure(open_session(load_accumulator, "opencl:99", NULL, &session), RN_ERR_DEVICE,
                   "opencl:99");
    expect_failure(open_session(load_accumulator, "cpu", SETTINGS("thread", "1"), &session),
                   RN_ERR_ARGUMENT, "unknown option 'thread'; the options are threads,");
    expect_failure(open_session(load_accumulator, "cpu", SETTINGS("shapes", "x:2,"), &session),
                   RN_ERR_ARGUMENT, "NAME:DIM");
    expect_failure(open_session(load_accumulator, "cpu", SETTINGS("outputs", "z"), &session),
                   RN_ERR_ARGUMENT, "no tensor 'z'");
    expect_failure(open_session(load_accumulator, "cpu", SETTINGS("state", "sum=z"), &session),
                   RN_ERR_ARGUMENT, "no input 'z'");

    expect_ok(open_session(load_accumulator, "auto", NULL, &session));
    float x[LENGTH] = {0};
    rn_tensor small = host_tensor(RN_F32, 1, (int64_t[]){3}, x);
    set_vector(session, 0, x);
    set_vector(session, 1, x);
    expect_ok(rn_session_submit(session));
    expect_failure(rn_session_set_input(session, 0, NULL), RN_ERR_ARGUMENT, "call rn_session_wait");
    expect_ok(rn_session_wait(session));
    assert_string_equal(rn_device_describe(rn_session_device(session))->name, "cpu");
    expect_ok(rn_session_bind_output(session, 0, &small));
    expect_failure(rn_session_run(session), RN_ERR_ARGUMENT,
                   "'sum' is float32[4], but its bound memory is float32[3]");
    rn_session_free(session);
}

static void a_model_can_be_cut_at_inner_tensors(void **state)
{
    (void)state;
    rn_session *session;
    expect_ok(open_session(load_residual_conv, "cpu",
                           SETTINGS("inputs", "filtered", "outputs", "active"), &session));
    set_vector(session, 0, (float[]){-1, 2, -3, 4});
    expect_ok(rn_session_run(session));
    expect_numbers(output_data(session, 0), 0, 2, 0, 4);
    expect_failure(rn_session_set_input(session, 1, NULL), RN_ERR_ARGUMENT, "the model has 1");
    rn_session_free(session);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_input_may_share_memory_with_an_output),
        cmocka_unit_test(inputs_may_be_strided_or_misaligned),
        cmocka_unit_test(tensors_may_stay_on_the_device),
        cmocka_unit_test(the_state_option_feeds_an_output_back),
        cmocka_unit_test(wrong_inputs_are_named),
        cmocka_unit_test(wrong_calls_are_named),
        cmocka_unit_test(a_model_can_be_cut_at_inner_tensors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
