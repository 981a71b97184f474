/* test_operators.c: what the operators' headers promise and ONNX cannot express, and their
 * refusals. The common cases are checked against ONNX Runtime, in tests/python. */
#include <math.h>

#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/fft.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/literal.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "ops/softmax.h"
#include "ops/sort.h"
#include "ops/suppress.h"

#define INF INFINITY
#define expect_refusal(call, words) expect_raise(call, RN_ERR_MODEL, words)

static rn_value *counting(rn_builder *b, rn_type type, rn_shape shape)
{
    return rn_reshape(b, rn_iota(b, type, rn_shape_count(&shape)), shape);
}

static rn_window line(int64_t size, int64_t stride, int64_t before, int64_t after)
{
    return (rn_window){1, {{size, stride, 1, before, after}}};
}

static void copies(rn_builder *b)
{
    rn_value *x = counting(b, RN_I16, RN_SHAPE(2, 3));
    expect_elements(rn_move_axis(b, x, 0, 1), 0, 3, 1, 4, 2, 5);
    expect_elements(rn_flip(b, rn_slice(b, x, 1, 1, 2), rn_axis(1)), 2, 1, 5, 4);
    expect_elements(rn_tile(b, x, (int64_t[]){1, 2}), 0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5);
    assert_ptr_equal(rn_broadcast(b, x, x->shape), x);

    expect_refusal(rn_slice(b, x, 1, 2, 2), "cannot take 2 elements");
    expect_refusal(rn_transpose(b, x, (int[]){1, 1}), "twice");
    expect_refusal(rn_broadcast(b, x, RN_SHAPE(3)), "cannot broadcast");
    expect_refusal(rn_copy(b, x, &(rn_copy_attrs){x->shape, {0, 1}, {0, 1}, {1, -1}}), "1 to -1");
    expect_refusal(rn_copy(b, x, &(rn_copy_attrs){x->shape, {0, 1}, {0}, {1, INT64_MAX}}),
                   "overflows");
    expect_refusal(rn_tile(b, x, (int64_t[]){1 << 30, 1 << 30}), "too large");
    expect_refusal(rn_reshape(b, x, RN_SHAPE(4, -1)), "cannot reshape");
    expect_refusal(rn_reshape(b, x, RN_SHAPE(-1, -1)), "cannot reshape");
    expect_refusal(rn_squeeze(b, x, rn_axis(0)), "cannot squeeze");
    expect_refusal(rn_unsqueeze(b, x, rn_axis(3)), "out of range");
    expect_refusal(rn_concat(b, (rn_value *[]){x, rn_move_axis(b, x, 0, 1)}, 2, 0), "cannot join");
}

static void pads_bounce_as_often_as_needed(rn_builder *b)
{
    rn_value *x = VECTOR(RN_U8, 1, 2, 3);
    expect_elements(rn_pad(b, x, &(rn_pad_attrs){RN_PAD_REFLECT, {5}}, NULL), 2, 1, 2, 3, 2, 1, 2,
                    3);
    expect_elements(rn_pad(b, x, &(rn_pad_attrs){RN_PAD_SYMMETRIC, {1}, {4}}, NULL), 1, 1, 2, 3, 3,
                    2, 1, 1);
    expect_elements(rn_pad(b, x, &(rn_pad_attrs){RN_PAD_WRAP, {-1}, {3}}, NULL), 2, 3, 2, 3, 2);
    expect_elements(rn_pad(b, x, &(rn_pad_attrs){RN_PAD_REFLECT, {2}, {-2}}, NULL), 1, 1, 1);
    expect_elements(rn_pad(b, x, &(rn_pad_attrs){RN_PAD_CONSTANT, {2}, {-3}}, VECTOR(RN_U8, 9)), 9,
                    9);
    expect_refusal(rn_pad(b, x, &(rn_pad_attrs){RN_PAD_EDGE, {1}, {-3}}, NULL), "empty axis");
    expect_refusal(rn_pad(b, x, &(rn_pad_attrs){RN_PAD_EDGE, {INT64_MIN}}, NULL), "takes more");
}

/* As a pass does when it changes how a value is stored. */
static rn_value *stored_as(rn_value *x, rn_type type)
{
    x->type = type;
    return x;
}

