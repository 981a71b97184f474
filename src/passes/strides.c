/* strides.c: rules that see a copy as an offset and strides, and so see through reshapes.
 *
 * They merge and split axes freely, which would hide orders from the choice of layouts. */
#include "ops/copy.h"
#include "ops/matmul.h"
#include "ops/reshape.h"
#include "passes/match.h"
#include "passes/rewrite.h"

/* Elements of a tensor, in the order in which they are read. */
typedef struct {
    rn_shape shape;
    int64_t offset, strides[RN_MAX_RANK];
} pattern;

/* What a copy reads, in as few axes as possible; false if it walks backwards. */
static bool pattern_of(const rn_node *copy, pattern *p)
{
    p->shape = copy->out[0]->shape;
    p->offset = rn_copy_strides(copy, p->strides);
    rn_merge_axes(&p->shape, &p->strides, 1);
    for (int k = 0; k < p->shape.rank; k++)
        if (p->strides[k] < 0)
            return false;
    return rn_count(copy->out[0]) > 1;
}

static bool prepend_axis(pattern *p, int64_t extent, int64_t stride)
{
    if (p->shape.rank == RN_MAX_RANK)
        return false;
    for (int k = p->shape.rank++; k > 0; k--) {
        p->shape.dims[k] = p->shape.dims[k - 1];
        p->strides[k] = p->strides[k - 1];
    }
    p->shape.dims[0] = extent;
    p->strides[0] = stride;
    return true;
}

typedef struct {
    const pattern *inner;
    int64_t dense[RN_MAX_RANK];   /* the strides of inner's result */
    int64_t reached[RN_MAX_RANK]; /* the furthest position along each of its axes */
    pattern *result;
} composition;

/* Follows one axis of the outer pattern, splitting it where it runs over an axis of the inner. */
static bool compose_axis(composition *c, int64_t extent, int64_t stride)
{
    if (stride == 0)
        return prepend_axis(c->result, extent, 0);
    for (int k = c->inner->shape.rank - 1; k >= 0 && extent > 1; k--) {
        int64_t step = stride / c->dense[k], available = c->inner->shape.dims[k];
        if (step >= available)
            continue;
        if (stride % c->dense[k] != 0)
            return false;
        int64_t taken = (extent - 1) * step < available ? extent : available / step;
        if (taken < extent && (available % step != 0 || extent % taken != 0))
            return false;
        if (!prepend_axis(c->result, taken, step * c->inner->strides[k]))
            return false;
        c->reached[k] += (taken - 1) * step;
        extent /= taken;
        stride *= taken;
    }
    return extent == 1;
}

/* What `outer` reads of the tensor that `inner` reads, if that is a pattern too. It is one as long
 * as no position carries over from one of inner's axes to the next. */
static bool compose(const pattern *inner, const pattern *outer, pattern *result)
{
    composition c = {inner, .result = result};
    rn_shape_strides(&inner->shape, c.dense);
    *result = (pattern){.offset = inner->offset};
    for (int k = 0; k < inner->shape.rank; k++) {
        c.reached[k] = outer->offset / c.dense[k] % inner->shape.dims[k];
        result->offset += c.reached[k] * inner->strides[k];
    }
    for (int k = outer->shape.rank - 1; k >= 0; k--)
        if (!compose_axis(&c, outer->shape.dims[k], outer->strides[k]))
            return false;
    for (int k = 0; k < inner->shape.rank; k++)
        if (c.reached[k] >= inner->shape.dims[k])
            return false;
    return true;
}

/* The axis with the largest stride among those not yet `placed`. */
static int outermost_axis(const pattern *p, rn_axes placed)
{
    int found = -1;
    for (int k = 0; k < p->shape.rank; k++)
        if (!rn_axes_has(placed, k) && (found < 0 || p->strides[k] > p->strides[found]))
            found = k;
    return found;
}

/* Reads `x` by a pattern, as a copy of x reshaped to have an axis for each stride; NULL if the
 * strides do not divide x in that way. */
