/* recognise.c: finds norms and softmax where a model spells them out. Each rule removes a reduce,
 * or a map after one.
 */
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/softmax.h"
#include "passes/match.h"
#include "passes/rewrite.h"

/* If `value` is this kind of reduce: its input, and its axes. Otherwise NULL. */
static rn_value *reduced(const rn_value *value, rn_reduce_kind kind, rn_axes *axes)
{
    const rn_node *reduce = rn_plain(value, &rn_op_reduce);
    const rn_reduce_attrs *attrs = reduce ? reduce->attrs : NULL;
    if (!attrs || attrs->kind != kind)
        return NULL;
    *axes = attrs->axes;
    return reduce->in[0];
}

/* sum(x) / n = sum(x) * (1 / n) = mean(x), for floats. The other rules look for the mean. */
static rn_value *recognise_mean(rn_builder *b, const rn_node *map)
{
    bool divides = rn_computed_by(map->out[0], RN_EXPR_DIV);
    rn_axes axes = 0;
    rn_value *x = divides || rn_computed_by(map->out[0], RN_EXPR_MUL)
                      ? reduced(map->in[0], RN_REDUCE_SUM, &axes)
                      : NULL;
    if (!x || x->type != RN_F32 || !rn_used_once(map->in[0]) ||
        !rn_same_form(map->in[0], map->out[0]))
        return NULL;
    float count = (float)rn_count(x) / (float)rn_count(map->out[0]);
    return count > 0 && rn_is_number(b, map->in[1], divides ? count : 1 / count)
               ? rn_reduce(b, x, RN_REDUCE_MEAN, axes)
               : NULL;
}

/* If `value` is x - reduce(x) over these axes: x. Otherwise NULL. */
static rn_value *less_its_reduction(const rn_value *value, rn_reduce_kind kind, rn_axes axes)
{
    const rn_node *sub = rn_computed_by(value, RN_EXPR_SUB);
    rn_axes found = 0;
    return sub && reduced(sub->in[1], kind, &found) == sub->in[0] && found == axes ? sub->in[0]
                                                                                   : NULL;
}

/* If `value` is sqrt(mean(d * d) + epsilon): d, and the attributes of its norm. Otherwise NULL. */
static rn_value *root_mean_square_of(rn_builder *b, const rn_value *value, rn_norm_attrs *attrs)
{
    const rn_node *root = rn_computed_by(value, RN_EXPR_SQRT);
    const rn_node *add = root ? rn_computed_by(root->in[0], RN_EXPR_ADD) : NULL;
    if (!add)
        return NULL;

    int side = add->in[0]->constant;
    rn_value *epsilon = add->in[1 - side];
    const rn_value *squares = reduced(add->in[side], RN_REDUCE_MEAN, &attrs->axes);
    const rn_node *square = squares ? rn_computed_by(squares, RN_EXPR_MUL) : NULL;
    bool matches = square && square->in[0] == square->in[1] &&
                   rn_shape_equal(&value->shape, &add->in[side]->shape) && rn_count(epsilon) == 1 &&
                   rn_is_uniform(b, epsilon, &attrs->epsilon) && attrs->epsilon >= 0;
    return matches ? square->in[0] : NULL;
}

/* The same for 1 / sqrt(mean(d * d) + epsilon). */
static rn_value *inverse_root_mean_square_of(rn_builder *b, const rn_value *value,
                                             rn_norm_attrs *attrs)
{
    const rn_node *div = rn_computed_by(value, RN_EXPR_DIV);
    if (!div || !rn_same_form(div->in[1], value) || !rn_is_number(b, div->in[0], 1))
        return NULL;
    return root_mean_square_of(b, div->in[1], attrs);
}

/* d / sqrt(mean(d * d) + epsilon) = d * (1 / sqrt(...)) = norm(d) */
static rn_value *recognise_norm(rn_builder *b, const rn_node *map)
{
    rn_norm_attrs attrs = {0};
    rn_value *d = NULL;
    int side = 0; /* of d */
    if (rn_computed_by(map->out[0], RN_EXPR_DIV)) {
        d = root_mean_square_of(b, map->in[1], &attrs);
    } else if (rn_computed_by(map->out[0], RN_EXPR_MUL)) {
        side = rn_count(map->in[0]) < rn_count(map->in[1]);
        d = inverse_root_mean_square_of(b, map->in[1 - side], &attrs);
    }
    return d && d == map->in[side] && rn_same_form(d, map->out[0]) ? rn_norm(b, d, &attrs) : NULL;
}

/* norm(x - mean(x)) = centred norm(x) */
static rn_value *recognise_centring(rn_builder *b, const rn_node *norm)
{
    rn_norm_attrs attrs = *(const rn_norm_attrs *)norm->attrs;
    rn_value *x = less_its_reduction(norm->in[0], RN_REDUCE_MEAN, attrs.axes);
    attrs.centered = true;
    return x && rn_same_form(x, norm->out[0]) ? rn_norm(b, x, &attrs) : NULL;
}

/* If `value` is factor * y, in either order: y. Otherwise NULL. */
static rn_value *cofactor(const rn_value *value, const rn_value *factor)
{
    const rn_node *mul = rn_computed_by(value, RN_EXPR_MUL);
    if (!mul || (mul->in[0] != factor && mul->in[1] != factor))
        return NULL;
    return mul->in[mul->in[0] == factor];
}

