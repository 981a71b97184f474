/* test_pass_fusion.c: fused maps and epilogues, and the types that tensors are stored in. */
#include <float.h>

#include "passes/trial.h"

#define HALF_TOLERANCE 1e-2

static rn_value *dense(rn_builder *b, rn_value *x, int64_t width)
{
    return rn_matmul(b, x, WEIGHTS(rn_dim(x, -1), width), NULL, NULL);
}

static void diamonds_are_one_map(rn_builder *b)
{
    expect(b, rn_softplus(b, rn_gelu(b, INPUT(3, 4), true)), "map");
    assert_int_equal(step_at(b, 0)->in_count, 1);
}

static void shared_values_are_computed_once(rn_builder *b)
{
    rn_value *x = rn_unary(b, RN_EXPR_TANH, INPUT(3, 4));
    add_output(b, rn_softmax(b, x, 1, false));
    expect(b, relu(b, x), "map softmax map");
}

static void costly_work_is_not_repeated_under_a_broadcast(rn_builder *b)
{
    rn_value *x = INPUT(3, 4);
    expect(b, rn_mul(b, x, rn_unary(b, RN_EXPR_EXP, INPUT(4))), "map map");
}

static void a_product_of_scales_is_no_step(rn_builder *b)
{
    rn_value *scale = rn_mul(b, INPUT(1, 1), WEIGHTS(1));
    expect(b, rn_mul(b, dense(b, INPUT(3, 4), 5), rn_reshape(b, scale, RN_SCALAR_SHAPE)),
           "matmul+");
}

static void long_chains_are_split(rn_builder *b)
{
    rn_value *x = INPUT(3, 4);
    for (int i = 0; i < RN_EXPR_MAX_TERMS + 10; i++)
        x = rn_unary(b, RN_EXPR_SIN, x);
    expect(b, x, "map map");
}

static void wide_sums_are_split(rn_builder *b)
{
    rn_value *x = dense(b, INPUT(3, 4), 4);
    for (int i = 0; i < RN_MAX_FUSED_INPUTS + 3; i++)
        x = rn_add(b, x, INPUT(3, 4));
    expect(b, x, "matmul+ map");
    assert_true(step_at(b, 0)->in_count <= RN_MAX_FUSED_INPUTS);
    assert_true(step_at(b, 1)->in_count <= RN_MAX_FUSED_INPUTS);
}

static void relu6_is_max_then_min(rn_builder *b)
{
    expect(b, rn_clamp(b, dense(b, INPUT(3, 4), 5), 0, 6), "matmul+");
    const rn_expr *expr = &step_at(b, 0)->expr;
    const rn_term *min = &expr->terms[expr->count - 1], *max = &expr->terms[min->args[0]];
    assert_true(min->op == RN_EXPR_MIN && expr->terms[min->args[1]].real == 6);
    assert_true(max->op == RN_EXPR_MAX && expr->terms[max->args[1]].op == RN_EXPR_CONSTANT);
    assert_int_equal(expr->terms[max->args[0]].op, RN_EXPR_RESULT);
}

static void each_product_keeps_its_own_activation(rn_builder *b)
{
    rn_value *x = INPUT(3, 4), *gate = dense(b, x, 5);
    gate = rn_mul(b, gate, rn_unary(b, RN_EXPR_SIGMOID, gate));
    expect(b, rn_mul(b, gate, dense(b, x, 5)), "matmul+ matmul+");
}

static void residual_goes_to_the_later_product(rn_builder *b)
{
    rn_value *x = dense(b, INPUT(3, 4), 4);
    expect(b, rn_add(b, x, dense(b, x, 4)), "matmul matmul+");
}

static void epilogues_reach_across_reshapes(rn_builder *b)
{
    rn_value *x = RESHAPE(rn_softmax(b, INPUT(6, 5), 1, false), 2, 3, 5);
    x = rn_gelu(b, rn_prelu(b, x, WEIGHTS(5)), false);
    expect(b, rn_add(b, x, INPUT(2, 3, 5)), "softmax+");
}

static void an_operand_can_stop_at_a_reshape(rn_builder *b)
{
    rn_value *x = RESHAPE(rn_softmax(b, INPUT(6, 5), 1, false), 2, 3, 5);
    expect(b, rn_add(b, x, INPUT(3, 1)), "softmax map");
}

static void a_folded_constant_keeps_its_rank(rn_builder *b)
{
    expect(b, rn_add(b, INPUT(4), WEIGHTS(1, 1, 1)), "map");
}

static void extents_stay_operands_when_shapes_vary(rn_builder *b)
{
    b->graph->varies = true;
    rn_value *x = INPUT(1);
    x = rn_mul(b, x, rn_shape_of(b, x, RN_F32)); /* by 1, in this plan */
    expect(b, rn_with_scalar(b, RN_EXPR_ADD, x, 2), "map");
    assert_int_equal(step_at(b, 0)->in_count, 2);
}

