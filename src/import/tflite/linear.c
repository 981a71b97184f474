/* linear.c: convolutions and matrix products, of floats or of integers. Floats with integer weights
 * (dynamic-range quantisation) are computed in float. */
#include <inttypes.h>

#include "import/tflite/quantized.h"
#include "import/tflite/spatial.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/matmul.h"
#include "ops/reshape.h"

enum { SCHEMA_INT32 = 2 }; /* a TensorType */

/* The operands of a sum of products, and what its core operator must know of them. */
typedef struct {
    int x_input, weights_input;
    rn_value *x, *weights, *bias;
    int32_t x_zero, weight_zero;
    rn_type sum_type; /* RN_TYPE_UNKNOWN for floats */
} product;

static int32_t weight_zero(rn_builder *b, const rn_port *weights)
{
    const rn_quantization *quantization = weights->quantization;
    if (quantization->count == 0)
        rn_refuse(b, "with an integer input, weights '%s' need a scale, or one a channel",
                  weights->name);
    for (size_t i = 1; i < quantization->count; i++)
        if (quantization->zero_points[i] != quantization->zero_points[0])
            rn_refuse(b, "weights '%s' have a zero point for each channel", weights->name);
    return (int32_t)quantization->zero_points[0];
}

static product gather_operands(rn_builder *b, const rn_tfl_node *n, int x, int weights, int bias)
{
    product p = {x, weights, n->in[x], n->in[weights], n->in[bias]};
    if (p.bias && rn_count(p.bias) == 0)
        p.bias = NULL;
    if (rn_type_is_float(p.x->type)) {
        p.weights = rn_tfl_real_weights(b, n, weights);
        p.bias = p.bias ? rn_tfl_real_input(b, n, bias) : NULL;
    } else {
        p.x_zero = rn_tfl_input_affine(b, n, x).zero;
        p.weight_zero = weight_zero(b, &rn_tfl_input(n, weights)->port);
        /* A 16-bit operator sums in 64 bits, unless its bias has 32. */
        bool narrow_bias =
            p.bias ? p.bias->type == RN_I32 : rn_tfl_int(b, n, "bias_type") == SCHEMA_INT32;
        p.sum_type = p.x->type == RN_I16 && !narrow_bias ? RN_I64 : RN_I32;
        p.bias = p.bias ? rn_cast(b, p.bias, p.sum_type) : NULL;
    }
    if (p.bias)
        p.bias = rn_reshape(b, p.bias, RN_SHAPE(rn_count(p.bias)));
    return p;
}

/* How LiteRT's kernel for an operator brings integer sums to the output's scale. */
typedef enum { FIXED_POINT, FLOAT64 } rescaling;

/* Applies the activation, and to integers the change of scale. */
static rn_value *finish(rn_builder *b, const rn_tfl_node *n, const product *p, rn_value *sum,
                        rescaling how)
{
    rn_tfl_activation activation = rn_tfl_fused_activation(b, n);
    if (p->sum_type == RN_TYPE_UNKNOWN)
        return rn_tfl_activate(b, sum, activation);
    const rn_port *output = rn_tfl_output(b, n, 0);
    if (output->type == RN_I32 && output->quantization->count == 0)
        return rn_cast(b, sum, RN_I32);

    rn_tfl_affine from = rn_tfl_input_affine(b, n, p->x_input), to = rn_tfl_output_affine(b, n);
    const rn_quantization *weights = rn_tfl_input(n, p->weights_input)->port.quantization;
    int64_t count = (int64_t)weights->count;
    rn_require(b, count == 1 || count == rn_dim(sum, -1),
               "the weights have %" PRId64 " scales for %" PRId64 " channels", count,
               rn_dim(sum, -1));
    double *reals = RN_NEW(b, double, count);
    rn_tfl_factor *factors = RN_NEW(b, rn_tfl_factor, count);
    for (int64_t i = 0; i < count; i++) {
        reals[i] = (double)from.scale * weights->scales[i] / to.scale;
        factors[i] = rn_tfl_factor_of(b, reals[i]);
    }
    rn_value *steps = how == FLOAT64 ? rn_tfl_rescale_closely(b, sum, reals, count)
                                     : rn_tfl_rescale_each(b, sum, factors, count);
    return rn_tfl_store(b, steps, to, activation);
}

/* ---- Convolutions ---- */

