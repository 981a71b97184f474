/* movement.c: rules for the operators that only move elements.
 *
 * They terminate because each removes a node, turns one into a simpler kind, or moves it one way
 * only: reshapes go up past transposes and pads, and transposes go up past pads. */
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/scatter.h"
#include "passes/axes.h"
#include "passes/match.h"
#include "passes/permute.h"
#include "passes/rewrite.h"

/* Rules look into no concat with more parts, or a long chain of appends would take square time. */
#define MAX_PARTS 32

/* copy(x) = reshape(x), if it reads all of x in order. */
static rn_value *copy_as_reshape(rn_builder *b, const rn_node *copy)
{
    if (rn_count(copy->out[0]) != rn_count(copy->in[0]) || !rn_is_view(copy))
        return NULL;
    return rn_reshape(b, copy->in[0], copy->out[0]->shape);
}

/* copy(copy(x)) = copy(x), unless that turns a view of a shared copy into one more copy. */
static rn_value *merge_copies(rn_builder *b, const rn_node *outer)
{
    const rn_node *inner = rn_made_by(outer->in[0], &rn_op_copy);
    if (!inner || (!rn_used_once(outer->in[0]) && rn_is_view(outer)))
        return NULL;

    const rn_copy_attrs *first = inner->attrs, *second = outer->attrs;
    rn_copy_attrs merged = *second;
    for (int k = 0; k < merged.shape.rank; k++) {
        int middle = second->axis[k];
        merged.axis[k] = first->axis[middle];
        merged.start[k] = first->start[middle] + first->step[middle] * second->start[k];
        merged.step[k] = merged.shape.dims[k] == 1 ? 1 : first->step[middle] * second->step[k];
    }
    return rn_copy(b, inner->in[0], &merged);
}

/* copy(concat(..., x, ...)) = copy(x), if it reads nothing else, and x is neither of another width
 * nor the next link of a chain of appends. */
static rn_value *copy_from_part(rn_builder *b, const rn_node *copy)
{
    const rn_node *concat = rn_made_by(copy->in[0], &rn_op_concat);
    if (!concat || concat->in_count > MAX_PARTS)
        return NULL;

    int axis = ((const rn_concat_attrs *)concat->attrs)->axis;
    rn_order order = rn_copy_order(copy);
    int k = rn_order_find(&order, axis);
    rn_copy_attrs attrs = *(const rn_copy_attrs *)copy->attrs;
    for (int i = 0; i < concat->in_count && attrs.start[k] >= 0; i++) {
        int64_t extent = rn_dim(concat->in[i], axis);
        int64_t last = attrs.start[k] + attrs.step[k] * (attrs.shape.dims[k] - 1);
        if (attrs.start[k] < extent && last >= 0 && last < extent)
            return rn_made_by(concat->in[i], &rn_op_concat) ||
                           concat->in[i]->type != copy->in[0]->type
                       ? NULL
                       : rn_copy(b, concat->in[i], &attrs);
        attrs.start[k] -= extent;
    }
    return NULL;
}

/* The pad that makes `x` for one reader. Of a chain of pads none is given, for the time's sake. */
static const rn_node *lone_pad(const rn_value *x)
{
    const rn_node *pad = rn_made_by(x, &rn_op_pad);
    return pad && rn_used_once(x) && !rn_made_by(pad->in[0], &rn_op_pad) ? pad : NULL;
}

/* transpose(pad(x)) = pad(transpose(x)), which brings the pad to a conv that can absorb it. */
static rn_value *transpose_before_pad(rn_builder *b, const rn_node *copy)
{
    const rn_node *pad = lone_pad(copy->in[0]);
    if (!pad || !rn_is_transpose(copy) || !rn_can_permute(pad))
        return NULL;
    rn_order order = rn_copy_order(copy);
    return rn_permute_node(b, pad, &order, &order);
}

