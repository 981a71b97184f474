/* The cache of plans and the cache of weights, as shapes and sessions come and go. */
#include "api/device.h"
#include "api/onnx_writer.h"
#include "api/sessions.h"

enum { WIDEST = 200 };

static const rn_plan_info *run_width(rn_session *session, int64_t width)
{
    static float image[CONV_CHANNELS * 2 * WIDEST] = {1, 2, 3};
    rn_tensor x = host_tensor(RN_F32, 4, (int64_t[]){1, CONV_CHANNELS, 2, width}, image);
    const rn_plan_info *plan;
    expect_ok(rn_session_set_input(session, 0, &x));
    expect_ok(rn_session_run(session));
    expect_ok(rn_session_plan(session, &plan));
    return plan;
}

static void plans_are_reused_but_not_kept_for_ever(void **state)
{
    (void)state;
    rn_session *session;
    expect_ok(open_session(load_residual_conv, "cpu", NULL, &session));
    for (int width = 1; width <= WIDEST; width++) {
        run_width(session, width);
        assert_int_equal(run_width(session, 1)->plans_built, width); /* recent use keeps it */
    }
    assert_int_equal(run_width(session, WIDEST - 10)->plans_built, WIDEST);
    assert_int_equal(run_width(session, 2)->plans_built, WIDEST + 1);
    rn_session_free(session);
}

static void weights_shared_on(const char *name)
{
    rn_device *device;
    rn_model *model;
    rn_session *first, *second;
    expect_ok(rn_device_open(name, NULL, &device));
    expect_ok(load_residual_conv(NULL, &model));
    expect_ok(rn_session_new(model, device, NULL, &first));
    expect_ok(rn_session_new(model, device, NULL, &second));

    size_t bytes = run_width(first, 40)->bytes_packed;
    assert_true(bytes > 0);
    assert_int_equal(run_width(first, WIDEST)->bytes_packed, bytes);
    assert_int_equal(run_width(second, 3)->bytes_packed, 0);
    rn_session_free(first);
    assert_int_equal(run_width(second, 4)->bytes_packed, 0);

    rn_session_free(second); /* the weights go with their last user */
    expect_ok(rn_session_new(model, device, NULL, &first));
    assert_int_equal(run_width(first, 40)->bytes_packed, bytes);
    rn_session_free(first);
    rn_model_free(model);
    rn_device_free(device);
}

static void shapes_and_sessions_share_one_copy_of_the_weights(void **state)
{
    (void)state;
    on_each_device(weights_shared_on);
}

static void self_check_on(const char *name)
{
    rn_device *device;
    expect_ok(rn_device_open(name, NULL, &device));
    expect_ok(rn_device_self_check(device));
    rn_device_free(device);
}

static void every_device_passes_its_self_check(void **state)
{
    (void)state;
    on_each_device(self_check_on);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plans_are_reused_but_not_kept_for_ever),
        cmocka_unit_test(shapes_and_sessions_share_one_copy_of_the_weights),
        cmocka_unit_test(every_device_passes_its_self_check),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