/* The variant of a convolution is the layout of its weights. */
enum {
    OUT_TAPS_IN,
    ONE_TAPS_OUT, /* depthwise */
    TAPS_IN_OUT,  /* with three spatial axes, as is the next */
    TAPS_OUT_IN,
};

/* Checks the ranks, and brings the weights to [out, taps..., in]. */
static void arrange_weights(rn_builder *b, const rn_tfl_node *n, product *p)
{
    int layout = rn_tfl_variant(n), rank = layout >= TAPS_IN_OUT ? 5 : 4;
    rn_tf_require_rank(b, p->x, rank, "the input");
    rn_tf_require_rank(b, p->weights, rank, "the weights");
    if (layout == ONE_TAPS_OUT)
        p->weights = rn_transpose(b, p->weights, (const int[]){3, 1, 2, 0});
    else if (layout != OUT_TAPS_IN)
        p->weights = rn_move_axis(b, p->weights, layout == TAPS_IN_OUT ? 4 : 3, 0);
}

static rn_value *lower_conv(rn_builder *b, const rn_tfl_node *n)
{
    product p = gather_operands(b, n, 0, 1, 2);
    arrange_weights(b, n, &p);
    int64_t channels = rn_dim(p.x, -1), per_group = rn_dim(p.weights, -1);
    rn_require(b, per_group > 0 && channels % per_group == 0,
               "cannot split %" PRId64 " channels into groups of %" PRId64, channels, per_group);
    rn_conv_attrs attrs = {rn_tfl_window(b, n, &p.x->shape, p.weights->shape.dims + 1),
                           channels / per_group, p.x_zero, p.weight_zero, p.sum_type};
    return finish(b, n, &p, rn_conv(b, p.x, p.weights, p.bias, &attrs), FIXED_POINT);
}

/* The padding in front is that of the convolution from a tensor of `shape` back to the input; the
 * one behind is whatever then gives that shape. */
static rn_value *deconvolve(rn_builder *b, const rn_tfl_node *n, const product *p,
                            const rn_shape *shape)
{
    rn_conv_attrs attrs = {rn_tfl_window(b, n, shape, p->weights->shape.dims + 1), 1, p->x_zero,
                           p->weight_zero, p->sum_type};
    for (int i = 0; i < attrs.window.rank; i++) {
        rn_window_axis *axis = &attrs.window.axes[i];
        int64_t full = rn_check_sum(b, rn_check_product(b, rn_dim(p->x, 1 + i) - 1, axis->stride),
                                    rn_window_span(axis));
        axis->after = full - axis->before - shape->dims[1 + i];
    }
    return finish(b, n, p, rn_deconv(b, p->x, p->weights, p->bias, &attrs), FIXED_POINT);
}

static rn_value *lower_transpose_conv(rn_builder *b, const rn_tfl_node *n)
{
    product p = gather_operands(b, n, 2, 1, 3);
    arrange_weights(b, n, &p);
    int rank = p.x->shape.rank;
    rn_shape shape = rn_check_shape(b, rn_tf_read_ints(b, n->in[0], rank, "the shape"), rank);
    return deconvolve(b, n, &p, &shape);
}

/* MediaPipe's form has no shape among its inputs: it undoes the convolution that SAME padding would
 * make of an input of this size. */
static rn_value *lower_transpose_conv_bias(rn_builder *b, const rn_tfl_node *n)
{
    product p = gather_operands(b, n, 0, 1, 2);
    arrange_weights(b, n, &p);
    rn_shape shape = p.x->shape;
    rn_conv_attrs attrs = {rn_tfl_window(b, n, &shape, p.weights->shape.dims + 1), 1, p.x_zero,
                           p.weight_zero, p.sum_type};
    return finish(b, n, &p, rn_deconv(b, p.x, p.weights, p.bias, &attrs), FIXED_POINT);
}

/* ---- Matrix products ---- */

