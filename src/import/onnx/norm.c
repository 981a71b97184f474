/* norm.c: the normalisations. Statistics are never kept in less than float32. */
#include "import/onnx/norm.h"

#include <inttypes.h>

#include "import/onnx/operators.h"
#include "ops/map.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/reshape.h"

typedef struct {
    rn_value *mean, *variance;
} moments;

static moments measure(rn_builder *b, rn_value *x, rn_axes axes, bool centered)
{
    x = rn_onnx_widen(b, x);
    rn_value *mean = rn_reduce(b, x, RN_REDUCE_MEAN, axes);
    rn_value *deviation = centered ? rn_sub(b, x, mean) : x;
    return (moments){mean, rn_reduce(b, rn_mul(b, deviation, deviation), RN_REDUCE_MEAN, axes)};
}

static double epsilon_of(rn_builder *b, const rn_source_node *node)
{
    return rn_attr_float(b, node, "epsilon", 1e-5f);
}

static rn_value *deviation_of(rn_builder *b, rn_value *variance, double epsilon)
{
    return rn_unary(b, RN_EXPR_SQRT, rn_with_scalar(b, RN_EXPR_ADD, variance, epsilon));
}

/* A parameter with an entry for each channel, ready to combine with x [N, C, ...]. Before opset 9,
 * that of a batch norm may have the spatial axes too. */
static rn_value *per_channel(rn_builder *b, rn_value *parameter, const rn_value *x)
{
    parameter = rn_cast(b, parameter, rn_compute_type(x->type));
    if (x->shape.rank < 2 || parameter->shape.rank > 1)
        return parameter;
    rn_onnx_check_shape(b, parameter, "a parameter", RN_SHAPE(rn_dim(x, 1)));
    return rn_along_axis(b, parameter, 1, x->shape.rank);
}

static rn_value *running_average(rn_builder *b, rn_value *old, rn_value *now, double momentum)
{
    now = rn_with_scalar(b, RN_EXPR_MUL, rn_reshape(b, now, old->shape), 1 - momentum);
    return rn_add(b, rn_with_scalar(b, RN_EXPR_MUL, old, momentum), rn_cast(b, now, old->type));
}

static void lower_batch_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    rn_value *x = in[0];
    moments stats = {per_channel(b, in[3], x), per_channel(b, in[4], x)};
    if (rn_attr_int(b, node, "training_mode", 0)) {
        double momentum = rn_attr_float(b, node, "momentum", 0.9f);
        stats = measure(b, x, rn_axes_range(0, x->shape.rank) & ~rn_axis(1), true);
        out[1] = running_average(b, in[3], stats.mean, momentum);
        out[2] = running_average(b, in[4], stats.variance, momentum);
    } else if (rn_onnx_wants(node, 1)) {
        rn_refuse(b, "the training outputs are supported only with 'training_mode'");
    }
    rn_value *gain =
        rn_div(b, per_channel(b, in[1], x), deviation_of(b, stats.variance, epsilon_of(b, node)));
    rn_value *offset = rn_sub(b, per_channel(b, in[2], x), rn_mul(b, stats.mean, gain));
    out[0] = rn_add(b, rn_mul(b, x, gain), offset);
}

static void lower_instance_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                                rn_value **out)
{
    rn_value *x = in[0];
    rn_onnx_check_rank(b, x, "the input", 3, RN_MAX_RANK);
    rn_norm_attrs attrs = {rn_axes_range(2, x->shape.rank), true, epsilon_of(b, node)};
    out[0] = rn_add(b, rn_mul(b, rn_norm(b, x, &attrs), per_channel(b, in[1], x)),
                    per_channel(b, in[2], x));
}

rn_value *rn_onnx_group_norm(rn_builder *b, const rn_source_node *node, rn_value *x, int64_t groups,
                             rn_value *scale, rn_value *bias)
{
    rn_onnx_check_rank(b, x, "the input", 2, RN_MAX_RANK);
    int64_t channels = rn_dim(x, 1);
    rn_require(b, groups >= 1 && channels % groups == 0,
               "cannot split %" PRId64 " channels into %" PRId64 " groups", channels, groups);
    rn_value *y = rn_reshape(b, x,
                             RN_SHAPE(rn_dim(x, 0), groups, channels / groups,
                                      rn_shape_product(&x->shape, 2, x->shape.rank)));
    rn_shape each = RN_SHAPE(groups, rn_count(scale) == groups ? 1 : channels / groups, 1);
    y = rn_norm(b, y, &(rn_norm_attrs){rn_axes_range(2, 4), true, epsilon_of(b, node)});
    y = rn_add(b, rn_mul(b, y, rn_reshape(b, scale, each)), rn_reshape(b, bias, each));
    return rn_reshape(b, y, x->shape);
}

static void lower_group_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    int64_t groups = rn_onnx_required_int(b, node, "num_groups");
    out[0] = rn_onnx_group_norm(b, node, in[0], groups, in[1], in[2]);
}

enum { UNCENTERED, CENTERED };

