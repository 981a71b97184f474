/* test_pass_rules.c: simplification, recognition, and what products absorb. */
#include <math.h>

#include "graph/edit.h"
#include "graph/fold.h"
#include "ops/table.h"
#include "passes/trial.h"

#define INDICES(...)                                                          \
    rn_constant(b, RN_I64, RN_SHAPE(RN_COUNT_OF(((int64_t[]){__VA_ARGS__}))), \
                (int64_t[]){__VA_ARGS__})

/* ---- Movement ---- */

static void copies_merge(rn_builder *b)
{
    rn_value *x = rn_flip(b, TRANSPOSE(INPUT(4, 5, 6), 2, 0, 1), rn_axis(0));
    expect(b, TRANSPOSE(rn_slice(b, x, 2, 1, 3), 1, 0, 2), "copy");
}

static void inverse_transposes_vanish(rn_builder *b)
{
    expect(b, TRANSPOSE(TRANSPOSE(INPUT(4, 5, 6), 2, 0, 1), 1, 2, 0), "");
    assert_ptr_equal(b->graph->outputs[0], b->graph->inputs[0]);
}

static void moving_unit_axes_is_a_reshape(rn_builder *b)
{
    expect(b, TRANSPOSE(INPUT(2, 8, 1, 1), 0, 2, 3, 1), "");
    assert_ptr_equal(b->graph->nodes[0]->op, &rn_op_reshape);
}

static void views_of_a_shared_transpose_stay_views(rn_builder *b)
{
    rn_value *x = TRANSPOSE(INPUT(5, 3, 4), 1, 0, 2);
    add_output(b, rn_slice(b, x, 0, 0, 1));
    add_output(b, rn_slice(b, x, 0, 1, 1));
    expect(b, rn_slice(b, x, 0, 2, 1), "copy");
}

static void slice_of_concat_reads_the_part(rn_builder *b)
{
    rn_value *x = INPUT(3, 4), *y = INPUT(3, 5);
    expect(b, rn_slice(b, join(b, x, y, 1), 1, 4, 5), "");
}

static void slice_across_parts_keeps_the_concat(rn_builder *b)
{
    rn_value *x = INPUT(3, 4), *y = INPUT(3, 5);
    expect(b, rn_flip(b, rn_slice(b, join(b, x, y, 1), 1, 3, 3), rn_axis(1)), "concat copy");
}

static void slice_of_a_narrower_part_keeps_the_concat(rn_builder *b)
{
    rn_value *x = INPUT(3, 4), *y = rn_cast(b, INPUT(3, 5), RN_F16);
    expect(b, rn_slice(b, join(b, x, y, 1), 1, 4, 5), "map concat copy");
}

static void nested_concats_flatten(rn_builder *b)
{
    rn_value *x = INPUT(3, 4), *y = INPUT(3, 5);
    expect(b, join(b, join(b, x, y, 1), join(b, y, x, 1), 1), "concat");
}

static void gather_of_a_progression_is_a_copy(rn_builder *b)
{
    rn_value *x = INPUT(3, 7, 2);
    add_output(b, rn_gather(b, x, rn_scalar_int(b, RN_I32, -2), 1, 0));
    add_output(b, rn_gather(b, x, INDICES(-1, 4, 2), 1, 0));
    expect(b, rn_gather(b, x, INDICES(0, 1, 3), 1, 0), "gather copy copy");
}

static void gather_out_of_range_is_left_to_fail(rn_builder *b)
{
    add_output(b, rn_gather(b, INPUT(3, 2), INDICES(2, 3), 0, 0));
    rn_graph_tidy(b);
    rn_check(b, rn_optimize(b->graph, &(rn_pass_options){0}));
    assert_steps(b, "gather");
}

static void scatter_of_a_block_is_a_concat(rn_builder *b)
{
    rn_value *x = INPUT(6, 3), *updates = INPUT(2, 3);
    add_output(b, rn_scatter(b, x, INDICES(3, 2), updates, RN_SCATTER_REPLACE));
    add_output(b, rn_scatter(b, x, INDICES(2, 3), updates, RN_SCATTER_ADD));
    expect(b, rn_scatter(b, x, INDICES(2, 3), updates, RN_SCATTER_REPLACE),
           "scatter scatter concat");
}

