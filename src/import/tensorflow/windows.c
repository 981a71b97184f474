/* windows.c: convolutions and pools, in either data format. */
#include <inttypes.h>

#include "import/tensorflow/operators.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/reshape.h"
#include "ops/window.h"

enum { VALID, SAME, EXPLICIT };

/* The axis of the node's own format that a spatial axis is. */
static int file_axis(const rn_tf_node *n, int spatial)
{
    return 1 + rn_tf_channels_first(n->source) + spatial;
}

/* Takes the spatial entries from `numbers`, which has one for each axis, or is NULL for all ones.
 */
static rn_shape spatial_part(rn_builder *b, const rn_tf_node *n, const int64_t *numbers, int rank)
{
    rn_shape part = {rank - 2};
    for (int i = 0; i < part.rank; i++)
        part.dims[i] = numbers ? numbers[file_axis(n, i)] : 1;
    if (numbers && (numbers[0] != 1 || numbers[file_axis(n, 0) == 1 ? rank - 1 : 1] != 1))
        rn_refuse(b, "a window cannot span the batch or the channels");
    return part;
}

static rn_shape spatial_attr(rn_builder *b, const rn_tf_node *n, const char *name, int rank)
{
    const rn_attr *attr = rn_attr_optional(b, n->source, name, RN_ATTR_INTS);
    rn_require(b, !attr || attr->count == rank, "attribute '%s' does not fit %d axes", name, rank);
    return spatial_part(b, n, attr ? attr->ints : NULL, rank);
}

/* For a channels-last tensor of `shape`. */
static rn_window make_window(rn_builder *b, const rn_tf_node *n, const rn_shape *shape,
                             const int64_t *sizes, rn_shape strides, const char *dilations_name)
{
    static const char *const paddings[] = {"VALID", "SAME", "EXPLICIT", NULL};
    int padding = rn_attr_choice(b, n->source, "padding", paddings);
    rn_shape dilations = spatial_attr(b, n, dilations_name, shape->rank);
    const rn_attr *amounts = padding == EXPLICIT
                                 ? rn_attr_required(b, n->source, "explicit_paddings", RN_ATTR_INTS)
                                 : NULL;
    rn_require(b, !amounts || amounts->count == 2 * (int64_t)shape->rank,
               "the padding does not fit %d axes", shape->rank);

    rn_window window = {shape->rank - 2};
    for (int i = 0; i < window.rank; i++) {
        const int64_t *pair = amounts ? amounts->ints + 2 * (size_t)file_axis(n, i) : NULL;
        window.axes[i] = (rn_window_axis){sizes[i], strides.dims[i], dilations.dims[i],
                                          pair ? pair[0] : 0, pair ? pair[1] : 0};
    }
    rn_window_check(b, &window);
    for (int i = 0; padding == SAME && i < window.rank; i++)
        rn_window_pad_same(&window.axes[i], shape->dims[1 + i], false);
    return window;
}

static rn_window read_window(rn_builder *b, const rn_tf_node *n, const rn_shape *shape,
                             const int64_t *sizes)
{
    return make_window(b, n, shape, sizes, spatial_attr(b, n, "strides", shape->rank), "dilations");
}

static void check_rank(rn_builder *b, const rn_value *x)
{
    rn_require(b, x->shape.rank >= 3 && x->shape.rank <= 5, "an input of shape %s is no image",
               rn_shape_text(&x->shape).text);
}

/* The input, channels-last, with the padding that is left of its blocks; see dilation.c. */
static rn_value *window_input(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = rn_tf_to_channels_last(b, n, n->in[0]);
    check_rank(b, x);
    const rn_attr *axes = rn_attr_find(n->source, "_block_axes");
    if (!axes)
        return x;
    int count = (int)axes->count;
    rn_pad_attrs padding = rn_tf_read_amounts(b, n->in[RN_TF_BLOCK_PADDING], 0, count, 1);
    rn_pad_attrs crops = rn_tf_read_amounts(b, n->in[RN_TF_BLOCK_CROPS], 0, count, 1);
    rn_pad_attrs rest = {RN_PAD_CONSTANT};
    for (int i = 0; i < count; i++) {
        int axis = (int)axes->ints[i] - rn_tf_channels_first(n->source);
        if ((axis == 0 || axis >= x->shape.rank - 1) &&
            (padding.before[i] | padding.after[i] | crops.before[i] | crops.after[i]))
            rn_refuse(b, "the blocks around it pad or crop the channels");
        rest.before[axis] = padding.before[i] - crops.before[i];
        rest.after[axis] = padding.after[i] - crops.after[i];
    }
    return rn_pad(b, x, &rest, NULL);
}

/* ---- Convolutions ---- */

enum { DENSE, DEPTHWISE };

/* `weights` are [taps..., in, out], or if depthwise [taps..., in, out / in]. */
static rn_value *convolve(rn_builder *b, const rn_tf_node *n, rn_value *x, rn_value *weights,
                          int kind)
{
    int last = x->shape.rank - 1;
    rn_tf_require_rank(b, weights, x->shape.rank, "the weights");
    if (kind == DEPTHWISE) {
        rn_shape shape = weights->shape;
        rn_require(b, shape.dims[last - 1] == rn_dim(x, last),
                   "the weights do not fit the channels");
        shape.dims[last] *= shape.dims[last - 1];
        shape.dims[last - 1] = 1;
        weights = rn_reshape(b, weights, shape);
    }
    int64_t channels = rn_dim(x, last), per_group = rn_dim(weights, last - 1);
    rn_require(b, per_group > 0 && channels % per_group == 0,
               "cannot split %" PRId64 " channels into groups of %" PRId64, channels, per_group);
    rn_conv_attrs attrs = {read_window(b, n, &x->shape, weights->shape.dims), channels / per_group};
    return rn_conv(b, x, rn_move_axis(b, weights, last, 0), NULL, &attrs);
}

