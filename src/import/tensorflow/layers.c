/* layers.c: matrix products, normalisations and reductions. */
#include "import/einsum.h"
#include "import/tensorflow/operators.h"
#include "ops/cumulative.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/softmax.h"
#include "ops/sort.h"

/* ---- Products ---- */

static rn_value *lower_matmul(rn_builder *b, const rn_tf_node *n)
{
    rn_matmul_attrs attrs = {rn_tf_int(b, n, "transpose_a") || rn_tf_int(b, n, "adj_x"),
                             rn_tf_int(b, n, "transpose_b") || rn_tf_int(b, n, "adj_y")};
    if (n->in[0]->type == RN_I64)
        attrs.sum_type = RN_I64;
    rn_value *y = rn_matmul(b, n->in[0], n->in[1], NULL, &attrs);
    return rn_cast(b, y, rn_tf_type(b, n, "Tout", n->in[0]->type));
}

static rn_value *lower_einsum(rn_builder *b, const rn_tf_node *n)
{
    return rn_einsum(b, rn_attr_string(b, n->source, "equation", ""), n->in, n->count);
}

/* ---- Normalisations ---- */

static int channel_axis(rn_builder *b, const rn_tf_node *n)
{
    return rn_check_axis(b, rn_tf_channels_first(n->source) ? 1 : -1, n->in[0]->shape.rank);
}

static rn_value *per_channel(rn_builder *b, const rn_tf_node *n, int input)
{
    return rn_along_axis(b, n->in[input], channel_axis(b, n), n->in[0]->shape.rank);
}

static rn_value *lower_bias_add(rn_builder *b, const rn_tf_node *n)
{
    return rn_add(b, n->in[0], per_channel(b, n, 1));
}

/* `gain` may be NULL. */
static rn_value *normalise(rn_builder *b, rn_value *x, rn_value *mean, rn_value *variance,
                           float epsilon, rn_value *gain, rn_value *bias)
{
    rn_value *deviation =
        rn_unary(b, RN_EXPR_SQRT, rn_with_scalar(b, RN_EXPR_ADD, variance, epsilon));
    gain = rn_div(b, gain ? gain : rn_scalar_like(b, deviation, 1), deviation);
    return rn_add(b, rn_mul(b, x, gain), rn_sub(b, bias, rn_mul(b, mean, gain)));
}

/* Layer and instance norms are written as batch norms in training, which measure their input. */
static rn_value *lower_fused_batch_norm(rn_builder *b, const rn_tf_node *n)
{
    enum { X, GAIN, BIAS, MEAN, VARIANCE };
    rn_value *x = n->in[X], *gain = per_channel(b, n, GAIN), *bias = per_channel(b, n, BIAS);
    float epsilon = rn_attr_float(b, n->source, "epsilon", 1e-4f);
    if (!rn_attr_int(b, n->source, "is_training", true))
        return normalise(b, x, per_channel(b, n, MEAN), per_channel(b, n, VARIANCE), epsilon, gain,
                         bias);
    rn_norm_attrs attrs = {rn_axes_range(0, x->shape.rank) & ~rn_axis(channel_axis(b, n)), true,
                           epsilon};
    return rn_add(b, rn_mul(b, rn_norm(b, x, &attrs), gain), bias);
}

static rn_value *lower_global_batch_norm(rn_builder *b, const rn_tf_node *n)
{
    enum { X, MEAN, VARIANCE, BIAS, GAIN };
    return normalise(b, n->in[X], n->in[MEAN], n->in[VARIANCE],
                     rn_attr_float(b, n->source, "variance_epsilon", 0),
                     rn_tf_int(b, n, "scale_after_normalization") ? n->in[GAIN] : NULL,
                     n->in[BIAS]);
}

static rn_value *lower_local_norm(rn_builder *b, const rn_tf_node *n)
{
    const rn_source_node *node = n->source;
    return rn_tf_local_norm(b, n->in[0], rn_attr_int(b, node, "depth_radius", 5),
                            rn_attr_float(b, node, "bias", 1), rn_attr_float(b, node, "alpha", 1),
                            rn_attr_float(b, node, "beta", 0.5f));
}

