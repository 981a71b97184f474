/* reduce.c: reductions, softmax and running totals. */
#include "import/onnx/operators.h"

#include <math.h>

#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/softmax.h"

/* ---- Reductions ---- */

static rn_axes reduced_axes(rn_builder *b, const rn_source_node *node, rn_value **in)
{
    rn_onnx_list list = rn_onnx_ints(b, node, in[1], "axes");
    if (list.count == 0 && !rn_attr_int(b, node, "noop_with_empty_axes", 0))
        return rn_axes_range(0, in[0]->shape.rank);
    return rn_check_axes(b, list.at, list.count, in[0]->shape.rank);
}

static rn_value *finish(rn_builder *b, const rn_source_node *node, rn_value *y, rn_axes axes)
{
    return rn_attr_int(b, node, "keepdims", 1) ? y : rn_squeeze(b, y, axes);
}

static void lower_reduce(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_axes axes = reduced_axes(b, node, in);
    out[0] =
        finish(b, node, rn_reduce(b, in[0], (rn_reduce_kind)rn_onnx_variant(node), axes), axes);
}

/* 0 for what is not finite: a shift by the maximum must not make NaN of infinities. */
static rn_value *finite_part(rn_builder *b, rn_value *x)
{
    rn_value *finite = rn_with_scalar(b, RN_EXPR_LT, rn_unary(b, RN_EXPR_ABS, x), INFINITY);
    return rn_onnx_keep_where(b, finite, x, 0);
}

static rn_value *exp_of_difference(rn_builder *b, rn_value *x, rn_value *shift)
{
    return rn_unary(b, RN_EXPR_EXP, rn_sub(b, x, shift));
}

enum { L1, SUM_SQUARE, L2, LOG_SUM, LOG_SUM_EXP };

/* The reductions that are a sum between two elementwise steps. */
static void lower_mapped_sum(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    int kind = rn_onnx_variant(node);
    rn_axes axes = reduced_axes(b, node, in);
    rn_value *x = rn_onnx_widen(b, in[0]), *shift = NULL;
    if (kind != L1 && kind != SUM_SQUARE && !rn_type_is_float(x->type))
        x = rn_cast(b, x, RN_F64);

    if (kind == L1) {
        x = rn_unary(b, RN_EXPR_ABS, x);
    } else if (kind == SUM_SQUARE || kind == L2) {
        x = rn_mul(b, x, x);
    } else if (kind == LOG_SUM_EXP) {
        shift = finite_part(b, rn_reduce(b, x, RN_REDUCE_MAX, axes));
        x = exp_of_difference(b, x, shift);
    }
    rn_value *y = rn_reduce(b, x, RN_REDUCE_SUM, axes);
    if (kind == L2)
        y = rn_unary(b, RN_EXPR_SQRT, y);
    else if (kind == LOG_SUM || kind == LOG_SUM_EXP)
        y = rn_unary(b, RN_EXPR_LOG, y);
    out[0] = finish(b, node, rn_cast(b, shift ? rn_add(b, y, shift) : y, in[0]->type), axes);
}

static void lower_arg_reduce(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    int axis = rn_onnx_axis(b, node, 0, in[0]->shape.rank);
    rn_value *index = rn_arg_reduce(b, in[0], (rn_reduce_kind)rn_onnx_variant(node), axis,
                                    rn_attr_int(b, node, "select_last_index", 0));
    out[0] = finish(b, node, rn_cast(b, index, RN_I64), rn_axis(axis));
}

/* ---- Softmax ---- */

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static rn_value *hardmax(rn_builder *b, rn_value *x, int axis)
{
    if (rn_count(x) == 0)
        return x;
    rn_value *best = rn_arg_reduce(b, x, RN_REDUCE_ARG_MAX, axis, false);
    return rn_cast(b, rn_equal(b, best, rn_axis_index(b, RN_I32, &x->shape, axis)), x->type);
}