/* reshape(reshape(x)) = reshape(x) */
static rn_value *merge_reshapes(rn_builder *b, const rn_node *outer)
{
    const rn_value *out = outer->out[0];
    const rn_node *inner = rn_made_by(outer->in[0], &rn_op_reshape);
    if (inner)
        return rn_reinterpret(b, inner->in[0], out->type, out->shape);
    return rn_same_form(outer->in[0], out) ? outer->in[0] : NULL;
}

/* reshape(transpose(x)) = transpose(reshape(x)), if the axes that it merges are neighbours in x.
 * The transpose may then meet another copy, or a matmul. */
static rn_value *reshape_before_transpose(rn_builder *b, const rn_node *reshape)
{
    const rn_value *x = rn_unshaped(reshape->out[0]);
    const rn_node *copy = x->producer;
    if (!rn_used_once(x) || !rn_is_transpose(copy))
        return NULL;

    const rn_shape *shape = &reshape->out[0]->shape;
    rn_order forth = rn_copy_order(copy), back = rn_order_inverse(&forth), reshaped_back;
    if (!rn_order_through_reshape(&back, &reshape->in[0]->shape, shape, &reshaped_back))
        return NULL;
    rn_order reshaped_forth = rn_order_inverse(&reshaped_back);
    return rn_reorder(b, rn_permute_node(b, reshape, &back, &reshaped_back), &reshaped_forth);
}

/* The axis of the reshaped tensor that is all of `axis` and nothing else; -1 if there is none. */
static int surviving_axis(const rn_shape *from, const rn_shape *to, int axis)
{
    rn_axis_runs runs = rn_match_axes(from, to);
    int run = runs.from[axis], found = -1;
    for (int k = 0; k < from->rank; k++)
        if (run < 0 || (k != axis && runs.from[k] == run))
            return -1;
    for (int k = 0; k < to->rank; k++)
        if (runs.to[k] == run && to->dims[k] == from->dims[axis])
            found = k;
    return found;
}

/* reshape(pad(x)) = pad(reshape(x)), if the padded axes survive. */
static rn_value *reshape_before_pad(rn_builder *b, const rn_node *reshape)
{
    const rn_node *pad = lone_pad(rn_unshaped(reshape->out[0]));
    if (!pad)
        return NULL;

    const rn_pad_attrs *old = pad->attrs;
    const rn_shape *from = &reshape->in[0]->shape, *to = &reshape->out[0]->shape;
    rn_pad_attrs attrs = {.mode = old->mode};
    rn_shape unpadded = *to;
    for (int axis = 0; axis < from->rank; axis++) {
        if (old->before[axis] == 0 && old->after[axis] == 0)
            continue;
        int k = surviving_axis(from, to, axis);
        if (k < 0)
            return NULL;
        attrs.before[k] = old->before[axis];
        attrs.after[k] = old->after[axis];
        unpadded.dims[k] = rn_dim(pad->in[0], axis);
    }
    rn_value **in = rn_copy_inputs(b, pad);
    in[0] = rn_reshape(b, in[0], unpadded);
    return rn_remake(b, pad, &attrs, in);
}

static const rn_node *nested_concat(const rn_value *part, int axis)
{
    const rn_node *inner = rn_made_by(part, &rn_op_concat);
    bool nested = inner && !part->constant && rn_used_once(part) &&
                  ((const rn_concat_attrs *)inner->attrs)->axis == axis;
    return nested ? inner : NULL;
}

/* concat(x, concat(y, z)) = concat(x, y, z) */
static rn_value *flatten_concat(rn_builder *b, const rn_node *concat)
{
    int axis = ((const rn_concat_attrs *)concat->attrs)->axis;
    rn_value *parts[MAX_PARTS];
    int count = 0;
    for (int i = 0; i < concat->in_count; i++) {
        const rn_node *inner = nested_concat(concat->in[i], axis);
        int added = inner ? inner->in_count : 1;
        if (count + added > MAX_PARTS)
            return NULL;
        for (int j = 0; j < added; j++)
            parts[count++] = inner ? inner->in[j] : concat->in[i];
    }
    return count > concat->in_count ? rn_concat(b, parts, count, axis) : NULL;
}

