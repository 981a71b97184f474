/* test_pass_quantization.c: work between a dequantize and a quantize becomes integer work. */
#include "passes/trial.h"

#define X_SCALE 0.02
#define Y_SCALE 0.05

/* The float formula and the integer one may round a near tie differently. */
#define ONE_STEP 1

static rn_value *dequantize(rn_builder *b, rn_value *x, double scale, int zero)
{
    return rn_dequantize(b, x, rn_scalar(b, RN_F32, scale), rn_scalar_int(b, x->type, zero));
}

static rn_value *quantize(rn_builder *b, rn_value *x, double scale, int zero)
{
    return rn_quantize(b, x, rn_scalar(b, RN_F32, scale), rn_scalar_int(b, RN_U8, zero));
}

static rn_value *quantized_input(rn_builder *b, rn_shape shape)
{
    return dequantize(b, rn_input(b, RN_U8, shape), X_SCALE, 120);
}

/* With scales by channel. The bias has those of the sum, times `bias_factor`. */
static rn_value *quantized_conv(rn_builder *b, rn_value *x, double bias_factor)
{
    rn_value *scales = random_floats(b, RN_SHAPE(4), 0.002, 0.004);
    rn_value *weights = random_bytes(b, RN_I8, RN_SHAPE(4, rn_dim(x, 1), 3, 3));
    weights = rn_dequantize(b, weights, rn_along_axis(b, scales, 0, 4), rn_scalar_int(b, RN_I8, 0));
    rn_value *bias = rn_constant(b, RN_I32, RN_SHAPE(4), (int32_t[]){9000, -7000, 0, 20000});
    bias = rn_dequantize(b, bias, rn_with_scalar(b, RN_EXPR_MUL, scales, X_SCALE * bias_factor),
                         rn_scalar_int(b, RN_I32, 0));
    return conv_with(b, x, weights, bias);
}

static void expect_within_a_step(rn_builder *b, rn_value *output, const char *steps)
{
    add_output(b, output);
    optimize_and_compare(b, RN_STORE_AS_DECLARED, ONE_STEP);
    assert_steps(b, steps);
}

/* The form that back ends match. */
static void assert_requantizes(const rn_node *node, double low, double high)
{
    static const rn_expr_op last_first[] = {RN_EXPR_CAST, RN_EXPR_MIN,   RN_EXPR_MAX,
                                            RN_EXPR_ADD,  RN_EXPR_ROUND, RN_EXPR_MUL,
                                            RN_EXPR_CAST, RN_EXPR_RESULT};
    const rn_term *terms = node->expr.terms, *term = &terms[node->expr.count - 1];
    for (size_t i = 0; i < RN_COUNT_OF(last_first); term = &terms[term->args[0]], i++) {
        assert_int_equal(term->op, last_first[i]);
        if (term->op == RN_EXPR_MIN || term->op == RN_EXPR_MAX)
            assert_true(terms[term->args[1]].real == (term->op == RN_EXPR_MIN ? high : low));
        if (term->op == RN_EXPR_RESULT)
            assert_int_equal(term->type, RN_I32);
    }
}

static void conv_with_a_clamp(rn_builder *b)
{
    rn_value *y = quantized_conv(b, quantized_input(b, RN_SHAPE(1, 3, 5, 5)), 1);
    expect_within_a_step(b, quantize(b, rn_clamp(b, y, 0, 2), Y_SCALE, 10), "copy conv+ copy");
    assert_requantizes(step_at(b, 1), 10, 50);
}

static void conv_on_one_pixel(rn_builder *b)
{
    rn_value *y = quantized_conv(b, quantized_input(b, RN_SHAPE(2, 3, 1, 1)), 1);
    expect_within_a_step(b, quantize(b, relu(b, y), Y_SCALE, 10), "conv+");
    assert_requantizes(step_at(b, 0), 10, 255);
}

static void bias_of_another_scale_is_added_as_a_float(rn_builder *b)
{
    rn_value *y = quantized_conv(b, quantized_input(b, RN_SHAPE(1, 3, 5, 5)), 2);
    expect_within_a_step(b, quantize(b, y, Y_SCALE, 128), "copy conv+ copy");
    assert_null(step_at(b, 1)->in[2]);
}

