/* padding.c: rebuilds a graph with room on the axes that grow, and with the length as data.
 *
 * What lies beyond the meaningful start of such an axis is its tail, and may be anything. Most
 * operators carry tails along harmlessly. Those that combine an axis mask its tail first. */
#include <math.h>
#include <string.h>

#include "graph/edit.h"
#include "ops/attention.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/evaluate.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/overwrite.h"
#include "ops/pad.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/softmax.h"
#include "passes/lengths.h"
#include "passes/match.h"

/* A tensor that grows along two axes, such as a square mask, is not worth more elements. */
#define MAX_SQUARE ((int64_t)1 << 24)

typedef struct {
    rn_builder builder, *b;
    const rn_trend *trend;
    int64_t longest, capacity;
    rn_value *steps;   /* the length less the base's, an RN_I32 scalar */
    rn_value **padded; /* by the base's ids */
} padder;

static void require(const padder *p, bool condition, const rn_node *node)
{
    if (!condition)
        rn_refuse(p->b, "%s '%s' cannot take a length as data", node->op->name,
                  node->name ? node->name : "");
}

static rn_axes growing_axes(const padder *p, const rn_value *value)
{
    rn_axes axes = 0;
    for (int k = 0; value && k < value->shape.rank; k++)
        axes |= rn_slope(p->trend, value, k) != 0 ? rn_axis(k) : 0;
    return axes;
}

static bool grows(const padder *p, const rn_value *value, int axis)
{
    return rn_slope(p->trend, value, axis) != 0;
}

static rn_shape padded_shape(const padder *p, const rn_value *value)
{
    rn_shape shape = value->shape;
    int count = 0;
    for (int k = 0; k < shape.rank; k++) {
        int64_t slope = rn_slope(p->trend, value, k);
        if (slope < 0)
            rn_refuse(p->b, "a tensor shrinks as the length grows");
        int64_t most =
            shape.dims[k] + rn_check_product(p->b, slope, p->longest - p->trend->base.length);
        shape.dims[k] = slope > 0 ? rn_max_i64(most, p->capacity) : most;
        count += slope > 0;
    }
    shape = rn_check_shape(p->b, shape.dims, shape.rank);
    if (count > 0 && rn_shape_count(&shape) > (count > 1 ? MAX_SQUARE : INT32_MAX))
        rn_refuse(p->b, "a tensor would need too much room");
    return shape;
}

/* ---- Numbers at run time, as RN_I32 ---- */

static rn_value *number(const padder *p, int64_t value)
{
    return rn_scalar_int(p->b, RN_I32, value);
}

static rn_value *linear(const padder *p, int64_t base, int64_t next)
{
    if (next == base)
        return number(p, base);
    return rn_add(p->b, rn_mul(p->b, p->steps, number(p, next - base)), number(p, base));
}

static rn_value *extent_of(const padder *p, const rn_value *value, int axis)
{
    return linear(p, value->shape.dims[axis], p->trend->twins[value->id]->shape.dims[axis]);
}

static rn_value *clamped(const padder *p, rn_value *index, int64_t extent)
{
    return rn_max(p->b, rn_min(p->b, index, number(p, extent - 1)), number(p, 0));
}

static rn_value *varying_numbers(const padder *p, const rn_value *value)
{
    rn_builder *b = p->b;
    rn_value *base = rn_constant(b, value->type, value->shape, value->data);
    rn_value *next = rn_constant(b, value->type, value->shape, p->trend->twins[value->id]->data);
    return rn_add(b, rn_mul(b, rn_cast(b, p->steps, value->type), rn_sub(b, next, base)), base);
}

/* The padded form of a value of the base; what does not depend on the length is copied as it is. */
static rn_value *padded_value(const padder *p, const rn_value *value)
{
    if (!value || p->padded[value->id])
        return value ? p->padded[value->id] : NULL;
    if (!value->producer && rn_numbers_vary(p->trend, value))
        return p->padded[value->id] = varying_numbers(p, value);
    return rn_graph_import(p->b, value, p->padded);
}

