/* test_onnx_damage.c: a damaged ONNX file ends in a message or a result, never in a bad access. */
#include <stdbool.h>
#include <string.h>

#include "api/onnx_writer.h"
#include "api/sessions.h"

static rn_status run(rn_model *model)
{
    float x[32] = {1, -2, 3};
    const int64_t shape[] = {1, 2, 4, 4};
    rn_tensor input = host_tensor(RN_F32, 4, shape, x);
    rn_device *device = NULL;
    rn_session *session = NULL;
    expect_ok(rn_device_open("reference", NULL, &device));
    rn_status status = rn_session_new(model, device, NULL, &session);
    if (status == RN_OK)
        status = rn_session_set_input(session, 0, &input);
    if (status == RN_OK)
        status = rn_session_run(session);
    rn_session_free(session);
    rn_device_free(device);
    return status;
}

static void every_truncation_says_so(void **state)
{
    (void)state;
    enum { RECOGNISABLE = 2 };
    uint8_t file[LARGEST_MODEL];
    size_t size = write_assorted_model(file);
    rn_model *model = NULL;
    for (size_t length = RECOGNISABLE; length < size; length++)
        expect_failure(rn_model_load_memory(file, length, NULL, &model), RN_ERR_MODEL, "truncated");
    expect_ok(rn_model_load_memory(file, size, NULL, &model));
    expect_ok(run(model));
    rn_model_free(model);
}

static void every_flipped_bit_is_survived(void **state)
{
    (void)state;
    uint8_t file[LARGEST_MODEL];
    size_t size = write_assorted_model(file), refused = 0, ran = 0;
    for (size_t bit = 0; bit < 8 * size; bit++) {
        rn_model *model = NULL;
        file[bit / 8] ^= 1u << bit % 8;
        bool loads = rn_model_load_memory(file, size, NULL, &model) == RN_OK;
        file[bit / 8] ^= 1u << bit % 8;
        if (loads && run(model) == RN_OK) {
            ran++;
        } else {
            assert_true(strlen(rn_last_error()) > 0);
            refused++;
        }
        rn_model_free(model);
    }
    assert_true(refused > ran && ran > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_truncation_says_so),
        cmocka_unit_test(every_flipped_bit_is_survived),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