static void padding_is_the_zero_point(rn_builder *b)
{
    rn_pad_attrs attrs = {RN_PAD_CONSTANT, .before = {0, 0, 1, 2}};
    rn_value *x = rn_pad(b, quantized_input(b, RN_SHAPE(1, 3, 5, 5)), &attrs, NULL);
    expect_within_a_step(b, quantize(b, quantized_conv(b, x, 1), Y_SCALE, 0), "copy conv+ copy");
    assert_requantizes(step_at(b, 1), 0, 255);
}

static void requantisation_ends_an_epilogue(rn_builder *b)
{
    rn_value *weights = dequantize(b, random_bytes(b, RN_U8, RN_SHAPE(6, 5)), 0.004, 131);
    rn_value *y = rn_matmul(b, quantized_input(b, RN_SHAPE(3, 6)), weights, NULL, NULL);
    y = dequantize(b, quantize(b, y, Y_SCALE, 128), Y_SCALE, 128);
    y = rn_add(b, y, quantized_input(b, RN_SHAPE(3, 5)));
    expect_within_a_step(b, quantize(b, y, 2 * Y_SCALE, 128), "matmul+ map");
    assert_requantizes(step_at(b, 0), 0, 255);
}

static void a_float_result_is_summed_in_integers(rn_builder *b)
{
    rn_value *weights = dequantize(b, random_bytes(b, RN_I8, RN_SHAPE(5, 6)), 0.004, 0);
    rn_value *x = quantized_input(b, RN_SHAPE(3, 6));
    expect(b, rn_matmul(b, x, TRANSPOSE(weights, 1, 0), WEIGHTS(5), NULL), "matmul+");
    assert_int_equal(step_at(b, 0)->in[0]->type, RN_U8);
}

static void scales_along_the_sum_stay_in_floats(rn_builder *b)
{
    rn_value *weights = rn_dequantize(b, random_bytes(b, RN_I8, RN_SHAPE(6, 6)), POSITIVE(6, 1),
                                      rn_scalar_int(b, RN_I8, 0));
    expect(b, rn_matmul(b, quantized_input(b, RN_SHAPE(3, 6)), weights, NULL, NULL), "map matmul");
}

static void zero_points_by_channel_stay_in_floats(rn_builder *b)
{
    rn_value *weights = rn_dequantize(b, random_bytes(b, RN_I8, RN_SHAPE(6, 5)), POSITIVE(5),
                                      random_bytes(b, RN_I8, RN_SHAPE(5)));
    expect(b, rn_matmul(b, quantized_input(b, RN_SHAPE(3, 6)), weights, NULL, NULL), "map matmul");
}

static void pairs_around_selections_cancel(rn_builder *b)
{
    rn_value *x = pool(b, quantized_input(b, RN_SHAPE(1, 3, 5, 5)), RN_POOL_MAX, 2);
    x = upsample(b, join(b, x, quantized_input(b, RN_SHAPE(1, 2, 4, 4)), 1));
    expect(b, quantize(b, RESHAPE(x, 5, 64), X_SCALE, 120), "copy pool copy concat resize");
}

static void unequal_pairs_are_a_map(rn_builder *b)
{
    expect(b, quantize(b, quantized_input(b, RN_SHAPE(4, 64)), X_SCALE, 121), "map");
}

static void parts_are_quantized_before_they_join(rn_builder *b)
{
    rn_value *x = quantized_input(b, RN_SHAPE(3, 4));
    x = join(b, x, dequantize(b, rn_input(b, RN_U8, RN_SHAPE(3, 2)), Y_SCALE, 7), 1);
    expect(b, quantize(b, x, X_SCALE, 120), "map concat");
    assert_int_equal(step_at(b, 1)->out[0]->type, RN_U8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(conv_with_a_clamp),
        TRIAL(conv_on_one_pixel),
        TRIAL(bias_of_another_scale_is_added_as_a_float),
        TRIAL(padding_is_the_zero_point),
        TRIAL(requantisation_ends_an_epilogue),
        TRIAL(a_float_result_is_summed_in_integers),
        TRIAL(scales_along_the_sum_stay_in_floats),
        TRIAL(zero_points_by_channel_stay_in_floats),
        TRIAL(pairs_around_selections_cancel),
        TRIAL(unequal_pairs_are_a_map),
        TRIAL(parts_are_quantized_before_they_join),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