static void moves_mix_float_widths(rn_builder *b)
{
    rn_value *x = TENSOR(RN_F32, RN_SHAPE(2, 2), 1, 2, 3, 2049);
    rn_value *row = TENSOR(RN_BF16, RN_SHAPE(1, 2), 5, 6), *last = VECTOR(RN_I32, -1);
    expect_elements(stored_as(rn_move_axis(b, x, 0, 1), RN_F16), 1, 3, 2, 2048);
    expect_elements(stored_as(rn_concat(b, (rn_value *[]){row, x}, 2, 0), RN_F16), 5, 6, 1, 2, 3,
                    2048);
    expect_elements(stored_as(rn_gather(b, x, last, 0, 0), RN_F16), 3, 2048);
    expect_elements(stored_as(rn_scatter(b, x, last, row, RN_SCATTER_MUL), RN_F16), 1, 2, 15,
                    12288);
    rn_pad_attrs before = {RN_PAD_CONSTANT, {0, 2}};
    expect_elements(stored_as(rn_pad(b, row, &before, VECTOR(RN_F16, 7)), RN_F32), 7, 7, 5, 6);
    rn_resize_table twice = {0, 2, 1, (int32_t[]){1, 9}};
    expect_elements(stored_as(rn_resize(b, x, &twice, 1), RN_F16), 3, 2048, 3, 2048);
}

static void reductions(rn_builder *b)
{
    rn_value *none = rn_fill(b, RN_F32, RN_SHAPE(0), 0), *x = VECTOR(RN_F32, 3, NAN, -1, NAN);
    expect_elements(rn_reduce(b, none, RN_REDUCE_MEAN, 1), NAN);
    expect_elements(rn_reduce(b, none, RN_REDUCE_PRODUCT, 1), 1);
    expect_elements(rn_reduce(b, none, RN_REDUCE_MAX, 1), -INF);
    expect_elements(rn_reduce(b, rn_cast(b, none, RN_I8), RN_REDUCE_MIN, 1), 127);
    expect_elements(rn_reduce(b, rn_cast(b, none, RN_BOOL), RN_REDUCE_MIN, 1), 1);
    expect_elements(rn_reduce(b, x, RN_REDUCE_MIN, 1), NAN);
    expect_elements(rn_arg_reduce(b, x, RN_REDUCE_ARG_MIN, 0, false), 1);
    expect_elements(rn_arg_reduce(b, x, RN_REDUCE_ARG_MAX, 0, true), 3);
    expect_elements(rn_arg_reduce(b, VECTOR(RN_F32, -0.0, 0), RN_REDUCE_ARG_MAX, 0, false), 0);
    expect_elements(rn_reduce(b, VECTOR(RN_I8, -100, -100, -3), RN_REDUCE_SUM, 1), 53);
    expect_elements(rn_reduce(b, VECTOR(RN_I8, -100, -100, -3), RN_REDUCE_MEAN, 1), -67);
    expect_refusal(rn_arg_reduce(b, none, RN_REDUCE_ARG_MAX, 0, false), "empty");
    expect_refusal(rn_reduce(b, VECTOR(RN_BOOL, 1), RN_REDUCE_SUM, 1), "not bool");
    expect_refusal(rn_reduce(b, x, RN_REDUCE_SUM, 2), "out of range");

    rn_cumulative_attrs back = {.product = true, .exclusive = true, .reverse = true};
    expect_elements(rn_cumulative(b, VECTOR(RN_U8, 2, 30, 10), &back), 44, 10, 1);
    expect_elements(rn_softmax(b, VECTOR(RN_F32, -INF, -INF), 0, false), NAN, NAN);
    expect_about(rn_norm(b, VECTOR(RN_F32, 1, 7), &(rn_norm_attrs){1, false, 75}), 0.1, 0.7);
}

static void integer_products(rn_builder *b)
{
    rn_value *left = TENSOR(RN_U8, RN_SHAPE(2, 1), 200, 0),
             *right = TENSOR(RN_I8, RN_SHAPE(2, 1), -3, 5);
    rn_matmul_attrs zeros = {.transpose_a = true, .a_zero = 100, .b_zero = -1};
    expect_elements(rn_matmul(b, left, right, VECTOR(RN_I32, 7), &zeros), -793);
    rn_value *big = TENSOR(RN_I32, RN_SHAPE(1, 1), 65537);
    expect_elements(rn_matmul(b, big, big, NULL, NULL), 131073);
    expect_elements(rn_matmul(b, big, big, NULL, &(rn_matmul_attrs){.sum_type = RN_I64}),
                    4295098369);
    expect_refusal(rn_matmul(b, left, right, NULL, NULL), "[2,1] and [2,1]");
    expect_refusal(rn_matmul(b, big, rn_cast(b, big, RN_F32), NULL, NULL), "int32 by float32");
    expect_refusal(rn_matmul(b, big, big, VECTOR(RN_I32, 1, 2), NULL), "bias");
}

