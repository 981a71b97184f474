/* reduce.c: reductions, running sums and the largest elements along an axis. */
#include <math.h>

#include "import/tflite/quantized.h"
#include "ops/cumulative.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/sort.h"

/* Folds the division by `count` into a factor, keeping as many of its bits as fit. */
static rn_tfl_factor divide_factor(rn_tfl_factor factor, int64_t count)
{
    int bits = (int)rn_min_i64(ilogb((double)count), rn_min_i64(32, 31 + factor.shift));
    return (rn_tfl_factor){(int32_t)(((int64_t)factor.multiplier << bits) / count),
                           factor.shift - bits};
}

static rn_value *quantized_sum(rn_builder *b, const rn_tfl_node *n, rn_axes axes, bool mean)
{
    rn_tfl_affine from = rn_tfl_input_affine(b, n, 0), to = rn_tfl_output_affine(b, n);
    rn_value *sum = rn_reduce(b, rn_tfl_centered(b, n->in[0], from), RN_REDUCE_SUM, axes);
    rn_tfl_factor factor = rn_tfl_factor_of(b, (double)from.scale / to.scale);
    if (mean && rn_count(n->in[0]) > 0)
        factor = divide_factor(factor, rn_count(n->in[0]) / rn_count(sum));

    rn_value *multiplier = rn_scalar_int(b, RN_I32, factor.multiplier);
    rn_value *shift = rn_scalar_int(b, RN_I32, factor.shift);
    rn_value *y = mean ? rn_rescale(b, sum, rn_from_shape(multiplier), rn_from_shape(shift))
                       : rn_rescale(b, sum, multiplier, shift);
    return rn_tfl_store(b, y, to, RN_TFL_NO_ACTIVATION);
}

static rn_value *reduce(rn_builder *b, const rn_tfl_node *n, rn_reduce_kind kind, rn_axes axes)
{
    if (n->in[0]->type == RN_BOOL && (kind == RN_REDUCE_SUM || kind == RN_REDUCE_PRODUCT))
        kind = kind == RN_REDUCE_SUM ? RN_REDUCE_MAX : RN_REDUCE_MIN;
    if (!rn_tfl_is_quantized(n, 0) || kind == RN_REDUCE_MIN || kind == RN_REDUCE_MAX)
        return rn_reduce(b, n->in[0], kind, axes);
    if (kind != RN_REDUCE_PRODUCT)
        return quantized_sum(b, n, axes, kind == RN_REDUCE_MEAN);
    rn_value *product = rn_reduce(b, rn_tfl_real_input(b, n, 0), kind, axes);
    return rn_tfl_quantize(b, product, rn_tfl_output_affine(b, n));
}

static rn_value *lower_reduce(rn_builder *b, const rn_tfl_node *n)
{
    int rank = n->in[0]->shape.rank;
    rn_axes axes = rank ? rn_check_axes(b, rn_read_ints(b, n->in[1]), rn_count(n->in[1]), rank) : 0;
    rn_value *y = reduce(b, n, (rn_reduce_kind)rn_tfl_variant(n), axes);
    return rn_tfl_int(b, n, "keep_dims") ? y : rn_squeeze(b, y, axes);
}

static int read_axis(rn_builder *b, const rn_tfl_node *n)
{
    return rn_check_axis(b, rn_read_int(b, n->in[1]), n->in[0]->shape.rank);
}

static rn_value *lower_arg_reduce(rn_builder *b, const rn_tfl_node *n)
{
    int axis = read_axis(b, n);
    rn_value *x = n->in[0]->type == RN_BOOL ? rn_cast(b, n->in[0], RN_U8) : n->in[0];
    rn_value *index = rn_arg_reduce(b, x, (rn_reduce_kind)rn_tfl_variant(n), axis, false);
    return rn_cast(b, rn_squeeze(b, index, rn_axis(axis)), rn_tfl_output(b, n, 0)->type);
}

static rn_value *lower_cumsum(rn_builder *b, const rn_tfl_node *n)
{
    rn_cumulative_attrs attrs = {.axis = read_axis(b, n),
                                 .exclusive = rn_tfl_int(b, n, "exclusive"),
                                 .reverse = rn_tfl_int(b, n, "reverse")};
    return rn_cumulative(b, n->in[0], &attrs);
}

static rn_value *lower_top_k(rn_builder *b, const rn_tfl_node *n)
{
    rn_sort_attrs attrs = {rn_check_axis(b, -1, n->in[0]->shape.rank), rn_read_int(b, n->in[1]),
                           .descending = true};
    rn_node *sort = rn_sort(b, n->in[0], &attrs);
    n->out[1] = rn_cast(b, sort->out[1], rn_tfl_output(b, n, 1)->type);
    return sort->out[0];
}

static const rn_tfl_option reduce_options[] = {{"keep_dims", RN_TFL_BYTE, 0}, {0}};

const rn_tfl_operator rn_tfl_reduce_operators[] = {
    {"SUM", lower_reduce, 2, reduce_options, RN_REDUCE_SUM},
    {"MEAN", lower_reduce, 2, reduce_options, RN_REDUCE_MEAN},
    {"REDUCE_PROD", lower_reduce, 2, reduce_options, RN_REDUCE_PRODUCT},
    {"REDUCE_MAX", lower_reduce, 2, reduce_options, RN_REDUCE_MAX},
    {"REDUCE_MIN", lower_reduce, 2, reduce_options, RN_REDUCE_MIN},
    {"REDUCE_ANY", lower_reduce, 2, reduce_options, RN_REDUCE_MAX},
    {"REDUCE_ALL", lower_reduce, 2, reduce_options, RN_REDUCE_MIN},
    {"ARG_MAX", lower_arg_reduce, 2, .variant = RN_REDUCE_ARG_MAX},
    {"ARG_MIN", lower_arg_reduce, 2, .variant = RN_REDUCE_ARG_MIN},
    {"CUMSUM", lower_cumsum, 2,
     RN_TFL_OPTIONS({"exclusive", RN_TFL_BYTE, 0}, {"reverse", RN_TFL_BYTE, 1})},
    {"TOPK_V2", lower_top_k, 2},
    {0},
};
