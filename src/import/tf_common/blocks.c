/* blocks.c: moves blocks of a tensor between its axes. */
#include <inttypes.h>

#include "import/tf_common/lowerings.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reshape.h"
#include "ops/window.h"

rn_pad_attrs rn_tf_read_amounts(rn_builder *b, rn_value *pairs, int first, int count, int sign)
{
    const int64_t *amounts = rn_tf_read_ints(b, pairs, 2 * (int64_t)count, "the padding");
    rn_pad_attrs attrs = {RN_PAD_CONSTANT};
    for (int i = 0; i < 2 * count; i++) {
        rn_require(b, amounts[i] >= 0 && amounts[i] <= RN_MAX_ELEMENTS,
                   "cannot pad or crop by %" PRId64, amounts[i]);
        (i % 2 ? attrs.after : attrs.before)[first + i / 2] = sign * amounts[i];
    }
    return attrs;
}

static int64_t count_blocks(rn_builder *b, int64_t extent, int64_t size)
{
    rn_require(b, size > 0 && extent % size == 0, "cannot cut %" PRId64 " into blocks of %" PRId64,
               extent, size);
    return extent / size;
}

static rn_value *swap_inner_axes(rn_builder *b, rn_value *x, rn_shape split, rn_shape result)
{
    x = rn_transpose(b, rn_reshape(b, x, split), (const int[]){0, 1, 3, 2, 4, 5});
    return rn_reshape(b, x, result);
}

rn_value *rn_tf_space_to_depth(rn_builder *b, const rn_tf_node *n)
{
    rn_tf_require_rank(b, n->in[0], 4, "the input");
    const int64_t *dims = n->in[0]->shape.dims;
    int64_t size = rn_tf_int(b, n, "block_size");
    int64_t height = count_blocks(b, dims[1], size), width = count_blocks(b, dims[2], size);
    return swap_inner_axes(
        b, n->in[0], RN_SHAPE(dims[0], height, size, width, size, dims[3]),
        RN_SHAPE(dims[0], height, width, rn_check_product(b, size * size, dims[3])));
}

rn_value *rn_tf_depth_to_space(rn_builder *b, const rn_tf_node *n)
{
    rn_tf_require_rank(b, n->in[0], 4, "the input");
    const int64_t *dims = n->in[0]->shape.dims;
    int64_t size = rn_tf_int(b, n, "block_size");
    int64_t depth = count_blocks(b, count_blocks(b, dims[3], size), size);
    return swap_inner_axes(b, n->in[0], RN_SHAPE(dims[0], dims[1], dims[2], size, size, depth),
                           RN_SHAPE(dims[0], rn_check_product(b, dims[1], size),
                                    rn_check_product(b, dims[2], size), depth));
}

/* The size of a block on each spatial axis; these follow the batch axis. */
static rn_shape read_block(rn_builder *b, const rn_tf_node *n)
{
    rn_shape block = rn_tf_read_shape(b, n->in[1]);
    rn_require(b, block.rank < n->in[0]->shape.rank, "blocks of shape %s do not fit shape %s",
               rn_shape_text(&block).text, rn_shape_text(&n->in[0]->shape).text);
    return block;
}

/* With two spatial axes, [N, H, h, W, w, rest] is the space form and [h, w, N, H, W, rest] the
 * batch form. Returns where an axis of the space form lies in the batch form. */
static int axis_in_batch_form(int axis, int spatial)
{
    if (axis > 2 * spatial)
        return axis;
    return axis > 0 && axis % 2 == 0 ? axis / 2 - 1 : spatial + (axis + 1) / 2;
}

rn_value *rn_tf_space_to_batch(rn_builder *b, const rn_tf_node *n)
{
    rn_shape block = read_block(b, n);
    rn_pad_attrs padding = rn_tf_read_amounts(b, n->in[2], 1, block.rank, 1);
    rn_value *x = rn_pad(b, n->in[0], &padding, n->in[3]);

    rn_shape split = RN_SHAPE(rn_dim(x, 0)), result = x->shape;
    result.dims[0] = rn_check_product(b, result.dims[0], rn_shape_count(&block));
    for (int i = 0; i < block.rank; i++) {
        result.dims[1 + i] = count_blocks(b, rn_dim(x, 1 + i), block.dims[i]);
        rn_push_dim(b, &split, result.dims[1 + i]);
        rn_push_dim(b, &split, block.dims[i]);
    }
    rn_push_dim(b, &split, rn_shape_product(&x->shape, 1 + block.rank, x->shape.rank));
    int permutation[RN_MAX_RANK];
    for (int i = 0; i < split.rank; i++)
        permutation[axis_in_batch_form(i, block.rank)] = i;
    return rn_reshape(b, rn_transpose(b, rn_reshape(b, x, split), permutation), result);
}

rn_value *rn_tf_batch_to_space(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    rn_shape block = read_block(b, n), split = block, result = x->shape;
    result.dims[0] = count_blocks(b, rn_dim(x, 0), rn_shape_count(&block));
    rn_push_dim(b, &split, result.dims[0]);
    for (int i = 0; i < block.rank; i++) {
        result.dims[1 + i] = rn_check_product(b, rn_dim(x, 1 + i), block.dims[i]);
        rn_push_dim(b, &split, rn_dim(x, 1 + i));
    }
    rn_push_dim(b, &split, rn_shape_product(&x->shape, 1 + block.rank, x->shape.rank));
    int permutation[RN_MAX_RANK];
    for (int i = 0; i < split.rank; i++)
        permutation[i] = axis_in_batch_form(i, block.rank);
    x = rn_reshape(b, rn_transpose(b, rn_reshape(b, x, split), permutation), result);

    rn_pad_attrs crops = rn_tf_read_amounts(b, n->in[2], 1, block.rank, -1);
    return rn_pad(b, x, &crops, NULL);
}

rn_value *rn_tf_unfold(rn_builder *b, rn_value *x, int axis, const rn_window_axis *window,
                       rn_value *filler)
{
    rn_value *starts = rn_iota(b, RN_I32, rn_window_outputs(window, rn_dim(x, axis)));
    starts = rn_with_scalar(b, RN_EXPR_MUL, rn_along_axis(b, starts, 0, 2), (double)window->stride);
    rn_value *taps =
        rn_with_scalar(b, RN_EXPR_MUL, rn_iota(b, RN_I32, window->size), (double)window->dilation);
    rn_pad_attrs padding = {RN_PAD_CONSTANT};
    padding.before[axis] = window->before;
    padding.after[axis] = window->after;
    x = rn_pad(b, x, &padding, filler);
    return rn_gather(b, x, rn_add(b, starts, taps), axis, 0);
}