static void whole_pool_is_a_reduce(rn_builder *b)
{
    rn_pool_attrs attrs = {RN_POOL_MEAN, square_window(4, false)};
    expect(b, rn_pooling(b, INPUT(2, 4, 4, 3), &attrs), "reduce");
}

static void equal_nodes_merge(rn_builder *b)
{
    rn_value *x = INPUT(3, 4);
    add_output(b, rn_softmax(b, rn_with_scalar(b, RN_EXPR_MUL, x, 3), 1, false));
    add_output(b, rn_softmax(b, rn_with_scalar(b, RN_EXPR_MUL, x, 3), 1, false));
    add_output(b, rn_softmax(b, rn_with_scalar(b, RN_EXPR_MUL, x, 3), 0, false));
    expect(b, rn_with_scalar(b, RN_EXPR_MUL, x, 5), "map softmax softmax map");
}

static void empty_tensors_pass(rn_builder *b)
{
    rn_value *x = relu(b, RESHAPE(TRANSPOSE(INPUT(3, 0, 4), 2, 1, 0), 12, 0));
    add_output(b, rn_reduce(b, x, RN_REDUCE_SUM, rn_axis(1)));
    add_output(b, rn_pad(b, TRANSPOSE(x, 1, 0), &(rn_pad_attrs){.before = {2}}, NULL));
    add_output(b, rn_add(b, rn_matmul(b, x, TRANSPOSE(x, 1, 0), NULL, NULL), WEIGHTS(12)));
    optimize_and_compare(b, RN_STORE_HALF, 0);
}

/* ---- Arithmetic ---- */

static void maps_absorb_broadcasts(rn_builder *b)
{
    rn_value *x = INPUT(3, 4, 5);
    expect(b, rn_add(b, x, rn_broadcast(b, INPUT(4, 1), x->shape)), "map");
    assert_int_equal(rn_count(step_at(b, 0)->in[1]), 4);
}

static void neutral_operands_go(rn_builder *b)
{
    rn_value *x = rn_with_scalar(b, RN_EXPR_MUL, INPUT(3, 4), 1);
    expect(b, rn_with_scalar(b, RN_EXPR_SUB, rn_add(b, rn_scalar_like(b, x, 0), x), 0), "");
}

static void zero_minus_x_is_not_x(rn_builder *b)
{
    rn_value *x = INPUT(3, 4);
    expect(b, rn_div(b, rn_scalar_like(b, x, 1), rn_sub(b, rn_scalar_like(b, x, 0), x)), "map");
}

static void small_powers_need_no_pow(rn_builder *b)
{
    static const double exponents[] = {2, 0.5, 3, -0.5, -1, 1};
    rn_value *x = INPUT(3, 4);
    for (size_t i = 0; i < RN_COUNT_OF(exponents); i++)
        x = rn_with_scalar(b, RN_EXPR_POW, x, exponents[i]);
    expect(b, x, "map");
    for (int t = 0; t < step_at(b, 0)->expr.count; t++)
        assert_int_not_equal(step_at(b, 0)->expr.terms[t].op, RN_EXPR_POW);
}

/* ---- Recognition ---- */

static rn_value *mean(rn_builder *b, rn_value *x, int axis)
{
    return rn_reduce(b, x, RN_REDUCE_MEAN, rn_axis(axis));
}

static rn_value *root_mean_square(rn_builder *b, rn_value *x, int axis)
{
    rn_value *squares = rn_with_scalar(b, RN_EXPR_POW, x, 2);
    return rn_unary(b, RN_EXPR_SQRT, rn_with_scalar(b, RN_EXPR_ADD, mean(b, squares, axis), 0.1));
}

static void layer_norm_is_recognised(rn_builder *b)
{
    rn_value *x = INPUT(2, 3, 8), *d = rn_sub(b, x, mean(b, x, 2));
    rn_value *y = rn_mul(b, rn_div(b, d, root_mean_square(b, d, 2)), WEIGHTS(8));
    expect(b, rn_add(b, y, WEIGHTS(8)), "norm+");
}

