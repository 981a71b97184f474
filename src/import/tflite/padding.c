/* padding.c: operators that pad a tensor, or move blocks of it between its axes. */
#include <inttypes.h>

#include "import/tflite/quantized.h"
#include "import/tflite/spatial.h"
#include "ops/copy.h"
#include "ops/pad.h"
#include "ops/reshape.h"

/* Reads a pair of amounts for each of `count` axes from `first` on. A `sign` of -1 crops. */
static rn_pad_attrs read_amounts(rn_builder *b, rn_value *pairs, int first, int count, int sign)
{
    const int64_t *amounts = rn_tfl_read_ints(b, pairs, 2 * (int64_t)count, "the padding");
    rn_pad_attrs attrs = {RN_PAD_CONSTANT};
    for (int i = 0; i < 2 * count; i++) {
        rn_require(b, amounts[i] >= 0 && amounts[i] <= RN_MAX_ELEMENTS,
                   "cannot pad or crop by %" PRId64, amounts[i]);
        (i % 2 ? attrs.after : attrs.before)[first + i / 2] = sign * amounts[i];
    }
    return attrs;
}

/* What stands for real zero in the first input; NULL if that is 0. */
static rn_value *real_zero(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0))
        return NULL;
    return rn_scalar_int(b, n->in[0]->type, rn_tfl_input_affine(b, n, 0).zero);
}

static rn_value *lower_pad(rn_builder *b, const rn_tfl_node *n)
{
    rn_pad_attrs attrs = read_amounts(b, n->in[1], 0, n->in[0]->shape.rank, 1);
    return rn_pad(b, n->in[0], &attrs, n->in[2] ? n->in[2] : real_zero(b, n));
}

static rn_value *lower_mirror_pad(rn_builder *b, const rn_tfl_node *n)
{
    rn_pad_attrs attrs = read_amounts(b, n->in[1], 0, n->in[0]->shape.rank, 1);
    attrs.mode = rn_tfl_int(b, n, "symmetric") ? RN_PAD_SYMMETRIC : RN_PAD_REFLECT;
    return rn_pad(b, n->in[0], &attrs, NULL);
}

static rn_value *lower_dilate(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    const int64_t *dilations = rn_tfl_read_ints(b, n->in[1], x->shape.rank, "the dilations");
    for (int i = 0; i < x->shape.rank; i++)
        x = rn_tfl_dilate(b, x, i, dilations[i], n->in[2]);
    return x;
}

/* ---- Blocks ---- */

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

static rn_value *lower_space_to_depth(rn_builder *b, const rn_tfl_node *n)
{
    rn_tfl_require_rank(b, n->in[0], 4, "the input");
    const int64_t *dims = n->in[0]->shape.dims;
    int64_t size = rn_tfl_int(b, n, "block_size");
    int64_t height = count_blocks(b, dims[1], size), width = count_blocks(b, dims[2], size);
    return swap_inner_axes(
        b, n->in[0], RN_SHAPE(dims[0], height, size, width, size, dims[3]),
        RN_SHAPE(dims[0], height, width, rn_check_product(b, size * size, dims[3])));
}

static rn_value *lower_depth_to_space(rn_builder *b, const rn_tfl_node *n)
{
    rn_tfl_require_rank(b, n->in[0], 4, "the input");
    const int64_t *dims = n->in[0]->shape.dims;
    int64_t size = rn_tfl_int(b, n, "block_size");
    int64_t depth = count_blocks(b, count_blocks(b, dims[3], size), size);
    return swap_inner_axes(b, n->in[0], RN_SHAPE(dims[0], dims[1], dims[2], size, size, depth),
                           RN_SHAPE(dims[0], rn_check_product(b, dims[1], size),
                                    rn_check_product(b, dims[2], size), depth));
}

/* The size of a block on each spatial axis; these follow the batch axis. */
static rn_shape read_block(rn_builder *b, const rn_tfl_node *n)
{
    rn_shape block = rn_tfl_read_shape(b, n->in[1]);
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

static rn_value *lower_space_to_batch(rn_builder *b, const rn_tfl_node *n)
{
    rn_shape block = read_block(b, n);
    rn_pad_attrs padding = read_amounts(b, n->in[2], 1, block.rank, 1);
    rn_value *x = rn_pad(b, n->in[0], &padding, real_zero(b, n));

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

static rn_value *lower_batch_to_space(rn_builder *b, const rn_tfl_node *n)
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

    rn_pad_attrs crops = read_amounts(b, n->in[2], 1, block.rank, -1);
    return rn_pad(b, x, &crops, NULL);
}

static const rn_tfl_option block_options[] = {{"block_size", RN_TFL_INT, 0}, {0}};

const rn_tfl_operator rn_tfl_padding_operators[] = {
    {"PAD", lower_pad, 2},
    {"PADV2", lower_pad, 2},
    {"MIRROR_PAD", lower_mirror_pad, 2, RN_TFL_OPTIONS({"symmetric", RN_TFL_BYTE, 0})},
    {"DILATE", lower_dilate, 3},
    {"SPACE_TO_DEPTH", lower_space_to_depth, 1, block_options},
    {"DEPTH_TO_SPACE", lower_depth_to_space, 1, block_options},
    {"SPACE_TO_BATCH_ND", lower_space_to_batch, 3},
    {"BATCH_TO_SPACE_ND", lower_batch_to_space, 3},
    {0},
};
