/* test_pass_layout.c: channels-first networks keep no transposes but those at their ends. */
#include "passes/trial.h"

static void residual_network(rn_builder *b)
{
    rn_value *x = pool(b, relu(b, conv(b, INPUT(1, 3, 8, 8), 4, 3)), RN_POOL_MAX, 2);
    for (int block = 0; block < 2; block++)
        x = relu(b, rn_add(b, conv(b, relu(b, conv(b, x, 4, 3)), 4, 1), x));
    x = RESHAPE(rn_reduce(b, x, RN_REDUCE_MEAN, rn_axes_range(2, 4)), 1, 4);
    expect(b, rn_matmul(b, x, WEIGHTS(4, 5), WEIGHTS(5), NULL),
           "copy conv+ pool conv+ conv+ conv+ conv+ reduce matmul");
}

static void residual_from_the_input(rn_builder *b)
{
    rn_value *x = INPUT(1, 3, 6, 6);
    expect(b, rn_add(b, conv(b, x, 3, 3), x), "copy conv+ copy");
}

static void squeeze_and_excite(rn_builder *b)
{
    rn_value *x = rn_hard_swish(b, conv(b, INPUT(2, 3, 6, 6), 8, 3));
    rn_value *gate = rn_reduce(b, x, RN_REDUCE_MEAN, rn_axes_range(2, 4));
    gate = rn_hard_sigmoid(b, conv(b, relu(b, conv(b, gate, 2, 1)), 8, 1), 0.2, 0.5);
    expect(b, conv(b, rn_mul(b, x, gate), 4, 1), "copy conv+ reduce conv+ conv+ map conv copy");
}

static void concat_resize_and_slices(rn_builder *b)
{
    rn_value *x = conv(b, INPUT(2, 3, 4, 4), 6, 3);
    rn_value *half = conv(b, rn_slice(b, x, 1, 3, 3), 2, 1);
    x = upsample(b, join(b, rn_slice(b, x, 1, 0, 3), half, 1));
    expect(b, conv(b, x, 2, 3), "copy conv copy conv copy concat resize conv copy");
    assert_false(rn_is_transpose(step_at(b, 2)) || rn_is_transpose(step_at(b, 4)));
}

static void softmax_and_norm_over_channels(rn_builder *b)
{
    rn_value *x = rn_softmax(b, conv(b, INPUT(1, 3, 4, 4), 6, 3), 1, false);
    x = rn_norm(b, x, &(rn_norm_attrs){rn_axis(1), true, 1e-2});
    expect(b, conv(b, rn_mul(b, x, WEIGHTS(6, 1, 1)), 2, 1), "copy conv softmax norm+ conv copy");
}

static void operand_of_lower_rank(rn_builder *b)
{
    rn_value *x = conv(b, INPUT(2, 3, 4, 5), 6, 3);
    x = rn_add(b, rn_mul(b, x, INPUT(4, 5)), WEIGHTS(6, 4, 1));
    expect(b, conv(b, x, 2, 1), "copy conv+ conv copy");
}

static void channel_shuffle(rn_builder *b)
{
    rn_value *x = conv(b, INPUT(2, 3, 4, 5), 6, 3);
    x = RESHAPE(TRANSPOSE(RESHAPE(x, 2, 2, 3, 4, 5), 0, 2, 1, 3, 4), 2, 6, 4, 5);
    expect(b, conv(b, x, 2, 1), "copy conv copy conv copy");
}

static void pixel_shuffle(rn_builder *b)
{
    rn_value *x = conv(b, INPUT(1, 3, 4, 5), 12, 3);
    x = RESHAPE(TRANSPOSE(RESHAPE(x, 1, 3, 2, 2, 4, 5), 0, 1, 4, 2, 5, 3), 1, 3, 8, 10);
    expect(b, conv(b, x, 2, 3), "copy conv copy conv copy");
}

static void group_norm(rn_builder *b)
{
    rn_value *x = conv(b, INPUT(2, 3, 4, 5), 6, 3);
    x = rn_norm(b, RESHAPE(x, 2, 3, 40), &(rn_norm_attrs){rn_axis(2), true, 1e-5});
    x = rn_add(b, rn_mul(b, x, rn_fill(b, RN_F32, RN_SHAPE(3, 1), 1)),
               rn_constant(b, RN_F32, RN_SHAPE(3, 1), (float[3]){0}));
    x = relu(b, rn_mul(b, RESHAPE(x, 2, 6, 4, 5), WEIGHTS(6, 1, 1)));
    expect(b, conv(b, x, 2, 3), "copy conv norm+ conv copy");
}

static void flatten_before_a_matmul(rn_builder *b)
{
    rn_value *x = RESHAPE(relu(b, conv(b, INPUT(2, 3, 4, 5), 6, 3)), 2, 120);
    expect(b, rn_matmul(b, x, WEIGHTS(120, 7), NULL, NULL), "copy conv+ matmul");
}

static void flatten_before_a_transposed_matmul(rn_builder *b)
{
    rn_value *x = RESHAPE(conv(b, INPUT(1, 3, 4, 5), 6, 3), 1, 120);
    expect(b, rn_matmul(b, x, TRANSPOSE(WEIGHTS(7, 120), 1, 0), NULL, NULL), "copy conv matmul");
}