static void centring_on_another_axis_stays_apart(rn_builder *b)
{
    rn_value *x = INPUT(2, 3, 8), *d = rn_sub(b, x, mean(b, x, 1));
    expect(b, rn_div(b, d, root_mean_square(b, d, 2)), "reduce map norm");
}

static void rms_norm_is_recognised(rn_builder *b)
{
    rn_value *x = INPUT(2, 3, 8);
    expect(b, rn_mul(b, x, rn_div(b, rn_scalar_like(b, x, 1), root_mean_square(b, x, 2))), "norm");
}

static void distributed_layer_norm_is_recognised(rn_builder *b)
{
    rn_value *x = INPUT(2, 3, 8), *centre = mean(b, x, 2);
    rn_value *root = root_mean_square(b, rn_sub(b, x, centre), 2);
    rn_value *scale = rn_mul(b, rn_div(b, rn_scalar_like(b, x, 1), root), WEIGHTS(8));
    rn_value *shift = rn_sub(b, WEIGHTS(8), rn_mul(b, centre, scale));
    expect(b, rn_add(b, rn_mul(b, x, scale), shift), "norm+");
}

static void softmax_is_recognised(rn_builder *b)
{
    rn_value *x = INPUT(2, 5, 3);
    rn_value *e =
        rn_unary(b, RN_EXPR_EXP, rn_sub(b, x, rn_reduce(b, x, RN_REDUCE_MAX, rn_axis(1))));
    expect(b, rn_div(b, e, rn_reduce(b, e, RN_REDUCE_SUM, rn_axis(1))), "softmax");
}

/* ---- Products ---- */

static rn_value *pad_pixels(rn_builder *b, rn_value *x, double fill)
{
    rn_pad_attrs attrs = {RN_PAD_CONSTANT, .before = {0, 0, 1, 2}, .after = {0, 0, 3, 0}};
    return rn_pad(b, x, &attrs, rn_scalar(b, RN_F32, fill));
}

static void zero_pad_joins_a_conv(rn_builder *b)
{
    expect(b, conv(b, pad_pixels(b, INPUT(1, 3, 5, 5), 0), 4, 3), "copy conv copy");
}

static void zero_pad_of_one_channel_joins_a_conv(rn_builder *b)
{
    expect(b, conv(b, pad_pixels(b, INPUT(1, 1, 5, 5), 0), 4, 3), "conv copy");
}

static void other_pads_stay(rn_builder *b)
{
    expect(b, conv(b, pad_pixels(b, INPUT(1, 3, 5, 5), 1), 4, 3), "copy pad conv copy");
}

static void zero_pad_counts_in_a_mean_pool(rn_builder *b)
{
    expect(b, pool(b, pad_pixels(b, INPUT(1, 3, 5, 5), 0), RN_POOL_MEAN, 3), "copy pool copy");
}

static void zero_pad_stays_before_a_max_pool(rn_builder *b)
{
    expect(b, pool(b, pad_pixels(b, INPUT(1, 3, 5, 5), 0), RN_POOL_MAX, 3), "copy pad pool copy");
}

static void causal_slice_joins_a_conv(rn_builder *b)
{
    rn_conv_attrs attrs = {{1, {{.size = 3, .stride = 1, .dilation = 2, 4, 4}}}, .groups = 1};
    rn_value *y = rn_conv(b, INPUT(2, 7, 3), WEIGHTS(4, 3, 3), NULL, &attrs);
    expect(b, relu(b, rn_slice(b, y, 1, 0, 7)), "conv+");
}

static void slice_joins_a_deconv(rn_builder *b)
{
    rn_conv_attrs attrs = {{1, {{.size = 3, .stride = 2, .dilation = 1}}}, .groups = 1};
    rn_value *y = rn_deconv(b, INPUT(2, 7, 3), WEIGHTS(4, 3, 3), NULL, &attrs);
    expect(b, rn_mul(b, rn_slice(b, y, 1, 1, 12), WEIGHTS(4)), "deconv");
}