static void narrow_integers_wrap_inside_a_map(rn_builder *b)
{
    rn_value *x = rn_cast(b, rn_input(b, RN_U8, RN_SHAPE(16)), RN_U4);
    expect(b, rn_cast(b, rn_mul(b, x, x), RN_I32), "map");
}

/* ---- Storage ---- */

static void wide_storage_keeps_the_interface(rn_builder *b)
{
    rn_value *x = rn_softmax(b, rn_input(b, RN_F16, RN_SHAPE(3, 4)), 0, false);
    add_output(b, RESHAPE(rn_softmax(b, RESHAPE(x, 4, 3), 1, false), 12));
    optimize_and_compare(b, RN_STORE_WIDE, HALF_TOLERANCE);
    assert_int_equal(step_at(b, 0)->out[0]->type, RN_F32);
    assert_int_equal(step_at(b, 1)->out[0]->type, RN_F16);
}

static void casts_round_in_wide_storage(rn_builder *b)
{
    rn_value *x = TRANSPOSE(rn_cast(b, INPUT(3, 4), RN_F16), 1, 0);
    add_output(b, rn_cast(b, join(b, x, x, 1), RN_F32));
    optimize_and_compare(b, RN_STORE_WIDE, 0);
}

static void reinterpreted_bits_keep_their_width(rn_builder *b)
{
    rn_value *x = rn_cast(b, INPUT(3, 4), RN_F16);
    add_output(b, rn_unary(b, RN_EXPR_NOT, rn_reinterpret(b, x, RN_I16, x->shape)));
    optimize_and_compare(b, RN_STORE_WIDE, 0);
}

static void halves_lie_between_layers(rn_builder *b)
{
    rn_value *x = relu(b, conv(b, INPUT(1, 3, 4, 4), 4, 3));
    x = conv(b, upsample(b, x), 4, 1);
    add_output(b, rn_reduce(b, x, RN_REDUCE_MAX, rn_axis(1)));
    optimize_and_compare(b, RN_STORE_HALF, HALF_TOLERANCE);
    assert_steps(b, "copy conv+ resize conv reduce");
    for (int i = 0; i < 5; i++)
        assert_int_equal(step_at(b, i)->out[0]->type, i < 3 ? RN_F16 : RN_F32);
}

static void masks_keep_their_range(rn_builder *b)
{
    rn_value *x = dense(b, INPUT(4, 4), 4);
    rn_value *mask =
        rn_with_scalar(b, RN_EXPR_MUL, rn_unary(b, RN_EXPR_SIGMOID, INPUT(4, 1)), -FLT_MAX / 2);
    rn_value *scores = rn_add(b, rn_matmul(b, x, x, NULL, NULL), mask);
    add_output(b, rn_matmul(b, rn_softmax(b, scores, 1, false), x, NULL, NULL));
    optimize_and_compare(b, RN_STORE_HALF, HALF_TOLERANCE);
    assert_steps(b, "matmul map matmul+ softmax matmul");
    assert_int_equal(step_at(b, 3)->out[0]->type, RN_F16);
}

static void positions_keep_their_precision(rn_builder *b)
{
    rn_value *x = rn_with_scalar(b, RN_EXPR_MUL, dense(b, INPUT(4, 4), 4), 5000);
    x = join(b, x, INPUT(4, 4), 1);
    add_output(b, dense(b, rn_sub(b, x, rn_unary(b, RN_EXPR_FLOOR, x)), 3));
    optimize_and_compare(b, RN_STORE_HALF, HALF_TOLERANCE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(diamonds_are_one_map),
        TRIAL(shared_values_are_computed_once),
        TRIAL(costly_work_is_not_repeated_under_a_broadcast),
        TRIAL(a_product_of_scales_is_no_step),
        TRIAL(long_chains_are_split),
        TRIAL(wide_sums_are_split),
        TRIAL(relu6_is_max_then_min),
        TRIAL(each_product_keeps_its_own_activation),
        TRIAL(residual_goes_to_the_later_product),
        TRIAL(epilogues_reach_across_reshapes),
        TRIAL(an_operand_can_stop_at_a_reshape),
        TRIAL(a_folded_constant_keeps_its_rank),
        TRIAL(extents_stay_operands_when_shapes_vary),
        TRIAL(narrow_integers_wrap_inside_a_map),
        TRIAL(wide_storage_keeps_the_interface),
        TRIAL(casts_round_in_wide_storage),
        TRIAL(reinterpreted_bits_keep_their_width),
        TRIAL(halves_lie_between_layers),
        TRIAL(masks_keep_their_range),
        TRIAL(positions_keep_their_precision),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
