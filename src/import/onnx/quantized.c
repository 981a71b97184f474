/* quantized.c: quantisation, and the operators on quantised tensors.
 *
 * A QLinear operator is dequantize, the float operator, quantize: passes make integer kernels of
 * that, as they do for models that spell it out. */
#include "import/onnx/quantized.h"

#include <math.h>

#include "import/onnx/cast.h"
#include "import/onnx/conv.h"
#include "import/onnx/matrix.h"
#include "import/onnx/operators.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/pad.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

/* A scale or zero point, ready to broadcast against a tensor of `rank`. */
static rn_value *per_slice(rn_builder *b, rn_value *parameter, int64_t axis, int rank)
{
    if (rn_count(parameter) == 1)
        return rn_onnx_scalar(b, parameter);
    if (parameter->shape.rank > 1)
        return parameter;
    return rn_along_axis(b, parameter, rn_check_axis(b, axis, rank), rank);
}

static rn_value *zero_or(rn_builder *b, rn_value *zero, rn_type type)
{
    return zero ? zero : rn_scalar(b, type, 0);
}

/* ---- QuantizeLinear and DequantizeLinear ---- */

typedef struct {
    rn_value *x, *scale, *zero; /* they broadcast to x */
} affine;

/* Splits `axis` into [blocks, block]. */
static rn_value *split_blocks(rn_builder *b, rn_value *x, int axis, int64_t block)
{
    rn_shape shape = rn_unsqueeze(b, x, rn_axis(axis + 1))->shape;
    shape.dims[axis] /= block;
    shape.dims[axis + 1] = block;
    return rn_reshape(b, x, shape);
}

static rn_value *per_block(rn_builder *b, rn_value *parameter, const rn_value *x, int axis,
                           int64_t block)
{
    if (rn_count(parameter) == 1)
        return rn_onnx_scalar(b, parameter);
    rn_shape blocks = x->shape;
    blocks.dims[axis] = rn_ceil_div(blocks.dims[axis], block);
    rn_onnx_check_shape(b, parameter, "a scale or zero point", blocks);
    if (rn_dim(x, axis) % block == 0)
        return split_blocks(b, parameter, axis, 1);
    rn_value *owners =
        rn_div(b, rn_iota(b, RN_I64, rn_dim(x, axis)), rn_scalar_int(b, RN_I64, block));
    return rn_gather(b, parameter, owners, axis, 0);
}

/* Lines up the three inputs. With whole blocks, x gains an axis, so that the scales stay few. */
static affine line_up(rn_builder *b, const rn_source_node *node, rn_value *x, rn_value *scale,
                      rn_value *zero)
{
    int64_t named = rn_attr_int(b, node, "axis", 1), block = rn_attr_int(b, node, "block_size", 0);
    int rank = x->shape.rank;
    if (block <= 0)
        return (affine){x, per_slice(b, scale, named, rank), per_slice(b, zero, named, rank)};
    int axis = rn_check_axis(b, named, rank);
    return (affine){rn_dim(x, axis) % block == 0 ? split_blocks(b, x, axis, block) : x,
                    per_block(b, scale, x, axis, block), per_block(b, zero, x, axis, block)};
}

/* Scales that are integers or 8-bit floats count as float32. */
static rn_value *as_real(rn_builder *b, rn_value *x)
{
    return rn_type_is_float(x->type) && rn_type_bits(x->type) >= 16 ? x : rn_cast(b, x, RN_F32);
}

static void lower_quantize(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_type type = in[2] ? in[2]->type : rn_onnx_type_attr(b, node, "output_dtype", RN_U8);
    affine a = line_up(b, node, as_real(b, in[0]), as_real(b, in[1]), zero_or(b, in[2], type));
    if (rn_attr_int(b, node, "precision", 0)) {
        rn_type precision = rn_onnx_type_attr(b, node, "precision", RN_F32);
        rn_value *ratio = rn_div(b, rn_cast(b, a.x, precision), rn_cast(b, a.scale, precision));
        /* Only a cast rounds even when it is fused. */
        a.x = rn_cast(b, rn_onnx_widen(b, ratio), precision);
        a.scale = rn_scalar_like(b, a.x, 1);
    }
    rn_value *y;
    if (rn_type_is_integer(type)) {
        y = rn_quantize(b, a.x, a.scale, a.zero);
    } else {
        y = rn_div(b, rn_onnx_widen(b, a.x), a.scale);
        y = rn_onnx_convert(b, node, in[2] ? rn_add(b, y, rn_cast(b, a.zero, y->type)) : y, type);
    }
    out[0] = rn_reshape(b, y, in[0]->shape);
}