/* x * s + (bias - mean(x) * s) = norm(x) * gain + bias, where s = gain / sqrt(variance + epsilon).
 * This is how TensorFlow spells it. */
static rn_value *recognise_distributed_norm(rn_builder *b, const rn_node *add)
{
    if (!rn_computed_by(add->out[0], RN_EXPR_ADD))
        return NULL;
    const rn_node *scaled = rn_computed_by(add->in[0], RN_EXPR_MUL);
    const rn_node *shift = scaled ? rn_computed_by(add->in[1], RN_EXPR_SUB) : NULL;
    if (!shift)
        return NULL;

    rn_value *x = scaled->in[0], *scale = scaled->in[1], *gain = NULL;
    const rn_value *mean = cofactor(shift->in[1], scale);
    const rn_node *gained = rn_computed_by(scale, RN_EXPR_MUL);
    if (gained) {
        scale = gained->in[0];
        gain = gained->in[1];
    }
    rn_norm_attrs attrs = {.centered = true};
    const rn_value *d = inverse_root_mean_square_of(b, scale, &attrs);
    if (!d || less_its_reduction(d, RN_REDUCE_MEAN, attrs.axes) != x ||
        d->producer->in[1] != mean || !rn_same_form(x, add->out[0]))
        return NULL;

    rn_value *y = rn_norm(b, x, &attrs);
    return rn_add(b, gain ? rn_mul(b, y, gain) : y, shift->in[0]);
}

/* norm(reshape(x)) = reshape(norm(x)) over the last axes of x, one of which may have to be split.
 * Exporters flatten a group norm's channels with its pixels, and that fixes their order. The norm
 * gains axes each time, so this terminates. */
static rn_value *unflatten_norm(rn_builder *b, const rn_node *norm)
{
    rn_norm_attrs attrs = *(const rn_norm_attrs *)norm->attrs;
    rn_value *flat = norm->in[0], *x = rn_unshaped(flat);
    if (x == flat || x->shape.rank >= RN_MAX_RANK || flat->shape.rank < 1 ||
        attrs.axes != rn_axis(flat->shape.rank - 1))
        return NULL;

    int split = x->shape.rank - 1;
    int64_t left = rn_dim(flat, -1);
    while (split > 0 && left > rn_dim(x, split) && left % rn_dim(x, split) == 0)
        left /= rn_dim(x, split--);
    if (split >= x->shape.rank - 1 || rn_dim(x, split) % left != 0)
        return NULL;

    rn_shape shape = {0};
    attrs.axes = 0;
    for (int k = 0; k < x->shape.rank; k++) {
        if (k == split)
            rn_push_dim(b, &shape, rn_dim(x, k) / left);
        rn_push_dim(b, &shape, k == split ? left : rn_dim(x, k));
        attrs.axes |= k >= split ? rn_axis(k + 1) : 0;
    }
    return rn_reshape(b, rn_norm(b, rn_reshape(b, x, shape), &attrs), flat->shape);
}

/* If `sum` is sum(exp(d)) along one axis: the softmax that equals `result`. Otherwise NULL. Where d
 * is not x - max(x), softmax differs only if the plain formula overflows. */
static rn_value *softmax_with(rn_builder *b, rn_value *d, const rn_value *sum,
                              const rn_value *result, bool log)
{
    rn_axes axes = 0;
    const rn_value *powers = reduced(sum, RN_REDUCE_SUM, &axes);
    const rn_node *power = powers ? rn_computed_by(powers, RN_EXPR_EXP) : NULL;
    if (!power || power->in[0] != d)
        return NULL;

    rn_value *x = less_its_reduction(d, RN_REDUCE_MAX, axes);
    x = x ? x : d;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (axes == rn_axis(axis) && rn_same_form(x, result))
            return rn_softmax(b, x, axis, log);
    return NULL;
}

/* exp(d) / sum(exp(d)) = softmax(x), where d = x - max(x). */
static rn_value *recognise_softmax(rn_builder *b, const rn_node *div)
{
    if (!rn_computed_by(div->out[0], RN_EXPR_DIV))
        return NULL;
    const rn_node *power = rn_computed_by(div->in[0], RN_EXPR_EXP);
    return power ? softmax_with(b, power->in[0], div->in[1], div->out[0], false) : NULL;
}

/* d - log(sum(exp(d))) = log softmax(x), likewise. */
static rn_value *recognise_log_softmax(rn_builder *b, const rn_node *sub)
{
    if (!rn_computed_by(sub->out[0], RN_EXPR_SUB))
        return NULL;
    const rn_node *log = rn_computed_by(sub->in[1], RN_EXPR_LOG);
    return log ? softmax_with(b, sub->in[0], log->in[0], sub->out[0], true) : NULL;
}

const rn_rule rn_recognition_rules[] = {
    {&rn_op_map, recognise_mean},
    {&rn_op_map, recognise_norm},
    {&rn_op_map, recognise_distributed_norm},
    {&rn_op_map, recognise_softmax},
    {&rn_op_map, recognise_log_softmax},
    {&rn_op_norm, recognise_centring},
    {&rn_op_norm, unflatten_norm},
    {0},
};