static rn_value *lower_softmax(rn_builder *b, const rn_tf_node *n)
{
    return rn_softmax(b, n->in[0], rn_check_axis(b, -1, n->in[0]->shape.rank), n->variant);
}

/* ---- Reductions ---- */

static rn_value *reduce(rn_builder *b, const rn_tf_node *n, rn_value *x)
{
    int rank = x->shape.rank;
    rn_axes axes = rank ? rn_check_axes(b, rn_read_ints(b, n->in[1]), rn_count(n->in[1]), rank) : 0;
    rn_value *y = rn_reduce(b, x, (rn_reduce_kind)n->variant, axes);
    return rn_tf_int(b, n, "keep_dims") ? y : rn_squeeze(b, y, axes);
}

static rn_value *lower_reduce(rn_builder *b, const rn_tf_node *n)
{
    return reduce(b, n, n->in[0]);
}

static rn_value *lower_euclidean_norm(rn_builder *b, const rn_tf_node *n)
{
    return rn_unary(b, RN_EXPR_SQRT, reduce(b, n, rn_mul(b, n->in[0], n->in[0])));
}

static int read_axis(rn_builder *b, const rn_tf_node *n)
{
    return rn_check_axis(b, rn_read_int(b, n->in[1]), n->in[0]->shape.rank);
}

static rn_value *lower_arg_reduce(rn_builder *b, const rn_tf_node *n)
{
    int axis = read_axis(b, n);
    rn_value *x = n->in[0]->type == RN_BOOL ? rn_cast(b, n->in[0], RN_U8) : n->in[0];
    rn_value *index = rn_arg_reduce(b, x, (rn_reduce_kind)n->variant, axis, false);
    return rn_cast(b, rn_squeeze(b, index, rn_axis(axis)), rn_tf_type(b, n, "output_type", RN_I64));
}

static rn_value *lower_cumulative(rn_builder *b, const rn_tf_node *n)
{
    rn_cumulative_attrs attrs = {read_axis(b, n), n->variant, rn_tf_int(b, n, "exclusive"),
                                 rn_tf_int(b, n, "reverse")};
    return rn_cumulative(b, n->in[0], &attrs);
}

static rn_value *lower_top_k(rn_builder *b, const rn_tf_node *n)
{
    int64_t count = n->in[1] ? rn_read_int(b, n->in[1]) : rn_tf_int(b, n, "k");
    rn_sort_attrs attrs = {rn_check_axis(b, -1, n->in[0]->shape.rank), count, .descending = true};
    rn_node *sort = rn_sort(b, n->in[0], &attrs);
    n->out[1] = rn_cast(b, sort->out[1], rn_tf_type(b, n, "index_type", RN_I32));
    return sort->out[0];
}

const rn_tf_operator rn_tf_layers_operators[] = {
    {"MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", lower_matmul, 2},
    {"Einsum", lower_einsum, 1},
    {"BiasAdd BiasAddV1", lower_bias_add, 2, 0, RN_TF_POINTWISE},
    {"FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", lower_fused_batch_norm, 5, .outputs = "y"},
    {"BatchNormWithGlobalNormalization", lower_global_batch_norm, 5},
    {"LRN", lower_local_norm, 1},
    {"Softmax", lower_softmax, 1, false},
    {"LogSoftmax", lower_softmax, 1, true},
    {"Sum", lower_reduce, 2, RN_REDUCE_SUM},
    {"Mean", lower_reduce, 2, RN_REDUCE_MEAN},
    {"Prod", lower_reduce, 2, RN_REDUCE_PRODUCT},
    {"Max Any", lower_reduce, 2, RN_REDUCE_MAX},
    {"Min All", lower_reduce, 2, RN_REDUCE_MIN},
    {"EuclideanNorm", lower_euclidean_norm, 2, RN_REDUCE_SUM},
    {"ArgMax", lower_arg_reduce, 2, RN_REDUCE_ARG_MAX},
    {"ArgMin", lower_arg_reduce, 2, RN_REDUCE_ARG_MIN},
    {"Cumsum", lower_cumulative, 2, false},
    {"Cumprod", lower_cumulative, 2, true},
    {"TopK TopKV2", lower_top_k, 1, .outputs = "values indices"},
    {0},
};