static void lower_layer_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    rn_value *x = in[0], *scale = in[1];
    rn_norm_attrs attrs = {rn_axes_range(rn_onnx_axis(b, node, -1, x->shape.rank), x->shape.rank),
                           rn_onnx_variant(node) == CENTERED, epsilon_of(b, node)};
    out[0] = rn_mul(b, rn_cast(b, rn_norm(b, x, &attrs), scale->type), scale);
    if (in[2])
        out[0] = rn_add(b, out[0], in[2]);
    if (node->output_count == 1)
        return;

    rn_type stash = rn_onnx_type_attr(b, node, "stash_type", RN_F32);
    moments stats = measure(b, x, attrs.axes, attrs.centered);
    rn_value *deviation = deviation_of(b, stats.variance, attrs.epsilon);
    rn_value *inverse = rn_cast(b, rn_div(b, rn_scalar_like(b, deviation, 1), deviation), stash);
    out[1] = attrs.centered ? rn_cast(b, stats.mean, stash) : inverse;
    out[2] = inverse;
}

static void lower_mean_variance_norm(rn_builder *b, const rn_source_node *node, rn_value **in,
                                     rn_value **out)
{
    static const int64_t all_but_channels[] = {0, 2, 3};
    rn_value *x = rn_onnx_widen(b, in[0]);
    rn_onnx_list list = rn_onnx_ints(b, node, NULL, "axes");
    if (!list.at)
        list = (rn_onnx_list){all_but_channels, RN_COUNT_OF(all_but_channels)};
    rn_axes axes = list.count ? rn_check_axes(b, list.at, list.count, x->shape.rank)
                              : rn_axes_range(0, x->shape.rank);
    moments stats = measure(b, x, axes, true);
    rn_value *divisor = rn_with_scalar(b, RN_EXPR_ADD, rn_unary(b, RN_EXPR_SQRT, stats.variance),
                                       rn_attr_float(b, node, "epsilon", 1e-9f));
    out[0] = rn_cast(b, rn_div(b, rn_sub(b, x, stats.mean), divisor), in[0]->type);
}

static void lower_lp_norm(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_value *x = rn_onnx_widen(b, in[0]);
    rn_axes axes = rn_axis(rn_onnx_axis(b, node, -1, x->shape.rank));
    int64_t p = rn_attr_int(b, node, "p", 2);
    rn_require(b, p == 1 || p == 2, "'p' is %" PRId64 ", not 1 or 2", p);
    rn_value *terms = p == 1 ? rn_unary(b, RN_EXPR_ABS, x) : rn_mul(b, x, x);
    rn_value *sum = rn_reduce(b, terms, RN_REDUCE_SUM, axes);
    rn_value *norm = p == 1 ? sum : rn_unary(b, RN_EXPR_SQRT, sum);
    rn_value *y =
        rn_onnx_keep_where(b, rn_with_scalar(b, RN_EXPR_NE, norm, 0), rn_div(b, x, norm), 0);
    out[0] = rn_cast(b, y, in[0]->type);
}

static void lower_lrn(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_check_rank(b, in[0], "the input", 2, RN_MAX_RANK);
    int64_t size = rn_onnx_required_int(b, node, "size");
    rn_require(b, size >= 1, "'size' is %" PRId64, size);
    rn_value *x = rn_onnx_three_axes(b, rn_onnx_widen(b, in[0]), 1, 2);
    rn_pool_attrs across_channels = {RN_POOL_SUM, {1, {{size, 1, 1, (size - 1) / 2, size / 2}}}};
    rn_value *sum = rn_pooling(b, rn_mul(b, x, x), &across_channels);
    sum =
        rn_with_scalar(b, RN_EXPR_MUL, sum, rn_attr_float(b, node, "alpha", 1e-4f) / (double)size);
    sum = rn_with_scalar(b, RN_EXPR_ADD, sum, rn_attr_float(b, node, "bias", 1));
    sum = rn_with_scalar(b, RN_EXPR_POW, sum, rn_attr_float(b, node, "beta", 0.75f));
    out[0] = rn_reshape(b, rn_cast(b, rn_div(b, x, sum), in[0]->type), in[0]->shape);
}

/* ONNX Runtime's optimiser writes the layer norms into files of any opset. */
const rn_onnx_op rn_onnx_norm_ops[] = {
    {"BatchNormalization", 7, {5, 5}, lower_batch_norm},
    {"GroupNormalization", 18, {3, 3}, lower_group_norm},
    {"InstanceNormalization", 6, {3, 3}, lower_instance_norm},
    {"LayerNormalization", 1, {2, 3}, lower_layer_norm, CENTERED},
    {"LpNormalization", 1, {1, 1}, lower_lp_norm},
    {"LRN", 1, {1, 1}, lower_lrn},
    {"MeanVarianceNormalization", 9, {1, 1}, lower_mean_variance_norm},
    {"RMSNormalization", 23, {2, 2}, lower_layer_norm, UNCENTERED},
    {"SimplifiedLayerNormalization", 1, {2, 2}, lower_layer_norm, UNCENTERED},
    {0},
};