/* The padded value, with `fill` in the tails of `axes`. */
static rn_value *masked(const padder *p, const rn_value *value, rn_axes axes, rn_value *fill)
{
    rn_value *x = padded_value(p, value);
    for (int k = 0; k < x->shape.rank; k++) {
        if (!rn_axes_has(axes, k) || !grows(p, value, k))
            continue;
        rn_value *places = rn_axis_index(p->b, RN_I32, &x->shape, k);
        x = rn_select(p->b, rn_less(p->b, places, extent_of(p, value, k)), x, fill);
    }
    return x;
}

static rn_value *masked_with(const padder *p, const rn_value *value, rn_axes axes, double fill)
{
    return masked(p, value, axes, rn_scalar(p->b, value->type, fill));
}

/* ---- Movement ---- */

/* Whether the axes that grow stay whole, with as many elements between them as before. */
static bool keeps_growing_axes(const padder *p, const rn_value *from, const rn_value *to)
{
    const rn_value *values[] = {from, to};
    for (int axes[2] = {0, 0};; axes[0]++, axes[1]++) {
        int64_t between[2] = {1, 1};
        for (int i = 0; i < 2; i++)
            for (; axes[i] < values[i]->shape.rank && !grows(p, values[i], axes[i]); axes[i]++)
                between[i] *= rn_dim(values[i], axes[i]);
        bool ended = axes[0] == from->shape.rank;
        if (between[0] != between[1] || ended != (axes[1] == to->shape.rank))
            return false;
        if (ended)
            return true;
        if (rn_dim(from, axes[0]) != rn_dim(to, axes[1]) ||
            rn_slope(p->trend, from, axes[0]) != rn_slope(p->trend, to, axes[1]))
            return false;
    }
}

/* Any other reshape moves elements, by positions that are worked out in each run. */
static rn_value *pad_reshape(const padder *p, const rn_node *node, rn_value **in)
{
    rn_builder *b = p->b;
    const rn_value *from = node->in[0], *to = node->out[0];
    rn_shape shape = padded_shape(p, to);
    if (keeps_growing_axes(p, from, to))
        return rn_reinterpret(b, in[0], to->type, shape);
    require(p, from->type == to->type, node);

    rn_value *flat = number(p, 0), *position = number(p, 0);
    for (int k = 0; k < shape.rank; k++)
        flat = rn_add(b, rn_mul(b, flat, extent_of(p, to, k)), rn_axis_index(b, RN_I32, &shape, k));
    int64_t stride = 1;
    for (int k = from->shape.rank - 1; k >= 0; stride *= rn_dim(in[0], k--)) {
        rn_value *extent = extent_of(p, from, k), *along = rn_binary(b, RN_EXPR_REM, flat, extent);
        position = rn_add(b, position, rn_mul(b, along, number(p, stride)));
        flat = rn_div(b, flat, extent);
    }
    return rn_gather(b, rn_reshape(b, in[0], RN_SHAPE(stride)), position, 0, 0);
}

/* An axis that starts where the length says, or that would run past its source, is gathered. */
static rn_value *pad_copy(const padder *p, const rn_node *node, rn_value **in)
{
    rn_builder *b = p->b;
    rn_copy_attrs attrs = *(const rn_copy_attrs *)node->attrs;
    const rn_copy_attrs *next = p->trend->twins[node->out[0]->id]->producer->attrs;
    attrs.shape = padded_shape(p, node->out[0]);
    rn_value *x = in[0];
    for (int k = 0; k < attrs.shape.rank && rn_shape_count(&attrs.shape) > 0; k++) {
        int64_t extent = rn_dim(x, attrs.axis[k]), count = attrs.shape.dims[k];
        int64_t last = attrs.start[k] + attrs.step[k] * (count - 1);
        if (attrs.start[k] == next->start[k] && last >= 0 && last < extent)
            continue;
        rn_value *index = rn_mul(b, rn_iota(b, RN_I32, count), number(p, attrs.step[k]));
        index = rn_add(b, index, linear(p, attrs.start[k], next->start[k]));
        x = rn_gather(b, x, clamped(p, index, extent), attrs.axis[k], 0);
        attrs.start[k] = 0;
        attrs.step[k] = 1;
    }
    return rn_copy(b, x, &attrs);
}