/* A scale or zero point as a matrix with a number for each block, in rows like those of the codes.
 */
static rn_value *block_rows(rn_builder *b, rn_value *parameter, rn_shape blocks, int axis)
{
    int last = blocks.rank - 1;
    if (rn_count(parameter) == 1)
        parameter = rn_onnx_scalar(b, parameter);
    else
        rn_require(
            b, parameter->shape.rank == blocks.rank && rn_dim(parameter, axis) == blocks.dims[axis],
            "a scale or zero point has the shape %s, and the blocks %s",
            rn_shape_text(&parameter->shape).text, rn_shape_text(&blocks).text);
    parameter = rn_move_axis(b, rn_broadcast(b, parameter, blocks), axis, last);
    return rn_reshape(b, parameter,
                      RN_SHAPE(rn_shape_product(&parameter->shape, 0, last), blocks.dims[axis]));
}

rn_value *rn_onnx_dequantize_blocks(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero,
                                    int axis, const rn_blocks_attrs *attrs)
{
    rn_require(b, attrs->block > 0 && attrs->block <= INT32_MAX, "'block_size' is out of range");
    int last = x->shape.rank - 1;
    rn_shape blocks = x->shape;
    blocks.dims[axis] = rn_ceil_div(blocks.dims[axis], attrs->block);
    scale = block_rows(b, scale, blocks, axis);
    zero = zero ? block_rows(b, zero, blocks, axis) : NULL;
    x = rn_move_axis(b, x, axis, last);
    rn_value *rows = rn_reshape(b, x, RN_SHAPE(rn_dim(scale, 0), rn_dim(x, last)));
    if (rn_is_code_type(x->type)) {
        rows = rn_dequantize_blocks(b, rows, scale, zero, attrs);
    } else {
        rn_require(b, !zero, "%s takes no zero points", rn_type_name(x->type));
        scale = per_block(b, rn_cast(b, scale, RN_F32), rows, 1, attrs->block);
        if (rn_dim(rows, 1) % attrs->block == 0)
            rows = split_blocks(b, rows, 1, attrs->block);
        rows = rn_mul(b, rn_cast(b, rows, RN_F32), scale);
    }
    return rn_move_axis(b, rn_reshape(b, rows, x->shape), last, axis);
}

static bool is_quantised_matrix(rn_value **in)
{
    return in[0]->shape.rank == 2 && rn_is_code_type(in[0]->type) && in[0]->constant &&
           in[1]->constant && (!in[2] || in[2]->constant);
}

static void lower_dequantize(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    rn_value *scale = as_real(b, in[1]);
    rn_type type = rn_onnx_type_attr(b, node, "output_dtype", scale->type);
    int64_t block = rn_attr_int(b, node, "block_size", 0);
    if (block > 0 && is_quantised_matrix(in)) { /* which a matmul or gather can keep packed */
        rn_value *y = rn_onnx_dequantize_blocks(b, in[0], scale, in[2], rn_onnx_axis(b, node, 1, 2),
                                                &(rn_blocks_attrs){block});
        out[0] = rn_cast(b, y, type);
        return;
    }
    if (type != scale->type)
        scale = rn_onnx_widen(b, scale);
    affine a = line_up(b, node, in[0], scale, zero_or(b, in[2], in[0]->type));
    rn_value *y = rn_type_is_integer(a.x->type)
                      ? rn_dequantize(b, a.x, a.scale, a.zero)
                      : rn_mul(b, rn_sub(b, rn_cast(b, a.x, RN_F32), a.zero), a.scale);
    out[0] = rn_reshape(b, rn_cast(b, y, type), in[0]->shape);
}

void rn_onnx_quantize_dynamically(rn_builder *b, rn_value *x, rn_value **out)
{
    rn_axes all = rn_axes_range(0, x->shape.rank);
    rn_value *low =
        rn_clamp(b, rn_onnx_scalar(b, rn_reduce(b, x, RN_REDUCE_MIN, all)), -INFINITY, 0);
    rn_value *high =
        rn_clamp(b, rn_onnx_scalar(b, rn_reduce(b, x, RN_REDUCE_MAX, all)), 0, INFINITY);
    rn_value *step = rn_with_scalar(b, RN_EXPR_DIV, rn_sub(b, high, low), UINT8_MAX);
    rn_value *scale = rn_onnx_keep_where(b, rn_less(b, low, high), step, 1);
    rn_value *zero = rn_unary(b, RN_EXPR_ROUND, rn_div(b, rn_unary(b, RN_EXPR_NEG, low), scale));
    out[2] = rn_cast(b, zero, RN_U8);
    out[1] = scale;
    out[0] = rn_quantize(b, x, scale, out[2]);
}