/* Whether `second` reads what `first` would go on to read along `axis`, and as much. */
static bool continues_copy(const rn_node *first, const rn_node *second, int axis)
{
    const rn_copy_attrs *x = first->attrs, *y = second->attrs;
    bool same = first->in[0] == second->in[0] && rn_same_form(first->out[0], second->out[0]);
    for (int k = 0; same && k < x->shape.rank; k++)
        same = x->axis[k] == y->axis[k] && x->step[k] == y->step[k] &&
               y->start[k] == x->start[k] + (k == axis ? x->step[k] * x->shape.dims[k] : 0);
    return same;
}

/* concat(-v, u) = flip(x) * (-1, 1), for the halves u and v of x. Rotary embeddings do this. */
static rn_value *swap_halves(rn_builder *b, const rn_node *concat)
{
    int axis = ((const rn_concat_attrs *)concat->attrs)->axis;
    const rn_value *out = concat->out[0];
    const rn_node *neg = concat->in_count == 2 ? rn_computed_by(concat->in[0], RN_EXPR_NEG) : NULL;
    const rn_node *v = neg ? rn_made_by(neg->in[0], &rn_op_copy) : NULL;
    const rn_node *u = v ? rn_made_by(concat->in[1], &rn_op_copy) : NULL;
    if (!u || !continues_copy(u, v, axis) || axis != out->shape.rank - 1 ||
        out->shape.rank == RN_MAX_RANK || !rn_type_is_float(out->type) ||
        u->in[0]->type != out->type)
        return NULL;

    rn_copy_attrs whole = *(const rn_copy_attrs *)u->attrs;
    rn_shape halves = whole.shape;
    int64_t half = halves.dims[axis];
    whole.shape = out->shape;
    halves.dims[axis] = 2;
    rn_push_dim(b, &halves, half);
    rn_value *x = rn_reshape(b, rn_copy(b, u->in[0], &whole), halves);
    rn_value *signs[] = {rn_fill(b, out->type, RN_SHAPE(half), -1),
                         rn_fill(b, out->type, RN_SHAPE(half), 1)};
    x = rn_reshape(b, rn_flip(b, x, rn_axis(axis)), out->shape);
    return rn_mul(b, x, rn_from_shape(rn_concat(b, signs, 2, 0)));
}

/* Whether known `indices` into an axis of this extent are start, start + step, ..., all valid. */
static bool is_progression(rn_builder *b, rn_value *indices, int64_t extent, int64_t *start,
                           int64_t *step)
{
    if (rn_count(indices) == 0)
        return false;
    const void *data = rn_read(b, indices);
    *start = 0;
    *step = 1;
    for (int64_t i = 0; i < rn_count(indices); i++) {
        int64_t index = rn_load_int(indices->type, data, i);
        if (index < -extent || index >= extent)
            return false;
        index += index < 0 ? extent : 0;
        if (i == 0)
            *start = index;
        else if (i == 1)
            *step = index - *start;
        else if (index != *start + i * *step)
            return false;
    }
    return true;
}

/* gather(x, [s, s + t, s + 2t, ...]) = copy(x) */
static rn_value *gather_as_copy(rn_builder *b, const rn_node *gather)
{
    const rn_gather_attrs *attrs = gather->attrs;
    rn_value *x = gather->in[0], *indices = gather->in[1];
    int64_t start, step;
    /* Among constants, indices that follow from the shapes will do too: no kernel bakes them in. */
    bool is_readable = gather->out[0]->constant || rn_is_known(b, indices);
    if (attrs->batch_rank != 0 || !is_readable ||
        !is_progression(b, indices, rn_dim(x, attrs->axis), &start, &step))
        return NULL;

    rn_copy_attrs copy = rn_copy_identity(&x->shape);
    copy.shape.dims[attrs->axis] = rn_count(indices);
    copy.start[attrs->axis] = start;
    copy.step[attrs->axis] = step;
    return rn_reshape(b, rn_copy(b, x, &copy), gather->out[0]->shape);
}