static rn_value *lower_fully_connected(rn_builder *b, const rn_tfl_node *n)
{
    if (rn_tfl_int(b, n, "weights_format") != 0)
        rn_refuse(b, "shuffled weights are not supported");
    product p = gather_operands(b, n, 0, 1, 2);
    rn_tf_require_rank(b, p.weights, 2, "the weights");
    int64_t depth = rn_dim(p.weights, 1);
    bool keeps_axes = rn_tfl_int(b, n, "keep_num_dims");
    bool fits = keeps_axes ? p.x->shape.rank > 0 && rn_dim(p.x, -1) == depth
                           : depth > 0 && rn_count(p.x) % depth == 0;
    rn_require(b, fits, "an input of shape %s does not fit weights of shape %s",
               rn_shape_text(&p.x->shape).text, rn_shape_text(&p.weights->shape).text);

    rn_shape shape = keeps_axes ? p.x->shape : RN_SHAPE(rn_count(p.x) / depth, depth);
    rn_value *rows = rn_reshape(b, p.x, shape.rank > 1 ? shape : RN_SHAPE(1, depth));
    rn_matmul_attrs attrs = {false, true, p.x_zero, p.weight_zero, p.sum_type};
    rn_value *y = finish(b, n, &p, rn_matmul(b, rows, p.weights, p.bias, &attrs), FLOAT64);
    shape.dims[shape.rank - 1] = rn_dim(y, -1);
    return rn_reshape(b, y, shape);
}

static rn_value *lower_batch_matmul(rn_builder *b, const rn_tfl_node *n)
{
    product p = gather_operands(b, n, 0, 1, 2);
    rn_matmul_attrs attrs = {rn_tfl_int(b, n, "adj_x"), rn_tfl_int(b, n, "adj_y"), p.x_zero,
                             p.weight_zero, p.sum_type};
    return finish(b, n, &p, rn_matmul(b, p.x, p.weights, NULL, &attrs), FIXED_POINT);
}

#define PADDING_AND_STRIDES                                   \
    {"padding", RN_TFL_BYTE, 0}, {"stride_w", RN_TFL_INT, 1}, \
    {                                                         \
        "stride_h", RN_TFL_INT, 2                             \
    }

static const rn_tfl_option conv_3d_options[] = {
    {"padding", RN_TFL_BYTE, 0},   {"stride_d", RN_TFL_INT, 1},    {"stride_w", RN_TFL_INT, 2},
    {"stride_h", RN_TFL_INT, 3},   {"activation", RN_TFL_BYTE, 4}, {"dilation_d", RN_TFL_INT, 5},
    {"dilation_w", RN_TFL_INT, 6}, {"dilation_h", RN_TFL_INT, 7},  {0},
};

const rn_tfl_operator rn_tfl_linear_operators[] = {
    {"CONV_2D", lower_conv, 2,
     RN_TFL_OPTIONS(PADDING_AND_STRIDES, {"activation", RN_TFL_BYTE, 3},
                    {"dilation_w", RN_TFL_INT, 4}, {"dilation_h", RN_TFL_INT, 5},
                    {"bias_type", RN_TFL_BYTE, 6}),
     OUT_TAPS_IN},
    {"DEPTHWISE_CONV_2D", lower_conv, 2,
     RN_TFL_OPTIONS(PADDING_AND_STRIDES, {"activation", RN_TFL_BYTE, 4},
                    {"dilation_w", RN_TFL_INT, 5}, {"dilation_h", RN_TFL_INT, 6}),
     ONE_TAPS_OUT},
    {"CONV_3D", lower_conv, 2, conv_3d_options, TAPS_IN_OUT},
    {"TRANSPOSE_CONV", lower_transpose_conv, 3,
     RN_TFL_OPTIONS(PADDING_AND_STRIDES, {"activation", RN_TFL_BYTE, 3},
                    {"bias_type", RN_TFL_BYTE, 4}),
     OUT_TAPS_IN},
    {"CONV_3D_TRANSPOSE", lower_transpose_conv, 3, conv_3d_options, TAPS_OUT_IN},
    {"Convolution2DTransposeBias", lower_transpose_conv_bias, 3,
     RN_TFL_OPTIONS(PADDING_AND_STRIDES), OUT_TAPS_IN, RN_TFL_CUSTOM_INTS},
    {"FULLY_CONNECTED", lower_fully_connected, 2,
     RN_TFL_OPTIONS({"activation", RN_TFL_BYTE, 0}, {"weights_format", RN_TFL_BYTE, 1},
                    {"keep_num_dims", RN_TFL_BYTE, 2}, {"bias_type", RN_TFL_BYTE, 4})},
    {"BATCH_MATMUL", lower_batch_matmul, 2,
     RN_TFL_OPTIONS({"adj_x", RN_TFL_BYTE, 0}, {"adj_y", RN_TFL_BYTE, 1})},
    {0},
};
