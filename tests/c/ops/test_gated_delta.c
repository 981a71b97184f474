/* test_gated_delta.c: what gated_delta.h and causal_conv.h promise beyond ONNX's operators. */
#include <math.h>

#include "ops/causal_conv.h"
#include "ops/copy.h"
#include "ops/gated_delta.h"
#include "ops/literal.h"

static void one_token(rn_builder *b)
{
    rn_value *in[] = {TENSOR(RN_F16, RN_SHAPE(1, 1, 1, 2), 0, 5),
                      TENSOR(RN_F16, RN_SHAPE(1, 1, 1, 2), 3, 4),
                      TENSOR(RN_F16, RN_SHAPE(1, 1, 2, 1), 7, 1),
                      TENSOR(RN_F32, RN_SHAPE(1, 2, 2, 1), 2, 6, 0, 0),
                      TENSOR(RN_F32, RN_SHAPE(1, 1, 2), log(0.5), 0),
                      TENSOR(RN_F16, RN_SHAPE(1, 1, 2), 0, 0)};
    rn_node *node = rn_gated_delta(b, in, &(rn_gated_delta_attrs){10, {true}, {true}, true});
    expect_about(node->out[RN_DELTA_LAST_STATE], 2.2, 4.6, 0.3, 0.4);
    expect_about(node->out[RN_DELTA_OUTPUT], 46, 4);
    assert_int_equal(node->out[RN_DELTA_OUTPUT]->type, RN_F16);

    in[RN_DELTA_KEY] = rn_fill(b, RN_F16, RN_SHAPE(1, 1, 3, 2), 1);
    expect_raise(rn_gated_delta(b, in, &(rn_gated_delta_attrs){1}), RN_ERR_MODEL,
                 "1 query, 3 key and 2 value heads");
}

static void a_token_of_zeros_keeps_the_state(rn_builder *b)
{
    for (int rule = 0; rule < 4; rule++) {
        rn_value *zeros = rn_fill(b, RN_F32, RN_SHAPE(1, 1, 1, 2), 0);
        rn_value *gate = rn_fill(b, RN_F32, RN_SHAPE(1, 1, 1), 0);
        rn_value *state = TENSOR(RN_F32, RN_SHAPE(1, 1, 2, 2), 1, 2, 3, 4);
        rn_value *in[] = {
            zeros, zeros, zeros, state, rule & 1 ? gate : NULL, rule & 2 ? gate : NULL};
        rn_node *node = rn_gated_delta(b, in, &(rn_gated_delta_attrs){1, {true}, {true}, true});
        expect_elements(node->out[RN_DELTA_LAST_STATE], 1, 2, 3, 4);
        expect_elements(node->out[RN_DELTA_OUTPUT], 0, 0);
    }
}

static void a_conv_may_keep_more_than_it_reads(rn_builder *b)
{
    rn_value *present, *in[RN_CAUSAL_INPUT_COUNT] = {TENSOR(RN_F32, RN_SHAPE(1, 2, 1), 4, 5),
                                                     TENSOR(RN_F32, RN_SHAPE(1, 2), 10, 1),
                                                     TENSOR(RN_F32, RN_SHAPE(1, 3, 1), 1, 2, 3)};
    expect_elements(rn_causal_conv(b, in, &(rn_causal_conv_attrs){2}, &present), 24, 35);
    expect_elements(present, 3, 4, 5);
    expect_raise(rn_causal_conv(b, in, &(rn_causal_conv_attrs){4}, &present), RN_ERR_MODEL,
                 "holds 3 tokens, not 4");
}

static void a_narrow_past_does_not_round_the_input(rn_builder *b)
{
    rn_value *present, *in[RN_CAUSAL_INPUT_COUNT] = {TENSOR(RN_F32, RN_SHAPE(1, 1, 1), 2049),
                                                     TENSOR(RN_F32, RN_SHAPE(1, 2), 2, 1),
                                                     TENSOR(RN_F16, RN_SHAPE(1, 1, 1), 1)};
    expect_elements(rn_causal_conv(b, in, &(rn_causal_conv_attrs){1}, &present), 2051);
    expect_elements(present, 2048);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        literal_test(one_token),
        literal_test(a_token_of_zeros_keeps_the_state),
        literal_test(a_conv_may_keep_more_than_it_reads),
        literal_test(a_narrow_past_does_not_round_the_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