/* scatter(x, [s, s + 1, ..., e - 1], updates) = concat(x[:s], updates, x[e:]) */
static rn_value *scatter_as_concat(rn_builder *b, const rn_node *scatter)
{
    const rn_scatter_attrs *attrs = scatter->attrs;
    rn_value *x = scatter->in[0], *updates = scatter->in[2];
    int64_t rows = rn_dim(x, 0), start, step;
    if (attrs->kind != RN_SCATTER_REPLACE || !rn_is_known(b, scatter->in[1]) ||
        !is_progression(b, scatter->in[1], rows, &start, &step) || step != 1)
        return NULL;

    int64_t end = start + rn_dim(updates, 0);
    rn_value *parts[3];
    int count = 0;
    if (start > 0)
        parts[count++] = rn_slice(b, x, 0, 0, start);
    parts[count++] = updates;
    if (end < rows)
        parts[count++] = rn_slice(b, x, 0, end, rows - end);
    return rn_concat(b, parts, count, 0);
}

/* pool(x) = reduce(x) if one window covers x, and copy(x) if each holds one element. */
static rn_value *simplify_pool(rn_builder *b, const rn_node *pool)
{
    const rn_pool_attrs *attrs = pool->attrs;
    rn_value *x = pool->in[0];
    if (attrs->kind == RN_POOL_SUM)
        return NULL;

    bool whole = true;
    rn_copy_attrs strided = rn_copy_identity(&pool->out[0]->shape);
    for (int k = 0; k < attrs->window.rank; k++) {
        const rn_window_axis *axis = &attrs->window.axes[k];
        if (axis->before != 0 || axis->after != 0)
            return NULL;
        whole &= axis->size == rn_dim(x, k + 1);
        strided.step[k + 1] = strided.shape.dims[k + 1] == 1 ? 1 : axis->stride;
    }
    if (rn_window_taps(&attrs->window) == 1)
        return rn_copy(b, x, &strided);
    rn_reduce_kind kind = attrs->kind == RN_POOL_MEAN ? RN_REDUCE_MEAN : RN_REDUCE_MAX;
    return whole ? rn_reduce(b, x, kind, rn_axes_range(1, attrs->window.rank + 1)) : NULL;
}

/* reduce(x) = x, over axes of extent 1. */
static rn_value *drop_idle_reduce(rn_builder *b, const rn_node *reduce)
{
    (void)b;
    rn_reduce_kind kind = ((const rn_reduce_attrs *)reduce->attrs)->kind;
    bool gives_position = kind == RN_REDUCE_ARG_MIN || kind == RN_REDUCE_ARG_MAX;
    return !gives_position && rn_same_form(reduce->in[0], reduce->out[0]) ? reduce->in[0] : NULL;
}

const rn_rule rn_movement_rules[] = {
    {&rn_op_copy, copy_as_reshape, .on_constants = true},
    {&rn_op_copy, merge_copies, .on_constants = true},
    {&rn_op_copy, copy_from_part},
    {&rn_op_copy, transpose_before_pad},
    {&rn_op_reshape, merge_reshapes, .on_constants = true},
    {&rn_op_reshape, reshape_before_transpose},
    {&rn_op_reshape, reshape_before_pad},
    {&rn_op_concat, flatten_concat},
    {&rn_op_concat, swap_halves},
    {&rn_op_gather, gather_as_copy, .on_constants = true},
    {&rn_op_scatter, scatter_as_concat},
    {&rn_op_pool, simplify_pool},
    {&rn_op_reduce, drop_idle_reduce},
    {0},
};
