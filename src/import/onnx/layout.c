/* layout.c: operators that reshape, cut, join and pad, without looking at the elements. */
#include "import/onnx/operators.h"

#include <inttypes.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/pad.h"
#include "ops/reshape.h"

/* ---- The same elements, in the same order ---- */

static void lower_identity(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)b;
    (void)node;
    out[0] = in[0];
}

static void lower_dropout(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    if (in[2] && rn_read_int(b, in[2]) && (!in[1] || rn_read_float(b, in[1]) != 0))
        rn_refuse(b, "training mode is random, and is not supported");
    out[0] = in[0];
    if (rn_onnx_wants(node, 1))
        out[1] = rn_fill(b, node->version < 10 ? in[0]->type : RN_BOOL, in[0]->shape, 1);
}

static void lower_reshape(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    bool zero_copies = !rn_attr_int(b, node, "allowzero", 0);
    const int64_t *dims = rn_read_ints(b, in[1]);
    rn_shape shape = {0};
    for (int axis = 0; axis < rn_count(in[1]); axis++) {
        bool copied = dims[axis] == 0 && zero_copies;
        rn_require(b, !copied || axis < in[0]->shape.rank, "the input has no axis %d to copy",
                   axis);
        rn_push_dim(b, &shape, copied ? rn_dim(in[0], axis) : dims[axis]);
    }
    out[0] = rn_reshape(b, in[0], shape);
}

static void lower_flatten(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    const rn_shape *shape = &in[0]->shape;
    int64_t cut = rn_attr_int(b, node, "axis", 1);
    int axis = cut == shape->rank ? shape->rank : rn_check_axis(b, cut, shape->rank);
    out[0] = rn_reshape(
        b, in[0],
        RN_SHAPE(rn_shape_product(shape, 0, axis), rn_shape_product(shape, axis, shape->rank)));
}

static void lower_squeeze(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_list list = rn_onnx_ints(b, node, in[1], "axes");
    rn_axes axes = rn_check_axes(b, list.at, list.count, in[0]->shape.rank);
    for (int axis = 0; axis < in[0]->shape.rank && list.count == 0; axis++)
        if (rn_dim(in[0], axis) == 1)
            axes |= rn_axis(axis);
    out[0] = rn_squeeze(b, in[0], axes);
}

static void lower_unsqueeze(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    rn_onnx_list list = rn_onnx_ints(b, node, in[1], "axes");
    rn_require(b, list.at, "the axes are missing");
    rn_shape grown = in[0]->shape;
    for (int64_t i = 0; i < list.count; i++)
        rn_push_dim(b, &grown, 1);
    out[0] = rn_unsqueeze(b, in[0], rn_check_axes(b, list.at, list.count, grown.rank));
}

/* ---- Reordering and repeating ---- */

static void lower_transpose(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    int rank = in[0]->shape.rank, permutation[RN_MAX_RANK];
    rn_onnx_list list = rn_onnx_ints(b, node, NULL, "perm");
    rn_require(b, rn_onnx_axis_list(b, list, rank, permutation) == rank,
               "'perm' must name all %d axes", rank);
    for (int axis = 0; axis < rank && !list.at; axis++)
        permutation[axis] = rank - 1 - axis;
    out[0] = rn_transpose(b, in[0], permutation);
}

static void lower_expand(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    rn_shape wanted = rn_check_shape(b, rn_read_ints(b, in[1]), rn_count(in[1])), shape;
    rn_require(b, rn_shape_broadcast(&in[0]->shape, &wanted, &shape), "cannot expand %s to %s",
               rn_shape_text(&in[0]->shape).text, rn_shape_text(&wanted).text);
    out[0] = rn_broadcast(b, in[0], shape);
}

static void lower_tile(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    rn_onnx_check_shape(b, in[1], "'repeats'", RN_SHAPE(in[0]->shape.rank));
    out[0] = rn_tile(b, in[0], rn_read_ints(b, in[1]));
}

/* Checks an image and its block size. Returns whether a block's elements are neighbours among the
 * channels, as in a pixel shuffle. */
static bool read_blocks(rn_builder *b, const rn_source_node *node, rn_value *x, int64_t *block)
{
    static const char *const modes[] = {"DCR", "CRD", NULL};
    rn_onnx_check_rank(b, x, "the input", 4, 4);
    *block = rn_onnx_required_int(b, node, "blocksize");
    rn_require(b, *block >= 1 && *block <= INT32_MAX, "the block size is out of range");
    return rn_attr_choice(b, node, "mode", modes);
}