static void lower_dynamic_quantize(rn_builder *b, const rn_source_node *node, rn_value **in,
                                   rn_value **out)
{
    (void)node;
    rn_onnx_quantize_dynamically(b, in[0], out);
}

/* ---- QLinear operators ---- */

rn_value *rn_onnx_dequantize(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero, int axis)
{
    return rn_dequantize(b, x, per_slice(b, rn_cast(b, scale, RN_F32), axis, x->shape.rank),
                         per_slice(b, zero_or(b, zero, x->type), axis, x->shape.rank));
}

rn_value *rn_onnx_quantize(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero,
                           rn_type otherwise)
{
    return rn_quantize(b, x, rn_onnx_scalar(b, rn_cast(b, scale, RN_F32)),
                       rn_onnx_scalar(b, zero_or(b, zero, otherwise)));
}

enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

static void lower_qlinear_matmul(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    (void)node;
    rn_value *left = rn_onnx_dequantize(b, in[X], in[X_SCALE], in[X_ZERO], -2);
    rn_value *right = rn_onnx_dequantize(b, in[W], in[W_SCALE], in[W_ZERO], -1);
    rn_value *y = rn_onnx_matmul(b, left, right, NULL, (rn_matmul_attrs){0});
    out[0] = rn_onnx_quantize(b, y, in[Y_SCALE], in[Y_ZERO], in[X]->type);
}

static void lower_qlinear_conv(rn_builder *b, const rn_source_node *node, rn_value **in,
                               rn_value **out)
{
    rn_conv_attrs attrs = rn_onnx_conv_attrs(b, node, in[X], in[W]);
    rn_value *x = rn_onnx_dequantize(b, in[X], in[X_SCALE], in[X_ZERO], 1);
    rn_value *weights = rn_onnx_dequantize(b, in[W], in[W_SCALE], in[W_ZERO], 0), *bias = in[BIAS];
    if (bias)
        bias = rn_onnx_dequantize(b, bias, rn_mul(b, in[X_SCALE], in[W_SCALE]), NULL, 0);
    rn_value *y = rn_onnx_conv(b, x, weights, bias, &attrs);
    out[0] = rn_onnx_quantize(b, y, in[Y_SCALE], in[Y_ZERO], in[X]->type);
}

/* ---- Integer products ----
 *
 * A kernel takes one known zero point for each operand. Any other is a correction afterwards:
 *
 *     sum((x - p)(w - q)) = sum(x w) - p sum(w) - q (sum(x) - count p)
 *
 * so the operands stay in 8 bits, and a zero point that changes with each run stays data. */

typedef struct {
    int32_t known;
    rn_value *varying; /* RN_I32, or NULL. Where there is one, `known` is 0. */
} zero_point;

static zero_point classify(rn_builder *b, rn_value *zero, int axis, int rank)
{
    if (!zero)
        return (zero_point){0};
    const int64_t *numbers = zero->constant && rn_count(zero) > 0 ? rn_read_ints(b, zero) : NULL;
    for (int64_t i = 1; numbers && i < rn_count(zero); i++)
        if (numbers[i] != numbers[0])
            numbers = NULL;
    if (numbers)
        return (zero_point){(int32_t)numbers[0]};
    return (zero_point){0, rn_cast(b, per_slice(b, zero, axis, rank), RN_I32)};
}

/* The sum of x - known. */
static rn_value *sum_along(rn_builder *b, rn_value *x, int32_t known, rn_axes axes)
{
    x = rn_cast(b, x, RN_I32);
    return rn_reduce(b, known ? rn_with_scalar(b, RN_EXPR_SUB, x, known) : x, RN_REDUCE_SUM, axes);
}

/* x - p count */
static rn_value *less_zeros(rn_builder *b, rn_value *x, rn_value *p, int64_t count)
{
    return p ? rn_sub(b, x, rn_mul(b, p, rn_scalar_int(b, RN_I32, count))) : x;
}