static rn_value *batch_norm(rn_builder *b, rn_value *x)
{
    int64_t channels = rn_dim(x, 1);
    x = rn_sub(b, x, WEIGHTS(channels, 1, 1));
    x = rn_div(b, x, rn_unary(b, RN_EXPR_SQRT, POSITIVE(channels, 1, 1)));
    x = rn_mul(b, x, WEIGHTS(channels, 1, 1));
    return rn_add(b, x, WEIGHTS(channels, 1, 1));
}

static void batch_norm_joins_the_weights(rn_builder *b)
{
    expect(b, batch_norm(b, conv(b, INPUT(2, 3, 5, 5), 4, 3)), "copy conv copy");
}

static void scaling_joins_a_matmul(rn_builder *b)
{
    rn_value *x = INPUT(3, 4);
    add_output(b, rn_mul(b, rn_matmul(b, x, WEIGHTS(4, 4), NULL, NULL), WEIGHTS(4)));
    rn_value *y = rn_matmul(b, x, TRANSPOSE(WEIGHTS(4, 4), 1, 0), WEIGHTS(4), NULL);
    expect(b, rn_mul(b, y, WEIGHTS(4)), "matmul matmul");
}

static void shared_weights_are_not_scaled(rn_builder *b)
{
    rn_value *weights = WEIGHTS(4, 4);
    add_output(b, rn_matmul(b, INPUT(3, 4), weights, NULL, NULL));
    expect(b, rn_mul(b, rn_matmul(b, INPUT(3, 4), weights, NULL, NULL), WEIGHTS(4)),
           "matmul matmul+");
}

static void shared_result_keeps_its_value(rn_builder *b)
{
    rn_value *y = rn_matmul(b, INPUT(3, 4), WEIGHTS(4, 5), NULL, NULL);
    add_output(b, y);
    expect(b, rn_add(b, y, WEIGHTS(5)), "matmul map");
}

static void division_by_zero_stays_out_of_the_weights(rn_builder *b)
{
    rn_value *divisor = rn_constant(b, RN_F32, RN_SHAPE(2), (float[]){0, 1});
    expect(b, rn_div(b, rn_matmul(b, INPUT(3, 4), WEIGHTS(4, 2), NULL, NULL), divisor), "matmul+");
}

static void extents_stay_out_of_the_weights(rn_builder *b)
{
    rn_value *y = rn_matmul(b, INPUT(3, 4), WEIGHTS(4, 2), NULL, NULL);
    expect(b, rn_mul(b, y, rn_shape_of(b, y, RN_F32)), "matmul+");
}

static void matmul_absorbs_transposes(rn_builder *b)
{
    rn_value *x = TRANSPOSE(INPUT(2, 4, 3), 0, 2, 1), *y = TRANSPOSE(INPUT(2, 5, 4), 0, 2, 1);
    expect(b, rn_matmul(b, x, y, NULL, NULL), "matmul");
}

static rn_hash latest_key;

static void key_of_folded_weights(rn_builder *b, int64_t batch, int64_t extent)
{
    rn_value *x = INPUT(batch, 3, extent, extent);
    add_output(b, batch_norm(b, conv(b, x, 4, 3)));
    optimize_and_compare(b, RN_STORE_AS_DECLARED, 1e-4);
    const rn_node *node = step_at(b, 1);
    assert_true(node->op == &rn_op_conv && !node->in[1]->data); /* not evaluated */
    rn_check(b, rn_fold_key(node->in[1], &latest_key));
}

static void with_small_input(rn_builder *b)
{
    key_of_folded_weights(b, 1, 4);
}

static void with_large_input(rn_builder *b)
{
    key_of_folded_weights(b, 3, 9);
}

static void weights_are_lazy_and_the_same_for_any_input(void **state)
{
    (void)state;
    trial_run_seeded(with_small_input, 1);
    rn_hash first = latest_key;
    trial_run_seeded(with_large_input, 1);
    assert_true(rn_hash_equal(first, latest_key));
}

/* ---- Tables ---- */