static void lower_softmax(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    /* Before opset 13, all axes from `axis` on count as one. */
    rn_value *x = in[0];
    bool flattens = node->version < 13;
    int axis = rn_onnx_axis(b, node, flattens ? 1 : -1, x->shape.rank);
    if (flattens) {
        rn_shape flat = x->shape;
        flat.dims[axis] = rn_shape_product(&x->shape, axis, x->shape.rank);
        flat.rank = axis + 1;
        x = rn_reshape(b, x, flat);
    }
    int kind = rn_onnx_variant(node);
    x = kind == HARDMAX ? hardmax(b, x, axis) : rn_softmax(b, x, axis, kind == LOG_SOFTMAX);
    out[0] = rn_reshape(b, x, in[0]->shape);
}

/* ---- Running totals ---- */

enum { SUM, PRODUCT };

static void lower_cumulative(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    rn_cumulative_attrs attrs = {
        .axis = rn_check_axis(b, rn_read_int(b, in[1]), in[0]->shape.rank),
        .product = rn_onnx_variant(node) == PRODUCT,
        .exclusive = rn_attr_int(b, node, "exclusive", 0),
        .reverse = rn_attr_int(b, node, "reverse", 0),
    };
    out[0] = rn_cumulative(b, in[0], &attrs);
}

/* No one shift suits every prefix, so this is a scan by doubling, of log(exp(x) + exp(y)). */
static void lower_log_cum_sum_exp(rn_builder *b, const rn_source_node *node, rn_value **in,
                                  rn_value **out)
{
    int axis = rn_onnx_axis(b, node, 0, in[0]->shape.rank);
    rn_value *x = rn_onnx_widen(b, in[0]);
    for (int64_t distance = 1; distance < rn_dim(x, axis); distance *= 2) {
        rn_pad_attrs delay = {.mode = RN_PAD_CONSTANT};
        delay.before[axis] = distance;
        delay.after[axis] = -distance;
        rn_value *earlier = rn_pad(b, x, &delay, rn_scalar(b, x->type, -INFINITY));
        rn_value *high = rn_max(b, x, earlier), *low = rn_min(b, x, earlier);
        rn_value *ratio = exp_of_difference(b, low, finite_part(b, high));
        x = rn_add(b, high, rn_unary(b, RN_EXPR_LOG1P, ratio));
    }
    out[0] = rn_cast(b, x, in[0]->type);
}

const rn_onnx_op rn_onnx_reduce_ops[] = {
    {"ArgMax", 1, {1, 1}, lower_arg_reduce, RN_REDUCE_ARG_MAX},
    {"ArgMin", 1, {1, 1}, lower_arg_reduce, RN_REDUCE_ARG_MIN},
    {"CumProd", 26, {2, 2}, lower_cumulative, PRODUCT},
    {"CumSum", 11, {2, 2}, lower_cumulative, SUM},
    {"Hardmax", 1, {1, 1}, lower_softmax, HARDMAX},
    {"LogCumSumExp", 29, {1, 1}, lower_log_cum_sum_exp},
    {"LogSoftmax", 1, {1, 1}, lower_softmax, LOG_SOFTMAX},
    {"ReduceL1", 1, {1, 2}, lower_mapped_sum, L1},
    {"ReduceL2", 1, {1, 2}, lower_mapped_sum, L2},
    {"ReduceLogSum", 1, {1, 2}, lower_mapped_sum, LOG_SUM},
    {"ReduceLogSumExp", 1, {1, 2}, lower_mapped_sum, LOG_SUM_EXP},
    {"ReduceMax", 1, {1, 2}, lower_reduce, RN_REDUCE_MAX},
    {"ReduceMean", 1, {1, 2}, lower_reduce, RN_REDUCE_MEAN},
    {"ReduceMin", 1, {1, 2}, lower_reduce, RN_REDUCE_MIN},
    {"ReduceProd", 1, {1, 2}, lower_reduce, RN_REDUCE_PRODUCT},
    {"ReduceSum", 1, {1, 2}, lower_reduce, RN_REDUCE_SUM},
    {"ReduceSumSquare", 1, {1, 2}, lower_mapped_sum, SUM_SQUARE},
    {"Softmax", 1, {1, 1}, lower_softmax, SOFTMAX},
    {0},
};