rn_value *rn_onnx_integer_matmul(rn_builder *b, rn_value *left, rn_value *right,
                                 rn_value *left_zero, rn_value *right_zero)
{
    bool row = left->shape.rank == 1, column = right->shape.rank == 1;
    left = rn_unsqueeze(b, left, row ? rn_axis(0) : 0);
    right = rn_unsqueeze(b, right, column ? rn_axis(1) : 0);
    zero_point p = classify(b, left_zero, -2, 2), q = classify(b, right_zero, -1, 2);
    rn_value *y =
        rn_matmul(b, left, right, NULL, &(rn_matmul_attrs){.a_zero = p.known, .b_zero = q.known});
    if (p.varying) {
        rn_value *sums = sum_along(b, right, q.known, rn_axis(right->shape.rank - 2));
        y = rn_sub(b, y, rn_mul(b, p.varying, sums));
    }
    if (q.varying) {
        rn_value *sums = sum_along(b, left, p.known, rn_axis(left->shape.rank - 1));
        y = rn_sub(b, y, rn_mul(b, q.varying, less_zeros(b, sums, p.varying, rn_dim(left, -1))));
    }
    int last = y->shape.rank - 1;
    return rn_squeeze(b, y, (row ? rn_axis(last - 1) : 0) | (column ? rn_axis(last) : 0));
}

static void lower_matmul_integer(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    (void)node;
    out[0] = rn_onnx_integer_matmul(b, in[0], in[1], in[2], in[3]);
}

/* Moves a window's padding into x, filled with its zero point. */
static rn_value *pad_with(rn_builder *b, rn_value *x, rn_value *zero, rn_window *window)
{
    rn_pad_attrs pad = {.mode = RN_PAD_CONSTANT};
    for (int i = 0; i < window->rank; i++) {
        pad.before[1 + i] = window->axes[i].before;
        pad.after[1 + i] = window->axes[i].after;
        window->axes[i].before = window->axes[i].after = 0;
    }
    return rn_pad(b, x, &pad, rn_onnx_scalar(b, zero));
}

/* For each output of the convolution, the sum of the inputs that it reads. */
static rn_value *window_sums(rn_builder *b, rn_value *x, const rn_value *weights,
                             const rn_conv_attrs *attrs)
{
    rn_shape shape = weights->shape;
    shape.dims[0] = attrs->groups;
    rn_value *sums = rn_conv(b, x, rn_fill(b, weights->type, shape, 1), NULL, attrs);
    if (attrs->groups == 1)
        return sums;
    rn_value *group_size = rn_scalar_int(b, RN_I64, rn_dim(weights, 0) / attrs->groups);
    return rn_gather(b, sums, rn_div(b, rn_iota(b, RN_I64, rn_dim(weights, 0)), group_size),
                     shape.rank - 1, 0);
}

static void lower_conv_integer(rn_builder *b, const rn_source_node *node, rn_value **in,
                               rn_value **out)
{
    rn_conv_attrs attrs = rn_onnx_conv_attrs(b, node, in[0], in[1]);
    rn_value *x = rn_onnx_channels_last(b, in[0]), *weights = rn_onnx_channels_last(b, in[1]);
    int rank = x->shape.rank;
    zero_point p = classify(b, in[2], 0, 1), q = classify(b, in[3], 0, 1);
    attrs.x_zero = p.known;
    attrs.weight_zero = q.known;
    if (p.varying)
        x = pad_with(b, x, in[2], &attrs.window);
    rn_value *y = rn_conv(b, x, weights, NULL, &attrs);
    if (p.varying) {
        rn_value *sums = sum_along(b, weights, q.known, rn_axes_range(1, rank));
        y = rn_sub(b, y, rn_mul(b, p.varying, rn_squeeze(b, sums, rn_axes_range(1, rank))));
    }
    if (q.varying) {
        rn_value *sums = window_sums(b, x, weights, &attrs);
        sums = less_zeros(b, sums, p.varying, rn_shape_product(&weights->shape, 1, rank));
        y = rn_sub(b, y, rn_mul(b, q.varying, sums));
    }
    out[0] = rn_onnx_channels_first(b, y);
}

const rn_onnx_op rn_onnx_quantized_ops[] = {
    {"ConvInteger", 10, {2, 4}, lower_conv_integer},
    {"DequantizeLinear", 10, {2, 3}, lower_dequantize},
    {"DynamicQuantizeLinear", 11, {1, 1}, lower_dynamic_quantize},
    {"MatMulInteger", 10, {2, 4}, lower_matmul_integer},
    {"QLinearConv", 10, {8, 9}, lower_qlinear_conv},
    {"QLinearMatMul", 10, {8, 8}, lower_qlinear_matmul},
    {"QuantizeLinear", 10, {2, 3}, lower_quantize},
    {0},
};