static rn_value *read_pattern(rn_builder *b, rn_value *x, pattern p)
{
    bool has_unit_stride = false;
    for (int k = 0; k < p.shape.rank; k++)
        has_unit_stride |= p.strides[k] == 1;
    if (!has_unit_stride && !prepend_axis(&p, 1, 1))
        return NULL;

    rn_shape split = {.rank = p.shape.rank};
    rn_copy_attrs attrs = {.shape = p.shape};
    int64_t block = rn_count(x);
    rn_axes placed = 0;
    for (int axis = 0; axis < split.rank; axis++) {
        int k = outermost_axis(&p, placed);
        int64_t stride = p.strides[k] == 0 ? block : p.strides[k];
        placed |= rn_axis(k);
        split.dims[axis] = block / stride;
        attrs.axis[k] = axis;
        attrs.start[k] = p.offset % block / stride;
        attrs.step[k] = p.strides[k] != 0;
        if (block % stride != 0 ||
            attrs.start[k] + attrs.step[k] * (p.shape.dims[k] - 1) >= split.dims[axis])
            return NULL;
        block = stride;
    }
    return rn_copy(b, rn_reshape(b, x, split), &attrs);
}

/* copy(reshape(copy(x))) = reshape(copy(reshape(x))), unless that turns a view of a shared copy
 * into one more copy. */
static rn_value *merge_copies_across_reshape(rn_builder *b, const rn_node *outer)
{
    rn_value *reshaped = outer->in[0], *middle = rn_unshaped(reshaped);
    const rn_node *inner = rn_made_by(middle, &rn_op_copy);
    if (!inner || middle == reshaped || rn_is_view(inner) ||
        (rn_is_view(outer) && !(rn_used_once(middle) && rn_used_once(reshaped))))
        return NULL;

    pattern first, second, both;
    if (!pattern_of(inner, &first) || !pattern_of(outer, &second) ||
        !compose(&first, &second, &both))
        return NULL;
    rn_merge_axes(&both.shape, &both.strides, 1);
    rn_value *merged = read_pattern(b, inner->in[0], both);
    return merged ? rn_reshape(b, merged, outer->out[0]->shape) : NULL;
}

/* Whether a copy that makes only the matrices `x` fetches their columns, not their rows, whole. */
static bool is_copied_by_columns(rn_value *x)
{
    const rn_node *copy = rn_made_by(rn_unshaped(x), &rn_op_copy);
    pattern p;
    if (!copy || x->constant || !rn_used_once(x) || !rn_used_once(copy->out[0]) ||
        !pattern_of(copy, &p) || p.shape.rank < 2)
        return false;
    int last = p.shape.rank - 1;
    return p.shape.dims[last] == rn_dim(x, -1) && p.strides[last] > 1 && p.strides[last - 1] == 1 &&
           p.shape.dims[last - 1] % rn_dim(x, -2) == 0;
}

/* matmul(x, y) = matmul(x, transpose(y)) with a flag, where the transpose merges with the copy that
 * makes y and lets it move whole rows. If they do not merge, the matmul absorbs it again. The same
 * goes for x, if that clears its flag. */
static rn_value *copy_rows_for_matmul(rn_builder *b, const rn_node *matmul)
{
    rn_matmul_attrs attrs = *(const rn_matmul_attrs *)matmul->attrs;
    rn_value *x = matmul->in[0], *y = matmul->in[1];
    bool turn_x = attrs.transpose_a && is_copied_by_columns(x), turn_y = is_copied_by_columns(y);
    if (!turn_x && !turn_y)
        return NULL;
    attrs.transpose_a ^= turn_x;
    attrs.transpose_b ^= turn_y;
    return rn_matmul(b, turn_x ? rn_move_axis(b, x, -1, -2) : x,
                     turn_y ? rn_move_axis(b, y, -1, -2) : y, matmul->in[2], &attrs);
}

const rn_rule rn_stride_rules[] = {
    {&rn_op_copy, merge_copies_across_reshape},
    {&rn_op_matmul, copy_rows_for_matmul, .once = true},
    {0},
};