/* Each part is written where the one before it ends. */
static rn_value *pad_concat(const padder *p, const rn_node *node, rn_value **in)
{
    rn_builder *b = p->b;
    int axis = ((const rn_concat_attrs *)node->attrs)->axis;
    if (!grows(p, node->out[0], axis))
        return rn_remake(b, node, node->attrs, in);
    int64_t extent = padded_shape(p, node->out[0]).dims[axis];
    rn_value *whole = in[0], *end = extent_of(p, node->in[0], axis);
    for (int i = 1; i < node->in_count; i++) {
        int64_t tail = grows(p, node->in[i], axis) ? rn_dim(in[i], axis) : 0;
        whole =
            rn_slice(b, rn_overwrite(b, whole, in[i], end, axis, extent + tail), axis, 0, extent);
        end = rn_add(b, end, extent_of(p, node->in[i], axis));
    }
    return whole;
}

static rn_value *pad_overwrite(const padder *p, const rn_node *node, rn_value **in)
{
    rn_builder *b = p->b;
    int axis = ((const rn_overwrite_attrs *)node->attrs)->axis;
    require(p, !grows(p, node->in[1], axis), node);
    rn_value *last = rn_sub(b, extent_of(p, node->out[0], axis), number(p, rn_dim(in[1], axis)));
    rn_value *fits = rn_binary(b, RN_EXPR_LE, in[2], rn_cast(b, last, in[2]->type));
    rn_value *starts = rn_select(b, fits, in[2], rn_scalar_int(b, in[2]->type, -1));
    return rn_overwrite(b, in[0], in[1], starts, axis, padded_shape(p, node->out[0]).dims[axis]);
}

static rn_value *pad_pad(const padder *p, const rn_node *node, rn_value **in)
{
    rn_pad_attrs attrs = *(const rn_pad_attrs *)node->attrs;
    const rn_pad_attrs *next = p->trend->twins[node->out[0]->id]->producer->attrs;
    rn_shape shape = padded_shape(p, node->out[0]);
    rn_axes extended = 0;
    for (int k = 0; k < shape.rank; k++) {
        bool varies = grows(p, node->in[0], k) || grows(p, node->out[0], k);
        bool is_kept = attrs.before[k] == 0 && attrs.after[k] == 0 && next->after[k] == 0;
        require(p, !varies || is_kept || attrs.mode == RN_PAD_CONSTANT, node);
        extended |= is_kept ? 0 : rn_axis(k);
        attrs.after[k] = shape.dims[k] - attrs.before[k] - rn_dim(in[0], k);
    }
    if (attrs.mode == RN_PAD_CONSTANT)
        in[0] = masked(p, node->in[0], extended, rn_reshape(p->b, in[1], RN_SCALAR_SHAPE));
    return rn_pad(p->b, in[0], &attrs, in[1]);
}

/* Indices count from the true end, and one beyond that still fails the run. */
static rn_value *pad_gather(const padder *p, const rn_node *node, rn_value **in)
{
    rn_builder *b = p->b;
    int axis = ((const rn_gather_attrs *)node->attrs)->axis;
    rn_value *index = masked_with(p, node->in[1], growing_axes(p, node->in[1]), 0);
    if (grows(p, node->in[0], axis)) {
        rn_value *extent = rn_cast(b, extent_of(p, node->in[0], axis), index->type);
        rn_value *zero = rn_scalar_int(b, index->type, 0);
        index = rn_select(b, rn_less(b, index, zero), rn_add(b, index, extent), index);
        rn_value *fits = rn_binary(b, RN_EXPR_AND, rn_binary(b, RN_EXPR_LE, zero, index),
                                   rn_less(b, index, extent));
        index = rn_select(b, fits, index, rn_scalar_int(b, index->type, rn_dim(in[0], axis)));
    }
    return rn_remake(b, node, node->attrs, (rn_value *[]){in[0], index});
}

static rn_value *pad_iota(const padder *p, const rn_node *node, rn_value **in)
{
    (void)in;
    return rn_iota(p->b, node->out[0]->type, padded_shape(p, node->out[0]).dims[0]);
}

/* ---- Arithmetic ---- */