static void patches_as_tokens(rn_builder *b)
{
    rn_value *x = TRANSPOSE(RESHAPE(conv(b, INPUT(2, 3, 4, 5), 6, 3), 2, 6, 20), 0, 2, 1);
    expect(b, rn_add(b, x, WEIGHTS(1, 20, 6)), "copy conv+");
}

static void one_transpose_is_not_traded_for_two(rn_builder *b)
{
    rn_value *x = relu(b, conv(b, INPUT(1, 3, 4, 4), 4, 3));
    add_output(b, rn_unary(b, RN_EXPR_TANH, x));
    expect(b, rn_unary(b, RN_EXPR_EXP, x), "copy conv+ copy map map");
}

static void the_small_tensor_is_transposed(rn_builder *b)
{
    rn_value *x = relu(b, conv(b, INPUT(1, 3, 4, 4), 4, 3));
    expect(b, upsample(b, x), "copy conv+ copy resize");
}

static void inputs_are_joined_before_their_transpose(rn_builder *b)
{
    rn_value *x = INPUT(1, 2, 4, 4), *y = INPUT(1, 2, 4, 4);
    expect(b, conv(b, join(b, x, y, 1), 1, 3), "concat copy conv");
}

static void attention_copies_whole_rows(rn_builder *b)
{
    rn_value *x = INPUT(2, 5, 12), *heads[2];
    for (int i = 0; i < 2; i++) {
        rn_value *y = rn_add(b, rn_matmul(b, x, WEIGHTS(12, 12), NULL, NULL), WEIGHTS(12));
        y = RESHAPE(y, 2, 5, 3, 4);
        y = i == 0 ? TRANSPOSE(y, 0, 2, 1, 3) : TRANSPOSE(y, 0, 2, 3, 1);
        heads[i] = rn_with_scalar(b, RN_EXPR_MUL, y, 0.7);
    }
    expect(b, rn_matmul(b, heads[0], heads[1], NULL, NULL), "matmul copy matmul copy matmul+");
    assert_true(((const rn_matmul_attrs *)step_at(b, 4)->attrs)->transpose_b);
}

static void heads_of_one_projection(rn_builder *b)
{
    rn_value *x = TRANSPOSE(RESHAPE(INPUT(5, 24), 5, 2, 12), 1, 0, 2), *heads[2];
    for (int i = 0; i < 2; i++)
        heads[i] = TRANSPOSE(RESHAPE(rn_slice(b, x, 0, i, 1), 5, 3, 4), 1, 0, 2);
    expect(b, rn_matmul(b, heads[0], TRANSPOSE(heads[1], 0, 2, 1), NULL, NULL), "copy copy matmul");
    const rn_matmul_attrs *attrs = step_at(b, 2)->attrs;
    assert_true(!attrs->transpose_a && attrs->transpose_b);
}

static void shuffled_halves(rn_builder *b)
{
    rn_value *x = RESHAPE(TRANSPOSE(INPUT(5, 2, 6), 0, 2, 1), 5, 12);
    add_output(b, rn_slice(b, x, 1, 0, 6));
    expect(b, rn_slice(b, x, 1, 6, 6), "copy copy");
}

static void sequence_first_layers(rn_builder *b)
{
    rn_value *x = INPUT(2, 5, 4), *y = TRANSPOSE(x, 1, 0, 2);
    y = rn_matmul(b, relu(b, y), WEIGHTS(4, 6), NULL, NULL);
    y = rn_matmul(b, RESHAPE(y, 10, 6), WEIGHTS(6, 4), NULL, NULL);
    expect(b, rn_add(b, x, TRANSPOSE(RESHAPE(y, 5, 2, 4), 1, 0, 2)), "map matmul matmul+");
}

static void activation_after_a_grouped_matmul(rn_builder *b)
{
    rn_value *y = rn_matmul(b, INPUT(3, 5, 4), WEIGHTS(3, 4, 2), NULL, NULL);
    expect(b, rn_clamp(b, RESHAPE(TRANSPOSE(y, 1, 0, 2), 5, 6), 0, 1), "matmul+ copy");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TRIAL(residual_network),
        TRIAL(residual_from_the_input),
        TRIAL(squeeze_and_excite),
        TRIAL(concat_resize_and_slices),
        TRIAL(softmax_and_norm_over_channels),
        TRIAL(operand_of_lower_rank),
        TRIAL(channel_shuffle),
        TRIAL(pixel_shuffle),
        TRIAL(group_norm),
        TRIAL(flatten_before_a_matmul),
        TRIAL(flatten_before_a_transposed_matmul),
        TRIAL(patches_as_tokens),
        TRIAL(one_transpose_is_not_traded_for_two),
        TRIAL(the_small_tensor_is_transposed),
        TRIAL(inputs_are_joined_before_their_transpose),
        TRIAL(attention_copies_whole_rows),
        TRIAL(heads_of_one_projection),
        TRIAL(shuffled_halves),
        TRIAL(sequence_first_layers),
        TRIAL(activation_after_a_grouped_matmul),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
