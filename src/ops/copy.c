/* copy.c: the strided copy, and builders for its common forms. */
#include "ops/copy.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ops/reshape.h"
#include "ops/rules.h"
#include "ops/walk.h"

/* Elements of a row that a transpose copies at a time. The cache lines that they come from are
 * still there for the rows that follow. */
#define TRANSPOSE_BLOCK 32

static void check_permutation(rn_builder *b, const int *axes, int rank)
{
    rn_axes seen = 0;
    for (int k = 0; k < rank; k++) {
        rn_expect_axis(b, "permutation", axes[k], rank);
        rn_require(b, !rn_axes_has(seen, axes[k]), "a permutation names axis %d twice", axes[k]);
        seen |= rn_axis(axes[k]);
    }
}

static void infer(rn_builder *b, rn_node *node)
{
    const rn_copy_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_shape shape = rn_check_shape(b, attrs->shape.dims, attrs->shape.rank);
    rn_expect_rank(b, "copy's input", x, shape.rank);
    check_permutation(b, attrs->axis, shape.rank);
    for (int k = 0; k < shape.rank && rn_shape_count(&shape) > 0; k++) {
        int64_t extent = rn_dim(x, attrs->axis[k]), first = attrs->start[k];
        int64_t last =
            rn_check_sum(b, first, rn_check_product(b, attrs->step[k], shape.dims[k] - 1));
        rn_require(b, first >= 0 && first < extent && last >= 0 && last < extent,
                   "positions %" PRId64 " to %" PRId64 " are not all on axis %d of %s", first, last,
                   attrs->axis[k], rn_shape_text(&x->shape).text);
    }
    rn_add_output(b, node, x->type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_copy_attrs *attrs = node->attrs;
    int rank = attrs->shape.rank;
    int64_t axes[RN_MAX_RANK] = {0};
    for (int k = 0; k < rank; k++)
        axes[k] = attrs->axis[k];
    rn_text_add_ints(text, attrs->shape.dims, rank);
    rn_text_add(text, " axes=");
    rn_text_add_ints(text, axes, rank);
    rn_text_add(text, " start=");
    rn_text_add_ints(text, attrs->start, rank);
    rn_text_add(text, " step=");
    rn_text_add_ints(text, attrs->step, rank);
}

int64_t rn_copy_strides(const rn_node *node, int64_t strides[RN_MAX_RANK])
{
    const rn_copy_attrs *attrs = node->attrs;
    int64_t dense[RN_MAX_RANK], first = 0;
    rn_shape_strides(&node->in[0]->shape, dense);

    /* The shape rule does not bound a start or a step that is never taken. */
    bool empty = rn_shape_count(&attrs->shape) == 0;
    for (int k = 0; k < attrs->shape.rank; k++) {
        int64_t stride = dense[attrs->axis[k]];
        strides[k] = empty || attrs->shape.dims[k] == 1 ? stride : stride * attrs->step[k];
        first += empty ? 0 : stride * attrs->start[k];
    }
    return first;
}

bool rn_copy_is_contiguous(const rn_node *node)
{
    rn_shape shape = node->out[0]->shape;
    int64_t strides[1][RN_MAX_RANK];
    rn_copy_strides(node, strides[0]);
    rn_merge_axes(&shape, strides, 1);
    return shape.rank == 1 && (strides[0][0] == 1 || shape.dims[0] == 1);
}

void rn_copy_strided(void *to, const void *from, size_t size, const rn_shape *shape,
                     const int64_t *strides)
{
    if (rn_shape_count(shape) == 0)
        return;
    rn_walk walk = rn_walk_strided(shape, strides);
    int last = walk.shape.rank - 1;
    int64_t dense[RN_MAX_RANK], width = walk.shape.dims[last], step = walk.strides[last];
    rn_shape_strides(&walk.shape, dense);

    /* Two axes are looped over here: the last, and the other one whose elements lie closest. */
    int across = last;
    for (int k = 0; k < last; k++)
        if (across == last || llabs(step) <= 1 ||
            llabs(walk.strides[k]) < llabs(walk.strides[across]))
            across = k;
    rn_shape rest = walk.shape;
    rest.dims[last] = 1;
    int64_t rows = rest.dims[across], block = llabs(step) > 1 ? TRANSPOSE_BLOCK : width;
    rest.dims[across] = 1;

    int64_t index[RN_MAX_RANK] = {0}, bytes = (int64_t)size;
    do {
        char *target = (char *)to + rn_offset_of(index, dense, last) * bytes;
        const char *source = (const char *)from + rn_offset_of(index, walk.strides, last) * bytes;
        for (int64_t column = 0; column < width; column += block)
            for (int64_t row = 0; row < rows; row++)
                rn_copy_run(target + (row * dense[across] + column) * bytes,
                            source + (row * walk.strides[across] + column * step) * bytes, size,
                            step, rn_min_i64(block, width - column));
    } while (rn_next_index(&rest, index));
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_value *x = node->in[0], *out = node->out[0];
    int64_t strides[RN_MAX_RANK] = {0};
    const void *from = rn_element(x->type, call->in[0], rn_copy_strides(node, strides));
    if (x->type == out->type) {
        rn_copy_strided(call->out[0], from, rn_type_size(x->type), &out->shape, strides);
    } else {
        rn_walk walk = rn_walk_strided(&out->shape, strides);
        rn_walk_read(&walk, out->type, call->out[0], x->type, from, 0, rn_count(out));
    }
    return RN_OK;
}

const rn_op rn_op_copy = {
    .name = "copy",
    .attrs_size = sizeof(rn_copy_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
};

static bool only_permutes(const rn_copy_attrs *attrs, const rn_value *x)
{
    for (int k = 0; k < attrs->shape.rank; k++) {
        int64_t extent = attrs->shape.dims[k];
        if (extent != rn_dim(x, attrs->axis[k]) || attrs->start[k] != 0 ||
            (extent > 1 && attrs->step[k] != 1))
            return false;
    }
    return true;
}

bool rn_is_transpose(const rn_node *node)
{
    return node && node->op == &rn_op_copy && only_permutes(node->attrs, node->in[0]);
}

rn_copy_attrs rn_copy_identity(const rn_shape *shape)
{
    rn_copy_attrs attrs = {*shape};
    for (int k = 0; k < shape->rank; k++) {
        attrs.axis[k] = k;
        attrs.step[k] = 1;
    }
    return attrs;
}

rn_value *rn_copy(rn_builder *b, rn_value *x, const rn_copy_attrs *attrs)
{
    rn_shape shape = rn_check_shape(b, attrs->shape.dims, attrs->shape.rank);
    rn_expect_rank(b, "copy's input", x, shape.rank);

    /* What has no effect is left plain, so that passes can compose copies without overflow. */
    rn_copy_attrs plain = rn_copy_identity(&shape);
    bool empty = rn_shape_count(&shape) == 0, in_order = true;
    for (int k = 0; k < shape.rank; k++) {
        plain.axis[k] = attrs->axis[k];
        plain.start[k] = empty ? 0 : attrs->start[k];
        plain.step[k] = empty || shape.dims[k] == 1 ? 1 : attrs->step[k];
        in_order &= attrs->axis[k] == k;
    }
    if (in_order && only_permutes(&plain, x) && !rn_keeps_place(b, x))
        return x;
    return rn_emit(b, &rn_op_copy, &plain, &x, 1)->out[0];
}

rn_value *rn_transpose(rn_builder *b, rn_value *x, const int *permutation)
{
    check_permutation(b, permutation, x->shape.rank);
    rn_copy_attrs attrs = rn_copy_identity(&x->shape);
    for (int k = 0; k < x->shape.rank; k++) {
        attrs.axis[k] = permutation[k];
        attrs.shape.dims[k] = rn_dim(x, permutation[k]);
    }
    return rn_copy(b, x, &attrs);
}

rn_value *rn_move_axis(rn_builder *b, rn_value *x, int from, int to)
{
    int rank = x->shape.rank, permutation[RN_MAX_RANK] = {0};
    from = rn_check_axis(b, from, rank);
    to = rn_check_axis(b, to, rank);
    for (int k = 0, next = 0; k < rank; k++) {
        next += next == from;
        permutation[k] = k == to ? from : next++;
    }
    return rn_transpose(b, x, permutation);
}

rn_value *rn_slice(rn_builder *b, rn_value *x, int axis, int64_t start, int64_t count)
{
    axis = rn_check_axis(b, axis, x->shape.rank);
    rn_require(b, start >= 0 && count >= 0 && count <= rn_dim(x, axis) - start,
               "cannot take %" PRId64 " elements from position %" PRId64 " on axis %d of %s", count,
               start, axis, rn_shape_text(&x->shape).text);
    rn_copy_attrs attrs = rn_copy_identity(&x->shape);
    attrs.start[axis] = start;
    attrs.shape.dims[axis] = count;
    return rn_copy(b, x, &attrs);
}

rn_value *rn_flip(rn_builder *b, rn_value *x, rn_axes axes)
{
    rn_expect_axes(b, "flip", axes, x->shape.rank);
    rn_copy_attrs attrs = rn_copy_identity(&x->shape);
    for (int k = 0; k < x->shape.rank; k++) {
        if (rn_axes_has(axes, k)) {
            attrs.start[k] = rn_dim(x, k) - 1;
            attrs.step[k] = -1;
        }
    }
    return rn_copy(b, x, &attrs);
}

rn_value *rn_broadcast(rn_builder *b, rn_value *x, rn_shape shape)
{
    shape = rn_check_shape(b, shape.dims, shape.rank);
    rn_shape both;
    rn_require(b, rn_shape_broadcast(&x->shape, &shape, &both) && rn_shape_equal(&both, &shape),
               "cannot broadcast %s to %s", rn_shape_text(&x->shape).text,
               rn_shape_text(&shape).text);
    x = rn_unsqueeze(b, x, rn_axes_range(0, shape.rank - x->shape.rank));
    rn_copy_attrs attrs = rn_copy_identity(&shape);
    for (int k = 0; k < shape.rank; k++)
        attrs.step[k] = rn_dim(x, k) == shape.dims[k];
    return rn_copy(b, x, &attrs);
}

static rn_value *tile_axis(rn_builder *b, rn_value *x, int axis, int64_t repeats)
{
    rn_require(b, repeats >= 0, "cannot repeat an axis %" PRId64 " times", repeats);
    rn_shape shape = x->shape;
    shape.dims[axis] = rn_check_product(b, shape.dims[axis], repeats);
    if (repeats == 1 || rn_dim(x, axis) <= 1)
        return rn_broadcast(b, x, shape);
    rn_lanes lanes = rn_lanes_along(x, axis);
    int64_t run = lanes.extent * lanes.inner;
    x = rn_reshape(b, x, RN_SHAPE(lanes.outer, 1, run));
    return rn_reshape(b, rn_broadcast(b, x, RN_SHAPE(lanes.outer, repeats, run)), shape);
}

rn_value *rn_tile(rn_builder *b, rn_value *x, const int64_t *repeats)
{
    /* The last axes have the shortest runs, so they go first, while the tensor is small. */
    for (int axis = x->shape.rank - 1; axis >= 0; axis--)
        x = tile_axis(b, x, axis, repeats[axis]);
    return x;
}

rn_value *rn_fill(rn_builder *b, rn_type type, rn_shape shape, double number)
{
    return rn_broadcast(b, rn_scalar(b, type, number), shape);
}