static void lower_depth_to_space(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    int64_t k;
    bool shuffle = read_blocks(b, node, in[0], &k);
    int64_t n = rn_dim(in[0], 0), c = rn_dim(in[0], 1) / (k * k);
    int64_t h = rn_dim(in[0], 2), w = rn_dim(in[0], 3);
    rn_value *x = rn_onnx_channels_last(b, in[0]);
    x = rn_reshape(b, x, shuffle ? RN_SHAPE(n, h, w, c, k, k) : RN_SHAPE(n, h, w, k, k, c));
    x = rn_transpose(b, x, shuffle ? (int[]){0, 1, 4, 2, 5, 3} : (int[]){0, 1, 3, 2, 4, 5});
    out[0] = rn_onnx_channels_first(b, rn_reshape(b, x, RN_SHAPE(n, h * k, w * k, c)));
}

static void lower_space_to_depth(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    int64_t k;
    bool shuffle = read_blocks(b, node, in[0], &k);
    int64_t n = rn_dim(in[0], 0), c = rn_dim(in[0], 1);
    int64_t h = rn_dim(in[0], 2) / k, w = rn_dim(in[0], 3) / k;
    rn_value *x = rn_reshape(b, rn_onnx_channels_last(b, in[0]), RN_SHAPE(n, h, k, w, k, c));
    x = rn_transpose(b, x, shuffle ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 1, 3, 2, 4, 5});
    out[0] = rn_onnx_channels_first(b, rn_reshape(b, x, RN_SHAPE(n, h, w, c * k * k)));
}

/* ---- Cutting and joining ---- */

static void slice_axis(rn_copy_attrs *copy, int axis, int64_t start, int64_t end, int64_t step)
{
    int64_t extent = copy->shape.dims[axis];
    if (extent == 0)
        return;
    bool back = step < 0;
    start = rn_clamp_i64(start < 0 ? start + extent : start, 0, extent - back);
    end = rn_clamp_i64(end < 0 ? end + extent : end, back ? -1 : 0, extent - back);
    step = rn_clamp_i64(step, -extent, extent);
    int64_t count =
        rn_ceil_div(rn_max_i64(back ? start - end : end - start, 0), back ? -step : step);
    copy->shape.dims[axis] = count;
    copy->start[axis] = count > 0 ? start : 0;
    copy->step[axis] = count > 1 ? step : 1;
}

static void lower_slice(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_list starts = rn_onnx_ints(b, node, in[1], "starts");
    rn_onnx_list ends = rn_onnx_ints(b, node, in[2], "ends");
    rn_onnx_list named = rn_onnx_ints(b, node, in[3], "axes");
    rn_onnx_list steps = rn_onnx_ints(b, node, in[4], "steps");
    int axes[RN_MAX_RANK];
    int count = rn_onnx_axis_list(b, named, in[0]->shape.rank, axes);
    rn_require(b,
               starts.at && ends.count == starts.count &&
                   (named.at ? count == starts.count : count >= starts.count) &&
                   (!steps.at || steps.count == starts.count),
               "starts, ends, axes and steps differ in length");

    rn_copy_attrs copy = rn_copy_identity(&in[0]->shape);
    for (int i = 0; i < starts.count; i++) {
        int64_t step = steps.at ? steps.at[i] : 1;
        rn_require(b, step != 0, "a step is 0");
        slice_axis(&copy, axes[i], starts.at[i], ends.at[i], step);
    }
    out[0] = rn_copy(b, in[0], &copy);
}

static void lower_split(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int axis = rn_onnx_axis(b, node, 0, in[0]->shape.rank);
    rn_onnx_list sizes = rn_onnx_ints(b, node, in[1], "split");
    int64_t parts =
        sizes.count ? sizes.count : rn_attr_int(b, node, "num_outputs", node->output_count);
    rn_require(b, parts == node->output_count, "%" PRId64 " parts do not fit %d outputs", parts,
               node->output_count);
    rn_onnx_split(b, in[0], axis, sizes.count ? sizes.at : NULL,
                  rn_ceil_div(rn_dim(in[0], axis), parts), node->output_count, out);
}

/* Exports leave the width of a cache open, so an empty first part may have any. */
static void lower_concat(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    int axis = rn_check_axis(b, rn_onnx_required_int(b, node, "axis"), in[0]->shape.rank);
    if (node->input_count > 1 && rn_dim(in[0], axis) == 0 && in[1]->type == in[0]->type &&
        in[1]->shape.rank == in[0]->shape.rank && rn_count(in[1]) > 0)
        in[0] = rn_slice(b, in[1], axis, 0, 0);
    out[0] = rn_concat(b, in, node->input_count, axis);
}