static void convolutions(rn_builder *b)
{
    rn_shape pair = RN_SHAPE(1, 2, 1);
    rn_value *x = TENSOR(RN_U8, pair, 11, 12), *weights = TENSOR(RN_I8, pair, 1, 10);
    rn_conv_attrs padded = {line(2, 1, 1, 1), 1, .x_zero = 10};
    expect_elements(rn_conv(b, x, weights, NULL, &padded), 10, 21, 2);
    rn_conv_attrs spread = {line(2, 3, 1, -1), 1, .x_zero = 10};
    expect_elements(rn_deconv(b, x, weights, VECTOR(RN_I32, 100), &spread), 110, 100, 102, 120,
                    100);

    expect_refusal(rn_conv(b, x, weights, NULL, &spread), "padding of -1");
    expect_refusal(rn_conv(b, x, weights, NULL, &(rn_conv_attrs){line(2, 0, 0, 0), 1}),
                   "stride of 0");
    expect_refusal(rn_conv(b, x, weights, NULL, &(rn_conv_attrs){line(3, 1, 0, 0), 1}), "3 taps");
    expect_refusal(rn_conv(b, x, weights, NULL, &(rn_conv_attrs){line(2, 1, 0, 0), 0}), "0 groups");
    expect_refusal(rn_deconv(b, x, weights, NULL, &(rn_conv_attrs){line(2, 1, 2, 2), 1}),
                   "exceeds");
}

static void pools(rn_builder *b)
{
    rn_value *x = TENSOR(RN_F32, RN_SHAPE(1, 2, 1), -2, -4), *bytes = rn_cast(b, x, RN_I8);
    rn_window wide = line(2, 1, 2, 1);
    expect_elements(rn_pooling(b, x, &(rn_pool_attrs){RN_POOL_MAX, wide}), -INF, -2, -2, -4);
    expect_elements(rn_pooling(b, bytes, &(rn_pool_attrs){RN_POOL_MAX, wide}), -128, -2, -2, -4);
    expect_elements(rn_pooling(b, bytes, &(rn_pool_attrs){RN_POOL_SUM, wide}), 0, -2, -6, -4);
    expect_elements(rn_pooling(b, x, &(rn_pool_attrs){RN_POOL_MEAN, wide, {0}, {1}}), 0, -2, -3,
                    -2);

    /* The time taken follows the input, not the window. */
    rn_window vast = line(INT32_MAX, INT32_MAX, INT32_MAX - 2, 0);
    expect_elements(rn_pooling(b, x, &(rn_pool_attrs){RN_POOL_MEAN, vast}), -3);
    expect_refusal(rn_pooling(b, bytes, &(rn_pool_attrs){RN_POOL_MEAN, wide}), "not int8");
}

/* More results than one tile holds, with an operand that is broadcast across the tiles' ends. */
static void an_epilogue_sees_unrounded_results(rn_builder *b)
{
    enum { ROWS = 700, COLUMNS = 3 };
    rn_value *in[] = {rn_fill(b, RN_F16, RN_SHAPE(ROWS, 1), 1000),
                      TENSOR(RN_F16, RN_SHAPE(1, COLUMNS), 100, 200, 300), NULL,
                      counting(b, RN_F32, RN_SHAPE(ROWS, 1))};
    rn_term terms[] = {
        {RN_EXPR_RESULT, RN_F32},
        {RN_EXPR_INPUT, RN_F32, .input = 3},
        {RN_EXPR_ADD, RN_F32, {0, 1}},
        {RN_EXPR_CAST, RN_I32, {2}, .cast_to = RN_I32},
    };
    rn_expr expr = {RN_COUNT_OF(terms), terms};
    rn_node *node = rn_emit_fused(b, &rn_op_matmul, &(rn_matmul_attrs){0}, in, 4, 3, &expr, RN_I32);
    const int32_t *got = rn_read(b, node->out[0]);
    for (int i = 0; i < ROWS * COLUMNS; i++)
        assert_int_equal(got[i], 100000 * (i % COLUMNS + 1) + i / COLUMNS);
}