static rn_value *identity_of(const padder *p, rn_expr_op op, rn_type type)
{
    rn_wide wide;
    rn_fill_identity(op, type, &wide, 1);
    return rn_type_is_float(type) ? rn_scalar(p->b, type, wide.real)
                                  : rn_scalar_int(p->b, type, wide.integer);
}

static rn_value *pad_map(const padder *p, const rn_node *node, rn_value **in)
{
    return rn_remake(p->b, node, node->attrs, in);
}

static rn_value *pad_reduce(const padder *p, const rn_node *node, rn_value **in)
{
    static const rn_expr_op operations[] = {
        [RN_REDUCE_SUM] = RN_EXPR_ADD,     [RN_REDUCE_MEAN] = RN_EXPR_ADD,
        [RN_REDUCE_PRODUCT] = RN_EXPR_MUL, [RN_REDUCE_MIN] = RN_EXPR_MIN,
        [RN_REDUCE_MAX] = RN_EXPR_MAX,     [RN_REDUCE_ARG_MIN] = RN_EXPR_MIN,
        [RN_REDUCE_ARG_MAX] = RN_EXPR_MAX};
    rn_builder *b = p->b;
    const rn_reduce_attrs *attrs = node->attrs;
    const rn_value *x = node->in[0];
    if (!(attrs->axes & growing_axes(p, x)))
        return rn_remake(b, node, attrs, in);
    require(p, !attrs->last_wins, node);
    in[0] = masked(p, x, attrs->axes, identity_of(p, operations[attrs->kind], x->type));
    if (attrs->kind != RN_REDUCE_MEAN)
        return rn_remake(b, node, attrs, in);

    require(p, rn_type_is_float(x->type) && node->expr.count == 0, node);
    rn_value *mean =
        rn_reduce(b, rn_cast(b, in[0], rn_compute_type(x->type)), RN_REDUCE_SUM, attrs->axes);
    for (int k = 0; k < x->shape.rank; k++)
        if (rn_axes_has(attrs->axes, k))
            mean = rn_div(b, mean, rn_cast(b, extent_of(p, x, k), mean->type));
    return rn_cast(b, mean, x->type);
}

static rn_value *pad_softmax(const padder *p, const rn_node *node, rn_value **in)
{
    int axis = ((const rn_softmax_attrs *)node->attrs)->axis;
    in[0] = masked_with(p, node->in[0], rn_axis(axis), -INFINITY);
    return rn_remake(p->b, node, node->attrs, in);
}

static rn_value *pad_norm(const padder *p, const rn_node *node, rn_value **in)
{
    require(p, !(((const rn_norm_attrs *)node->attrs)->axes & growing_axes(p, node->in[0])), node);
    return rn_remake(p->b, node, node->attrs, in);
}

static rn_value *pad_cumulative(const padder *p, const rn_node *node, rn_value **in)
{
    const rn_cumulative_attrs *attrs = node->attrs;
    if (attrs->reverse)
        in[0] = masked_with(p, node->in[0], rn_axis(attrs->axis), attrs->product);
    return rn_remake(p->b, node, attrs, in);
}

static rn_value *pad_matmul(const padder *p, const rn_node *node, rn_value **in)
{
    const rn_matmul_attrs *attrs = node->attrs;
    in[0] = masked_with(p, node->in[0], rn_axis(in[0]->shape.rank - 1 - attrs->transpose_a),
                        attrs->a_zero);
    in[1] = masked_with(p, node->in[1], rn_axis(in[1]->shape.rank - 2 + attrs->transpose_b),
                        attrs->b_zero);
    return rn_remake(p->b, node, attrs, in);
}

static rn_value *pad_attention(const padder *p, const rn_node *node, rn_value **in)
{
    enum { TOKENS = 2 };
    rn_attention_attrs attrs = *(const rn_attention_attrs *)node->attrs;
    const rn_value *key = node->in[RN_ATTENTION_KEY];
    require(p, !(growing_axes(p, key) & ~rn_axis(TOKENS)), node);
    if (grows(p, key, TOKENS)) {
        rn_value **until = &in[RN_ATTENTION_UNTIL];
        rn_value *keys = rn_reshape(p->b, extent_of(p, key, TOKENS), RN_SHAPE(1, 1, 1, 1));
        *until = *until ? rn_min(p->b, *until, keys) : keys;
        attrs.has_spare_keys = true;
    }
    return rn_remake(p->b, node, &attrs, in);
}

