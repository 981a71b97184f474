/* conv.c: convolution and its transpose. The core operators are channels-last, so each is wrapped
 * in transposes, which passes cancel. */
#include "import/onnx/conv.h"

#include <inttypes.h>

#include "import/onnx/operators.h"
#include "ops/copy.h"
#include "ops/reshape.h"

enum { PAD_AS_GIVEN, PAD_NONE, PAD_SAME_UPPER, PAD_SAME_LOWER, PAD_UNNAMED };

static int auto_pad(rn_builder *b, const rn_source_node *node)
{
    static const char *const modes[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "", NULL};
    int mode = rn_attr_choice(b, node, "auto_pad", modes);
    return mode == PAD_UNNAMED ? PAD_AS_GIVEN : mode;
}

rn_window rn_onnx_window(rn_builder *b, const rn_source_node *node, const rn_shape *image,
                         const int64_t *sizes)
{
    rn_window window = {.rank = image->rank - 2};
    rn_require(b, window.rank >= 1, "the input %s has no spatial axis", rn_shape_text(image).text);
    if (window.rank > RN_MAX_SPATIAL)
        rn_refuse(b, "more than %d spatial axes are not supported", RN_MAX_SPATIAL);
    if (!sizes)
        sizes = rn_onnx_ints_or(b, node, "kernel_shape", window.rank, 0);
    const int64_t *strides = rn_onnx_ints_or(b, node, "strides", window.rank, 1);
    const int64_t *dilations = rn_onnx_ints_or(b, node, "dilations", window.rank, 1);
    const int64_t *pads = rn_onnx_ints_or(b, node, "pads", 2 * window.rank, 0);
    int mode = auto_pad(b, node);
    for (int i = 0; i < window.rank; i++) {
        window.axes[i] = (rn_window_axis){sizes[i], strides[i], dilations[i]};
        if (mode == PAD_AS_GIVEN) {
            window.axes[i].before = pads[i];
            window.axes[i].after = pads[window.rank + i];
        }
    }
    rn_window_check(b, &window);
    for (int i = 0; i < window.rank && mode >= PAD_SAME_UPPER; i++)
        rn_window_pad_same(&window.axes[i], image->dims[2 + i], mode == PAD_SAME_LOWER);
    return window;
}

rn_conv_attrs rn_onnx_conv_attrs(rn_builder *b, const rn_source_node *node, const rn_value *x,
                                 const rn_value *weights)
{
    rn_onnx_check_rank(b, weights, "the weight tensor", x->shape.rank, x->shape.rank);
    rn_conv_attrs attrs = {rn_onnx_window(b, node, &x->shape, &weights->shape.dims[2]),
                           rn_attr_int(b, node, "group", 1)};
    rn_require(b, attrs.groups >= 1 && rn_dim(weights, 0) % attrs.groups == 0,
               "cannot split %" PRId64 " channels into %" PRId64 " groups", rn_dim(weights, 0),
               attrs.groups);
    return attrs;
}

rn_value *rn_onnx_conv(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias,
                       const rn_conv_attrs *attrs)
{
    x = rn_onnx_channels_last(b, x);
    return rn_onnx_channels_first(b, rn_conv(b, x, rn_onnx_channels_last(b, weights), bias, attrs));
}

static void lower_conv(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_conv_attrs attrs = rn_onnx_conv_attrs(b, node, in[0], in[1]);
    out[0] = rn_onnx_conv(b, in[0], in[1], in[2], &attrs);
}

/* From [C, M / groups, taps...] to [M, taps..., C / groups]. */
static rn_value *deconv_weights(rn_builder *b, rn_value *weights, int64_t groups)
{
    rn_shape shape = weights->shape;
    int64_t inputs = shape.dims[0] / groups;
    int64_t filters = rn_shape_product(&shape, 1, shape.rank);
    rn_value *grouped = rn_reshape(b, weights, RN_SHAPE(groups, inputs, filters));
    shape.dims[0] = rn_check_product(b, shape.dims[1], groups);
    for (int axis = 1; axis + 1 < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis + 1];
    shape.dims[shape.rank - 1] = inputs;
    return rn_reshape(b, rn_move_axis(b, grouped, 1, 2), shape);
}

/* Applies output_padding, and derives the padding where the output's extents are given instead. */
static void fit_deconv_window(rn_builder *b, const rn_source_node *node, const rn_value *x,
                              rn_window *window)
{
    const int64_t *extra = rn_onnx_ints_or(b, node, "output_padding", window->rank, 0);
    rn_onnx_list wanted = rn_onnx_ints(b, node, NULL, "output_shape");
    rn_require(b, !wanted.count || wanted.count == window->rank || wanted.count == x->shape.rank,
               "'output_shape' needs %d entries", window->rank);
    int mode = auto_pad(b, node);
    for (int i = 0; i < window->rank; i++) {
        rn_window_axis *axis = &window->axes[i];
        rn_require(b, extra[i] >= 0 && extra[i] <= INT32_MAX, "'output_padding' is out of range");
        if (!wanted.count && mode < PAD_SAME_UPPER) {
            axis->after -= extra[i];
            continue;
        }
        int64_t stretched = rn_check_product(b, rn_dim(x, 2 + i), axis->stride);
        int64_t outputs = wanted.count ? wanted.at[wanted.count - window->rank + i] : stretched;
        rn_require(b, outputs >= 0 && outputs <= INT32_MAX, "the output's extent is out of range");
        int64_t surplus = rn_check_sum(b, stretched - axis->stride - outputs, rn_window_span(axis));
        int64_t total = rn_max_i64(rn_check_sum(b, surplus, extra[i]), 0);
        axis->before = mode == PAD_SAME_UPPER ? total / 2 : total - total / 2;
        axis->after = surplus - axis->before;
    }
}

static void lower_conv_transpose(rn_builder *b, const rn_source_node *node, rn_value **in,
                                 rn_value **out)
{
    rn_conv_attrs attrs = rn_onnx_conv_attrs(b, node, in[0], in[1]);
    fit_deconv_window(b, node, in[0], &attrs.window);
    rn_value *x = rn_onnx_channels_last(b, in[0]);
    rn_value *weights = deconv_weights(b, in[1], attrs.groups);
    out[0] = rn_onnx_channels_first(b, rn_deconv(b, x, weights, in[2], &attrs));
}

const rn_onnx_op rn_onnx_conv_ops[] = {
    {"Conv", 1, {2, 3}, lower_conv},
    {"ConvTranspose", 1, {2, 3}, lower_conv_transpose},
    {0},
};
