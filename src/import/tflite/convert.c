/* convert.c: operators that change how numbers are stored. */
#include <inttypes.h>
#include <math.h>

#include "import/tflite/quantized.h"
#include "ops/formulas.h"
#include "ops/map.h"
#include "ops/reshape.h"

static rn_value *lower_cast(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    rn_type type = rn_tfl_output(b, n, 0)->type;
    if (x->type == type)
        return x;
    if (type == RN_C64)
        return rn_tf_to_complex(b, x);
    return rn_cast(b, x->type == RN_C64 ? rn_tf_real_part(b, x) : x, type);
}

static rn_value *lower_bitcast(rn_builder *b, const rn_tfl_node *n)
{
    return rn_tf_bitcast(b, n->in[0], rn_tfl_output(b, n, 0)->type);
}

static rn_value *quantize_by_channel(rn_builder *b, rn_value *x, const rn_port *output)
{
    const rn_quantization *quantization = output->quantization;
    int rank = x->shape.rank, axis = rn_check_axis(b, quantization->axis, rank);
    rn_shape channels = RN_SHAPE((int64_t)quantization->count);
    rn_value *scale = rn_constant(b, RN_F32, channels, quantization->scales);
    rn_value *zero =
        rn_cast(b, rn_constant(b, RN_I64, channels, quantization->zero_points), RN_F32);
    rn_value *steps = rn_round_away(b, rn_div(b, x, rn_along_axis(b, scale, axis, rank)));
    return rn_cast(b, rn_add(b, steps, rn_along_axis(b, zero, axis, rank)), output->type);
}

static rn_value *requantize(rn_builder *b, rn_value *x, rn_tfl_affine from, rn_tfl_affine to)
{
    if (from.type == to.type && from.scale == to.scale && from.zero == to.zero)
        return x;
    x = rn_tfl_centered(b, x, from);
    if (from.scale != to.scale)
        x = rn_tfl_rescale(b, x, (double)from.scale / to.scale);
    return rn_tfl_store(b, x, to, RN_TFL_NO_ACTIVATION);
}

static rn_value *lower_quantize(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    const rn_port *output = rn_tfl_output(b, n, 0);
    if (!rn_type_is_float(x->type))
        return requantize(b, x, rn_tfl_input_affine(b, n, 0), rn_tfl_affine_of(b, output));
    x = rn_cast(b, x, RN_F32);
    if (output->quantization->count > 1)
        return quantize_by_channel(b, x, output);
    return rn_tfl_quantize(b, x, rn_tfl_affine_of(b, output));
}

static rn_value *lower_dequantize(rn_builder *b, const rn_tfl_node *n)
{
    return rn_cast(b, rn_tfl_real_input(b, n, 0), rn_tfl_output(b, n, 0)->type);
}

/* Rounds to a grid over [min, max], which is moved so that 0 lies on it. */
static rn_value *lower_fake_quant(rn_builder *b, const rn_tfl_node *n)
{
    int64_t bits = rn_tfl_int(b, n, "num_bits");
    float min = rn_tfl_float(b, n, "min"), max = rn_tfl_float(b, n, "max");
    rn_require(b, bits >= 2 && bits <= 16 && min < max,
               "cannot cut [%g, %g] into steps of %" PRId64 " bits", min, max, bits);
    float steps = (float)((1 << bits) - 1 - (rn_tfl_int(b, n, "narrow_range") != 0));
    float scale = (max - min) / steps;
    float zero = fminf(fmaxf(roundf(-min / scale), 0), steps);
    float low = -zero * scale, high = (steps - zero) * scale;

    rn_value *x = rn_with_scalar(b, RN_EXPR_SUB, rn_clamp(b, n->in[0], low, high), low);
    x = rn_round_away(b, rn_with_scalar(b, RN_EXPR_MUL, x, 1 / scale));
    return rn_with_scalar(b, RN_EXPR_ADD, rn_with_scalar(b, RN_EXPR_MUL, x, scale), low);
}

/* Loading has made sparse constants dense. */
static rn_value *lower_densify(rn_builder *b, const rn_tfl_node *n)
{
    (void)b;
    return n->in[0];
}

const rn_tfl_operator rn_tfl_convert_operators[] = {
    {"CAST", lower_cast, 1},
    {"BITCAST", lower_bitcast, 1},
    {"QUANTIZE", lower_quantize, 1},
    {"DEQUANTIZE", lower_dequantize, 1},
    {"FAKE_QUANT", lower_fake_quant, 1,
     RN_TFL_OPTIONS({"min", RN_TFL_FLOAT, 0}, {"max", RN_TFL_FLOAT, 1}, {"num_bits", RN_TFL_INT, 2},
                    {"narrow_range", RN_TFL_BYTE, 3})},
    {"DENSIFY", lower_densify, 1},
    {0},
};