/* ---- The graph ---- */

static const struct {
    const rn_op *op;
    rn_value *(*pad)(const padder *p, const rn_node *node, rn_value **in);
} rules[] = {
    {&rn_op_map, pad_map},       {&rn_op_reshape, pad_reshape},
    {&rn_op_copy, pad_copy},     {&rn_op_concat, pad_concat},
    {&rn_op_gather, pad_gather}, {&rn_op_overwrite, pad_overwrite},
    {&rn_op_pad, pad_pad},       {&rn_op_iota, pad_iota},
    {&rn_op_reduce, pad_reduce}, {&rn_op_softmax, pad_softmax},
    {&rn_op_norm, pad_norm},     {&rn_op_cumulative, pad_cumulative},
    {&rn_op_matmul, pad_matmul}, {&rn_op_attention, pad_attention},
};

/* Whether the node itself must change, rather than just read other values. */
static bool needs_rule(const padder *p, const rn_node *node)
{
    rn_axes axes = 0;
    for (int i = 0; i < node->in_count; i++)
        axes |= growing_axes(p, node->in[i]);
    for (int i = 0; i < node->out_count; i++)
        axes |= growing_axes(p, node->out[i]);
    if (axes || node->op != &rn_op_copy)
        return axes;
    const rn_copy_attrs *base = node->attrs,
                        *next = p->trend->twins[node->out[0]->id]->producer->attrs;
    return memcmp(base->start, next->start, (size_t)base->shape.rank * sizeof base->start[0]) != 0;
}

static void pad_node(const padder *p, const rn_node *node)
{
    rn_value **in = RN_NEW(p->b, rn_value *, node->in_count);
    for (int i = 0; i < node->in_count; i++)
        in[i] = padded_value(p, node->in[i]);
    p->b->name = node->name;
    if (!needs_rule(p, node)) {
        rn_node *copy = rn_new_node(p->b, node->op, node->attrs, in, node->in_count, &node->expr);
        copy->own_count = node->own_count;
        for (int i = 0; i < node->out_count; i++) {
            rn_add_output(p->b, copy, node->out[i]->type, node->out[i]->shape);
            copy->out[i]->from_shape = node->out[i]->from_shape;
            p->padded[node->out[i]->id] = copy->out[i];
        }
        rn_append_node(p->b, copy);
        return;
    }
    rn_value *result = NULL;
    for (size_t i = 0; i < RN_COUNT_OF(rules); i++)
        if (rules[i].op == node->op)
            result = rules[i].pad(p, node, in);
    rn_shape shape = padded_shape(p, node->out[0]);
    require(p,
            result && result->type == node->out[0]->type && rn_shape_equal(&result->shape, &shape),
            node);
    p->padded[node->out[0]->id] = result;
}

static void pad_graph(rn_builder *b, void *context)
{
    padder *p = context;
    const rn_sample *base = &p->trend->base;
    const rn_graph *graph = &base->graph;
    p->padded = RN_NEW(b, rn_value *, graph->value_count);
    for (int i = 0; i < graph->input_count; i++) {
        const rn_value *input = graph->inputs[i];
        p->padded[input->id] = rn_input(b, input->type, padded_shape(p, input));
    }
    p->steps = rn_sub(b, rn_input(b, RN_I32, RN_SCALAR_SHAPE), number(p, base->length));
    for (int n = 0; n < graph->node_count; n++)
        pad_node(p, graph->nodes[n]);

    b->graph->output_count = base->result_count;
    b->graph->outputs = RN_NEW(b, rn_value *, base->result_count);
    for (int i = 0; i < base->result_count; i++)
        b->graph->outputs[i] = padded_value(p, graph->outputs[i]);
    rn_graph_tidy(b);
}

rn_status rn_trend_pad(const rn_trend *trend, int64_t longest, int64_t capacity, rn_graph *padded)
{
    padder p = {{.graph = padded}, .trend = trend, .longest = longest, .capacity = capacity};
    p.b = &p.builder;
    return rn_build(p.b, pad_graph, &p);
}
