/* quantized.c: simulated quantisation, and weights that are stored as integers. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "import/tensorflow/operators.h"
#include "ops/formulas.h"
#include "ops/map.h"
#include "ops/reshape.h"

static rn_value *round_half_up(rn_builder *b, rn_value *x)
{
    return rn_unary(b, RN_EXPR_FLOOR, rn_with_scalar(b, RN_EXPR_ADD, x, 0.5));
}

static rn_value *limit(rn_builder *b, const rn_tf_node *n, int input, const char *name,
                       float otherwise)
{
    return n->in[input] ? n->in[input]
                        : rn_scalar(b, RN_F32, rn_attr_float(b, n->source, name, otherwise));
}

/* Rounds to a grid over [min, max], which is moved so that 0 lies on it. An empty range gives 0. */
static rn_value *lower_fake_quant(rn_builder *b, const rn_tf_node *n)
{
    int64_t bits = rn_attr_int(b, n->source, "num_bits", 8);
    rn_require(b, bits >= 2 && bits <= 16, "cannot quantise to %" PRId64 " bits", bits);
    double first = rn_tf_int(b, n, "narrow_range") != 0, last = (1 << bits) - 1;
    rn_value *min = limit(b, n, 1, "min", -6), *range = rn_sub(b, limit(b, n, 2, "max", 6), min);
    rn_value *is_empty = rn_with_scalar(b, RN_EXPR_EQ, range, 0), *zero = rn_scalar(b, RN_F32, 0);
    rn_value *scale = rn_with_scalar(b, RN_EXPR_DIV, range, last - first);
    rn_value *inverse =
        rn_select(b, is_empty, zero, rn_div(b, rn_scalar(b, RN_F32, last - first), range));

    rn_value *origin =
        rn_sub(b, rn_scalar(b, RN_F32, first), rn_select(b, is_empty, zero, rn_div(b, min, scale)));
    origin = rn_round_away(b, rn_clamp(b, origin, first, last));
    rn_value *low = rn_mul(b, rn_sub(b, rn_scalar(b, RN_F32, first), origin), scale);
    rn_value *high = rn_mul(b, rn_sub(b, rn_scalar(b, RN_F32, last), origin), scale);

    rn_value *x = rn_sub(b, rn_max(b, rn_min(b, n->in[0], high), low), low);
    return rn_add(b, rn_mul(b, round_half_up(b, rn_mul(b, x, inverse)), scale), low);
}

/* Shapes a range so that it broadcasts along the node's `axis`, if it has one. */
static rn_value *along_axis(rn_builder *b, const rn_tf_node *n, rn_value *limits)
{
    int rank = n->in[0]->shape.rank;
    int64_t axis = rn_attr_int(b, n->source, "axis", -1);
    return axis < 0 ? limits : rn_along_axis(b, limits, rn_check_axis(b, axis, rank), rank);
}

/* The grid is symmetric about 0, and the largest that stays within the range. */
static rn_value *lower_quantize_and_dequantize(rn_builder *b, const rn_tf_node *n)
{
    static const char *const modes[] = {"HALF_TO_EVEN", "HALF_UP", NULL};
    int64_t bits = n->in[3] ? rn_read_int(b, n->in[3]) : rn_attr_int(b, n->source, "num_bits", 8);
    rn_require(b, bits >= 2 && bits <= 32, "cannot quantise to %" PRId64 " bits", bits);
    if (!rn_attr_int(b, n->source, "range_given", n->in[3] != NULL))
        rn_refuse(b, "the range must be given");
    bool is_signed = rn_attr_int(b, n->source, "signed_input", true);
    double last = ldexp(1, (int)bits - is_signed) - 1;
    double first = is_signed ? -last - !rn_tf_int(b, n, "narrow_range") : 0;

    rn_value *ends[] = {rn_scalar(b, RN_F32, first), rn_scalar(b, RN_F32, last)}, *scales[2];
    for (int i = 0; i < 2; i++) {
        rn_value *end = along_axis(b, n, n->in[1 + i]);
        scales[i] = rn_select(b, rn_with_scalar(b, RN_EXPR_LE, rn_mul(b, ends[i], end), 0),
                              rn_scalar(b, RN_F32, FLT_MAX), rn_div(b, ends[i], end));
    }
    rn_value *scale = rn_min(b, scales[0], scales[1]);
    rn_value *x = rn_clamp(b, rn_mul(b, n->in[0], scale), first, last);
    x = rn_attr_choice(b, n->source, "round_mode", modes) ? round_half_up(b, x)
                                                          : rn_unary(b, RN_EXPR_ROUND, x);
    return rn_div(b, x, scale);
}

static rn_value *lower_dequantize(rn_builder *b, const rn_tf_node *n)
{
    enum { MIN_COMBINED, MIN_FIRST, SCALED };
    static const char *const modes[] = {"MIN_COMBINED", "MIN_FIRST", "SCALED", NULL};
    int mode = rn_attr_choice(b, n->source, "mode", modes);
    rn_require(b, rn_type_is_integer(n->in[0]->type), "the input is not quantised");
    double lowest = (double)rn_type_min(n->in[0]->type),
           highest = (double)rn_type_max(n->in[0]->type);
    rn_value *x = rn_cast(b, n->in[0], RN_F32);
    rn_value *min = along_axis(b, n, n->in[1]), *max = along_axis(b, n, n->in[2]);

    if (mode == SCALED) {
        rn_value *scale = rn_with_scalar(b, RN_EXPR_DIV, max, highest);
        if (lowest < 0)
            scale = rn_max(b, scale,
                           rn_with_scalar(b, RN_EXPR_DIV, min,
                                          lowest + (rn_tf_int(b, n, "narrow_range") != 0)));
        x = rn_mul(b, x, scale);
    } else {
        rn_value *scale = rn_with_scalar(b, RN_EXPR_DIV, rn_sub(b, max, min), highest - lowest);
        if (mode == MIN_FIRST) /* which puts zero on the grid */
            min = rn_select(b, rn_equal(b, min, max), min,
                            rn_mul(b, rn_round_away(b, rn_div(b, min, scale)), scale));
        x = rn_add(b, rn_mul(b, rn_with_scalar(b, RN_EXPR_SUB, x, lowest), scale), min);
    }
    return rn_cast(b, x, rn_tf_type(b, n, "dtype", RN_F32));
}

const rn_tf_operator rn_tf_quantized_operators[] = {
    {"FakeQuantWithMinMaxArgs", lower_fake_quant, 1, 0, RN_TF_POINTWISE},
    {"FakeQuantWithMinMaxVars", lower_fake_quant, 3, 0, RN_TF_POINTWISE},
    {"FakeQuantWithMinMaxVarsPerChannel", lower_fake_quant, 3},
    {"QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4",
     lower_quantize_and_dequantize, 3},
    {"Dequantize", lower_dequantize, 3},
    {0},
};