static rn_value *byte_product(rn_builder *b, rn_value *x, rn_value *y)
{
    rn_value *product = rn_mul(b, rn_cast(b, x, RN_I32), rn_cast(b, y, RN_I32));
    return rn_cast(b, rn_with_scalar(b, RN_EXPR_SHR, product, 7), RN_I8);
}

static rn_value *any_function(rn_builder *b, rn_value *x)
{
    return rn_look_up(b, random_bytes(b, RN_I8, RN_SHAPE(RN_BYTE_VALUES)), x);
}

/* The map that is left casts the indices. */
static void a_gate_joins_its_table(rn_builder *b)
{
    rn_value *x = rn_input(b, RN_I8, RN_SHAPE(40, 50));
    expect(b, byte_product(b, x, any_function(b, x)), "map gather");
}

static void tables_in_a_row_join(rn_builder *b)
{
    rn_value *x = rn_input(b, RN_U8, RN_SHAPE(40, 50)), *square = byte_product(b, x, x);
    rn_value *y = any_function(b, any_function(b, square));
    expect(b, byte_product(b, y, square), "map gather");
}

static void a_gate_of_other_bytes_stays(rn_builder *b)
{
    rn_value *x = rn_input(b, RN_I8, RN_SHAPE(40, 50)), *y = rn_input(b, RN_I8, RN_SHAPE(40, 50));
    expect(b, byte_product(b, x, any_function(b, y)), "map gather map");
}

static void a_factor_for_each_channel_stays_out_of_a_table(rn_builder *b)
{
    rn_value *x = rn_input(b, RN_I8, RN_SHAPE(9, RN_BYTE_VALUES));
    rn_value *factors = random_bytes(b, RN_I8, RN_SHAPE(RN_BYTE_VALUES));
    expect(b, byte_product(b, factors, any_function(b, x)), "map gather map");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(copies_merge),
        TRIAL(inverse_transposes_vanish),
        TRIAL(moving_unit_axes_is_a_reshape),
        TRIAL(views_of_a_shared_transpose_stay_views),
        TRIAL(slice_of_concat_reads_the_part),
        TRIAL(slice_across_parts_keeps_the_concat),
        TRIAL(slice_of_a_narrower_part_keeps_the_concat),
        TRIAL(nested_concats_flatten),
        TRIAL(gather_of_a_progression_is_a_copy),
        TRIAL(gather_out_of_range_is_left_to_fail),
        TRIAL(scatter_of_a_block_is_a_concat),
        TRIAL(whole_pool_is_a_reduce),
        TRIAL(equal_nodes_merge),
        TRIAL(empty_tensors_pass),
        TRIAL(maps_absorb_broadcasts),
        TRIAL(neutral_operands_go),
        TRIAL(zero_minus_x_is_not_x),
        TRIAL(small_powers_need_no_pow),
        TRIAL(layer_norm_is_recognised),
        TRIAL(centring_on_another_axis_stays_apart),
        TRIAL(rms_norm_is_recognised),
        TRIAL(distributed_layer_norm_is_recognised),
        TRIAL(softmax_is_recognised),
        TRIAL(zero_pad_joins_a_conv),
        TRIAL(zero_pad_of_one_channel_joins_a_conv),
        TRIAL(other_pads_stay),
        TRIAL(zero_pad_counts_in_a_mean_pool),
        TRIAL(zero_pad_stays_before_a_max_pool),
        TRIAL(causal_slice_joins_a_conv),
        TRIAL(slice_joins_a_deconv),
        TRIAL(batch_norm_joins_the_weights),
        TRIAL(scaling_joins_a_matmul),
        TRIAL(shared_weights_are_not_scaled),
        TRIAL(shared_result_keeps_its_value),
        TRIAL(division_by_zero_stays_out_of_the_weights),
        TRIAL(extents_stay_out_of_the_weights),
        TRIAL(matmul_absorbs_transposes),
        TRIAL(a_gate_joins_its_table),
        TRIAL(tables_in_a_row_join),
        TRIAL(a_gate_of_other_bytes_stays),
        TRIAL(a_factor_for_each_channel_stays_out_of_a_table),
        cmocka_unit_test(weights_are_lazy_and_the_same_for_any_input),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