static void each_index_is_checked_against_its_own_axis(rn_builder *b)
{
    rn_value *x = counting(b, RN_F32, RN_SHAPE(3, 2));
    expect_elements(rn_gather_nd(b, x, TENSOR(RN_I64, RN_SHAPE(2, 2), 1, -1, -1, 0), 0), 3, 4);
    expect_raise(rn_read(b, rn_gather_nd(b, x, VECTOR(RN_I64, 0, 2), 0)), RN_ERR_ARGUMENT,
                 "index 2 is out of range for an axis of extent 2");
    rn_value *corner = TENSOR(RN_I32, RN_SHAPE(1, 1), -3), *one = TENSOR(RN_F32, RN_SHAPE(1, 1), 1);
    expect_raise(rn_read(b, rn_scatter_elements(b, x, corner, one, 1, RN_SCATTER_ADD)),
                 RN_ERR_ARGUMENT, "index -3");
    expect_refusal(rn_gather(b, x, one, 0, 0), "int32 or int64");
    expect_refusal(rn_gather(b, x, corner, 1, 1), "batch axes");
    expect_refusal(rn_gather_nd(b, x, VECTOR(RN_I64, 0, 0, 0), 0), "do not address");

    rn_value *positions = rn_true_positions(b, TENSOR(RN_BOOL, x->shape, 0, 1, 0, 0, 1, 1));
    expect_elements(rn_unravel(b, positions, &x->shape), 0, 2, 2, 1, 0, 1);
}

static void sorts_are_stable(rn_builder *b)
{
    rn_value *x = VECTOR(RN_F16, 0, NAN, -0.0, INF, -1);
    expect_elements(rn_sort(b, x, &(rn_sort_attrs){0, 5, false})->out[1], 4, 0, 2, 3, 1);
    expect_elements(rn_sort(b, x, &(rn_sort_attrs){0, 4, true})->out[1], 1, 3, 0, 2);
    expect_elements(rn_sort(b, x, &(rn_sort_attrs){0, 2, true})->out[0], NAN, INF);
    expect_refusal(rn_sort(b, x, &(rn_sort_attrs){0, 6}), "cannot keep 6 of 5");
}

static void suppression(rn_builder *b)
{
    rn_value *boxes =
        TENSOR(RN_F32, RN_SHAPE(1, 4, 4), 0, 0, 2, 2, 2, 2, 0, 0, 1, 1, 1, 1, 0, 0, 1, 2);
    rn_value *scores = TENSOR(RN_F32, RN_SHAPE(1, 1, 4), 3, 3, 2, 1);
    rn_value *half = VECTOR(RN_F32, 0.5), *one = VECTOR(RN_F32, 1);
    rn_node *node = rn_suppress(b, boxes, scores, half, one, &(rn_suppress_attrs){4, true});
    expect_elements(node->out[0], 0, 2, 3, -1);
    expect_elements(node->out[1], 3);
    expect_elements(rn_suppress(b, boxes, scores, half, one, &(rn_suppress_attrs){3})->out[0], 0, 2,
                    -1);
}

static void an_lstm_clamps_its_cell(rn_builder *b)
{
    rn_value *state = TENSOR(RN_F32, RN_SHAPE(1, 1), 0);
    rn_value *in[RN_RECURRENT_INPUT_COUNT] = {rn_fill(b, RN_F32, RN_SHAPE(3, 1, 4), 50),
                                              rn_fill(b, RN_F32, RN_SHAPE(4, 1), 0), state,
                                              state, [RN_RECURRENT_LENGTHS] = VECTOR(RN_I32, 2)};
    rn_recurrent_attrs attrs = {RN_CELL_LSTM, .reverse = true, .cell_limit = 1.5};
    rn_node *node = rn_recurrent(b, in, &attrs);
    expect_about(node->out[0], 0.9051483, 0.7615942, 0);
    expect_elements(node->out[2], 1.5);
    expect_refusal(rn_recurrent(b, in, &(rn_recurrent_attrs){RN_CELL_GRU}), "[3,1], not [4,1]");
}

static void fourier_transforms(rn_builder *b)
{
    rn_value *x = TENSOR(RN_F32, RN_SHAPE(3, 2), 0, 0, 2, 0, 0, 0);
    expect_about(rn_fft(b, x, false), 2, 0, -1, -1.7320508, -1, 1.7320508);
    expect_about(rn_fft(b, rn_fft(b, x, false), true), 0, 0, 2, 0, 0, 0);
    expect_refusal(rn_fft(b, VECTOR(RN_F32, 1, 2), false), "[..., length, 2]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        literal_test(copies),
        literal_test(pads_bounce_as_often_as_needed),
        literal_test(moves_mix_float_widths),
        literal_test(reductions),
        literal_test(integer_products),
        literal_test(convolutions),
        literal_test(pools),
        literal_test(an_epilogue_sees_unrounded_results),
        literal_test(each_index_is_checked_against_its_own_axis),
        literal_test(sorts_are_stable),
        literal_test(suppression),
        literal_test(an_lstm_clamps_its_cell),
        literal_test(fourier_transforms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