static rn_value *lower_conv(rn_builder *b, const rn_tf_node *n)
{
    return rn_tf_from_channels_last(b, n, convolve(b, n, window_input(b, n), n->in[1], n->variant));
}

/* An optional resize (the variant counts its input), a mirrored padding, and a convolution. */
static rn_value *lower_padded_conv(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->variant ? rn_tf_bilinear(b, n) : n->in[0];
    check_rank(b, x);
    x = rn_tf_mirror_pad(b, &(rn_tf_node){n->source, (rn_value *[]){x, n->in[1 + n->variant]}});
    return convolve(b, n, x, n->in[2 + n->variant], DENSE);
}

/* Inputs: the result's shape; weights [taps..., out, in]; x. The padding in front is that of the
 * convolution from the result back to x; the one behind is whatever then gives that shape. */
static rn_value *lower_deconv(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = rn_tf_to_channels_last(b, n, n->in[2]), *weights = n->in[1];
    check_rank(b, x);
    int rank = x->shape.rank;
    rn_tf_require_rank(b, weights, rank, "the weights");
    rn_shape given = rn_tf_read_shape(b, n->in[0]), shape = x->shape;
    rn_require(b, given.rank == rank || given.rank == rank - 2,
               "the result's shape %s does not fit", rn_shape_text(&given).text);
    for (int i = 0; i < rank - 2; i++)
        shape.dims[1 + i] = given.dims[given.rank == rank ? file_axis(n, i) : i];
    int64_t channels = given.dims[rn_tf_channels_first(n->source) ? 1 : rank - 1];
    if (given.rank == rank && channels != rn_dim(weights, -2))
        rn_refuse(b, "a transposed convolution cannot have groups");

    rn_conv_attrs attrs = {read_window(b, n, &shape, weights->shape.dims), 1};
    for (int i = 0; i < attrs.window.rank; i++) {
        rn_window_axis *axis = &attrs.window.axes[i];
        int64_t full = rn_check_sum(b, rn_check_product(b, rn_dim(x, 1 + i) - 1, axis->stride),
                                    rn_window_span(axis));
        axis->after = full - axis->before - shape.dims[1 + i];
    }
    rn_value *y = rn_deconv(b, x, rn_move_axis(b, weights, rank - 2, 0), NULL, &attrs);
    return rn_tf_from_channels_last(b, n, y);
}

/* ---- Pools ---- */

static rn_value *pool(rn_builder *b, const rn_tf_node *n, rn_value *x, rn_shape sizes,
                      rn_shape strides)
{
    rn_pool_attrs attrs = {(rn_pool_kind)n->variant,
                           make_window(b, n, &x->shape, sizes.dims, strides, "dilations")};
    return rn_tf_from_channels_last(b, n, rn_pooling(b, x, &attrs));
}

static rn_value *lower_pool(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = window_input(b, n);
    int rank = x->shape.rank;
    return pool(b, n, x, spatial_attr(b, n, "ksize", rank), spatial_attr(b, n, "strides", rank));
}

static rn_value *lower_pool_v2(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = window_input(b, n);
    int rank = x->shape.rank;
    return pool(b, n, x, spatial_part(b, n, rn_tf_read_ints(b, n->in[1], rank, "the sizes"), rank),
                spatial_part(b, n, rn_tf_read_ints(b, n->in[2], rank, "the strides"), rank));
}

/* ---- Patches ---- */

static rn_value *lower_patches(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    rn_tf_require_rank(b, x, 4, "the input");
    rn_window window = make_window(b, n, &x->shape, spatial_attr(b, n, "ksizes", 4).dims,
                                   spatial_attr(b, n, "strides", 4), "rates");
    x = rn_tf_unfold(b, rn_tf_unfold(b, x, 2, &window.axes[1], NULL), 1, &window.axes[0], NULL);
    x = rn_move_axis(b, x, 2, 3);
    return rn_reshape(
        b, x,
        RN_SHAPE(rn_dim(x, 0), rn_dim(x, 1), rn_dim(x, 2), rn_shape_product(&x->shape, 3, 6)));
}

const rn_tf_operator rn_tf_windows_operators[] = {
    {"Conv2D Conv3D", lower_conv, 2, DENSE, RN_TF_WINDOW},
    {"DepthwiseConv2dNative", lower_conv, 2, DEPTHWISE, RN_TF_WINDOW},
    {"FusedPadConv2D", lower_padded_conv, 3, 0},
    {"FusedResizeAndPadConv2D", lower_padded_conv, 4, 1},
    {"Conv2DBackpropInput Conv3DBackpropInputV2", lower_deconv, 3},
    {"MaxPool MaxPool3D", lower_pool, 1, RN_POOL_MAX, RN_TF_WINDOW},
    {"AvgPool AvgPool3D", lower_pool, 1, RN_POOL_MEAN, RN_TF_WINDOW},
    {"MaxPoolV2", lower_pool_v2, 3, RN_POOL_MAX},
    {"ExtractImagePatches", lower_patches, 1},
    {0},
};