/* ---- Padding ---- */

/* A crop of more than the extent goes on into the constant at the other end. */
static void limit_crop(rn_builder *b, int64_t *crop, int64_t *other, int64_t extent)
{
    if (*crop >= -extent)
        return;
    *other = rn_check_sum(b, *other, *crop + extent);
    *crop = -extent;
}

static void lower_pad(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    static const char *const names[] = {"constant", "edge", "reflect", "wrap", NULL};
    static const rn_pad_mode modes[] = {RN_PAD_CONSTANT, RN_PAD_EDGE, RN_PAD_REFLECT, RN_PAD_WRAP};
    rn_pad_attrs pad = {.mode = modes[rn_attr_choice(b, node, "mode", names)]};
    rn_onnx_list amounts = rn_onnx_ints(b, node, in[1], "pads");
    int axes[RN_MAX_RANK];
    int count = rn_onnx_axis_list(b, rn_onnx_ints(b, node, in[3], "axes"), in[0]->shape.rank, axes);
    rn_require(b, amounts.count == 2 * count, "'pads' needs %d entries, not %" PRId64, 2 * count,
               amounts.count);
    for (int i = 0; i < count; i++) {
        pad.before[axes[i]] = amounts.at[i];
        pad.after[axes[i]] = amounts.at[count + i];
        if (pad.mode == RN_PAD_CONSTANT) {
            limit_crop(b, &pad.before[axes[i]], &pad.after[axes[i]], rn_dim(in[0], axes[i]));
            limit_crop(b, &pad.after[axes[i]], &pad.before[axes[i]], rn_dim(in[0], axes[i]));
        }
    }

    rn_value *fill = NULL;
    if (pad.mode == RN_PAD_CONSTANT && in[2] && rn_count(in[2]) > 0)
        fill = rn_onnx_scalar(b, in[2]);
    else if (pad.mode == RN_PAD_CONSTANT && rn_attr_find(node, "value"))
        fill = rn_scalar(b, in[0]->type, rn_attr_float(b, node, "value", 0));
    out[0] = rn_pad(b, in[0], &pad, fill);
}

static void lower_center_crop_pad(rn_builder *b, const rn_source_node *node, rn_value **in,
                                  rn_value **out)
{
    int axes[RN_MAX_RANK];
    int count = rn_onnx_axis_list(b, rn_onnx_ints(b, node, NULL, "axes"), in[0]->shape.rank, axes);
    rn_onnx_check_shape(b, in[1], "'shape'", RN_SHAPE(count));
    rn_shape wanted = rn_check_shape(b, rn_read_ints(b, in[1]), count);
    rn_pad_attrs pad = {.mode = RN_PAD_CONSTANT};
    for (int i = 0; i < count; i++) {
        int64_t growth = wanted.dims[i] - rn_dim(in[0], axes[i]);
        pad.before[axes[i]] = growth / 2;
        pad.after[axes[i]] = growth - growth / 2;
    }
    out[0] = rn_pad(b, in[0], &pad, NULL);
}

const rn_onnx_op rn_onnx_layout_ops[] = {
    {"CenterCropPad", 18, {2, 2}, lower_center_crop_pad},
    {"Concat", 4, {1, RN_ONNX_ANY}, lower_concat},
    {"DepthToSpace", 1, {1, 1}, lower_depth_to_space},
    {"Dropout", 7, {1, 3}, lower_dropout},
    {"Expand", 8, {2, 2}, lower_expand},
    {"Flatten", 1, {1, 1}, lower_flatten},
    {"Identity", 1, {1, 1}, lower_identity, .takes_anything = true},
    {"MemcpyFromHost", 1, {1, 1}, lower_identity, .takes_anything = true},
    {"MemcpyToHost", 1, {1, 1}, lower_identity, .takes_anything = true},
    {"Pad", 2, {1, 4}, lower_pad},
    {"Reshape", 5, {2, 2}, lower_reshape},
    {"Slice", 1, {1, 5}, lower_slice},
    {"SpaceToDepth", 1, {1, 1}, lower_space_to_depth},
    {"Split", 2, {1, 2}, lower_split},
    {"Squeeze", 1, {1, 2}, lower_squeeze},
    {"Tile", 6, {2, 2}, lower_tile},
    {"Transpose", 1, {1, 1}, lower_transpose},
    {"Unsqueeze", 1, {1, 2}, lower_unsqueeze},
    {0},
};
