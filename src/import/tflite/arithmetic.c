/* arithmetic.c: elementwise operators of two or more operands, which broadcast. */
#include <math.h>

#include "import/tflite/quantized.h"
#include "ops/formulas.h"
#include "ops/reshape.h"

/* The variant of most rows is an rn_expr_op. */
static rn_expr_op operation(const rn_tfl_node *n)
{
    return (rn_expr_op)rn_tfl_variant(n);
}

static rn_value *lower_plain(rn_builder *b, const rn_tfl_node *n)
{
    rn_expr_op op = operation(n);
    if (n->in[0]->type == RN_BOOL && (op == RN_EXPR_ADD || op == RN_EXPR_MAX))
        op = RN_EXPR_OR;
    else if (n->in[0]->type == RN_BOOL && (op == RN_EXPR_MUL || op == RN_EXPR_MIN))
        op = RN_EXPR_AND;
    rn_value *y = rn_binary(b, op, n->in[0], n->in[1]);
    return rn_tfl_activate(b, y, rn_tfl_fused_activation(b, n));
}

static rn_value *centered(rn_builder *b, const rn_tfl_node *n, int input)
{
    return rn_tfl_centered(b, n->in[input], rn_tfl_input_affine(b, n, input));
}

static rn_value *store(rn_builder *b, const rn_tfl_node *n, rn_value *steps)
{
    return rn_tfl_store(b, steps, rn_tfl_output_affine(b, n), rn_tfl_fused_activation(b, n));
}

/* A quantised input in steps of unit / 2^bits. */
static rn_value *in_units(rn_builder *b, const rn_tfl_node *n, int input, double unit, int bits)
{
    rn_value *x = centered(b, n, input);
    double factor = rn_tfl_input_affine(b, n, input).scale / unit;
    if (factor == 0.5) /* as for the coarser term of every sum; there is nothing to round */
        return rn_with_scalar(b, RN_EXPR_MUL, x, ldexp(factor, bits));
    return rn_tfl_rescale(b, rn_with_scalar(b, RN_EXPR_MUL, x, 1 << bits), factor);
}

/* A unit in which the sum of both inputs has no more bits than either. */
static double common_unit(rn_builder *b, const rn_tfl_node *n)
{
    return 2.0 * fmaxf(rn_tfl_input_affine(b, n, 0).scale, rn_tfl_input_affine(b, n, 1).scale);
}

static bool is_power_of_two(float x)
{
    int exponent;
    return frexpf(x, &exponent) == 0.5f;
}

/* A 16-bit sum whose scales are powers of two, the output's being the largest, only shifts. */
static bool adds_by_shifting(rn_builder *b, const rn_tfl_node *n)
{
    rn_tfl_affine to = rn_tfl_output_affine(b, n);
    bool shifts =
        to.type == RN_I16 && rn_tfl_int(b, n, "pot_scale_int16") && is_power_of_two(to.scale);
    for (int i = 0; i < 2; i++) {
        float scale = rn_tfl_input_affine(b, n, i).scale;
        shifts = shifts && is_power_of_two(scale) && scale <= to.scale;
    }
    return shifts;
}

static rn_value *shifted_to_output(rn_builder *b, const rn_tfl_node *n, int input)
{
    int bits =
        ilogbf(rn_tfl_output_affine(b, n).scale) - ilogbf(rn_tfl_input_affine(b, n, input).scale);
    return rn_tfl_shift_rounding(b, centered(b, n, input), bits);
}

static rn_value *lower_add_or_sub(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0))
        return lower_plain(b, n);
    if (adds_by_shifting(b, n)) {
        rn_value *x = shifted_to_output(b, n, 0), *y = shifted_to_output(b, n, 1);
        return store(b, n, rn_binary(b, operation(n), x, y));
    }
    rn_tfl_affine to = rn_tfl_output_affine(b, n);
    int bits = to.type == RN_I16 ? 15 : 20;
    double unit = common_unit(b, n);
    rn_value *x = in_units(b, n, 0, unit, bits), *y = in_units(b, n, 1, unit, bits);
    rn_value *sum = rn_binary(b, operation(n), x, y);
    return store(b, n, rn_tfl_rescale(b, sum, ldexp(unit, -bits) / to.scale));
}

static rn_value *lower_mul(rn_builder *b, const rn_tfl_node *n)
{
    if (n->in[0]->type == RN_C64)
        return rn_tf_complex_product(b, n->in[0], n->in[1]);
    if (!rn_tfl_is_quantized(n, 0))
        return lower_plain(b, n);
    rn_value *x = centered(b, n, 0), *y = centered(b, n, 1);
    double scale = (double)rn_tfl_input_affine(b, n, 0).scale * rn_tfl_input_affine(b, n, 1).scale;
    double factor = scale / rn_tfl_output_affine(b, n).scale;
    return store(b, n, rn_tfl_rescale(b, rn_mul(b, x, y), factor));
}

static rn_value *lower_div(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0))
        return lower_plain(b, n);
    /* The quotient gets as many fractional bits as the dividend leaves room for. */
    rn_tfl_affine to = rn_tfl_output_affine(b, n);
    int bits = to.type == RN_I16 ? 15 : 22;
    rn_value *x = rn_with_scalar(b, RN_EXPR_MUL, centered(b, n, 0), 1 << bits);
    double factor = (double)rn_tfl_input_affine(b, n, 0).scale / rn_tfl_input_affine(b, n, 1).scale;
    rn_value *quotient = rn_div(b, x, centered(b, n, 1));
    return store(b, n, rn_tfl_rescale(b, quotient, ldexp(factor, -bits) / to.scale));
}

static rn_value *lower_squared_difference(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0)) {
        rn_value *difference = rn_sub(b, n->in[0], n->in[1]);
        return rn_mul(b, difference, difference);
    }
    rn_tfl_affine to = rn_tfl_output_affine(b, n);
    int bits = to.type == RN_I16 ? 0 : 7;
    double unit = common_unit(b, n);
    rn_value *x = in_units(b, n, 0, unit, bits), *y = in_units(b, n, 1, unit, bits);
    rn_value *difference = rn_sub(b, x, y);
    double factor = ldexp(unit * unit, -2 * bits) / to.scale;
    return store(b, n, rn_tfl_rescale(b, rn_mul(b, difference, difference), factor));
}

static rn_value *lower_prelu(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0))
        return rn_prelu(b, n->in[0], n->in[1]);
    rn_value *x = centered(b, n, 0);
    double factor = (double)rn_tfl_input_affine(b, n, 0).scale / rn_tfl_output_affine(b, n).scale;
    rn_value *positive = rn_tfl_rescale(b, x, factor);
    rn_value *negative = rn_tfl_rescale(b, rn_mul(b, x, centered(b, n, 1)),
                                        factor * rn_tfl_input_affine(b, n, 1).scale);
    return store(b, n, rn_select(b, rn_with_scalar(b, RN_EXPR_LT, x, 0), negative, positive));
}

static rn_value *lower_floor_div(rn_builder *b, const rn_tfl_node *n)
{
    return rn_floor_div(b, n->in[0], n->in[1]);
}

static rn_value *lower_floor_mod(rn_builder *b, const rn_tfl_node *n)
{
    return rn_floor_mod(b, n->in[0], n->in[1]);
}

static rn_value *lower_right_shift(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *bits = rn_clamp(b, n->in[1], 0, rn_type_bits(n->in[0]->type) - 1);
    return rn_binary(b, RN_EXPR_SHR, n->in[0], bits);
}

static rn_value *lower_add_n(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *sum = n->in[0];
    for (int i = 1; i < n->source->input_count; i++)
        sum = rn_add(b, sum, n->in[i]);
    return sum;
}

/* LiteRT compares quantised numbers in 256ths, but orders those of 16 bits as they are stored. */
static bool compares_as_stored(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0) || !rn_tfl_is_quantized(n, 1))
        return true;
    rn_tfl_affine x = rn_tfl_input_affine(b, n, 0), y = rn_tfl_input_affine(b, n, 1);
    bool orders = operation(n) == RN_EXPR_LT || operation(n) == RN_EXPR_LE;
    return orders && x.type == RN_I16 && x.scale == y.scale && x.zero == y.zero;
}

/* Compares input `left` with the other. */
static rn_value *compare(rn_builder *b, const rn_tfl_node *n, int left)
{
    rn_value *sides[2];
    for (int i = 0; i < 2; i++)
        sides[i] = compares_as_stored(b, n) ? n->in[i] : in_units(b, n, i, 1, 8);
    return rn_binary(b, operation(n), sides[left], sides[1 - left]);
}

static rn_value *lower_comparison(rn_builder *b, const rn_tfl_node *n)
{
    return compare(b, n, 0);
}

static rn_value *lower_mirrored_comparison(rn_builder *b, const rn_tfl_node *n)
{
    return compare(b, n, 1);
}

static rn_value *choose(rn_builder *b, rn_value *condition, rn_value *yes, rn_value *no)
{
    if (yes->type != RN_C64 || no->type != RN_C64)
        return rn_select(b, condition, yes, no);
    rn_value *bits = rn_select(b, condition, rn_reinterpret(b, yes, RN_U64, yes->shape),
                               rn_reinterpret(b, no, RN_U64, no->shape));
    return rn_reinterpret(b, bits, RN_C64, bits->shape);
}

static rn_value *lower_select_v2(rn_builder *b, const rn_tfl_node *n)
{
    return choose(b, n->in[0], n->in[1], n->in[2]);
}

/* Here a vector of conditions picks along the first axis, not the last. */
static rn_value *lower_select(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *condition = n->in[0];
    if (condition->shape.rank == 1 && n->in[1]->shape.rank > 1)
        condition = rn_along_axis(b, condition, 0, n->in[1]->shape.rank);
    return choose(b, condition, n->in[1], n->in[2]);
}

static const rn_tfl_option activation_option[] = {{"activation", RN_TFL_BYTE, 0}, {0}};
static const rn_tfl_option sum_options[] = {
    {"activation", RN_TFL_BYTE, 0},
    {"pot_scale_int16", RN_TFL_BYTE, 1, .otherwise = true},
    {0},
};

const rn_tfl_operator rn_tfl_arithmetic_operators[] = {
    {"ADD", lower_add_or_sub, 2, sum_options, RN_EXPR_ADD},
    {"SUB", lower_add_or_sub, 2, sum_options, RN_EXPR_SUB},
    {"MUL", lower_mul, 2, activation_option, RN_EXPR_MUL},
    {"DIV", lower_div, 2, activation_option, RN_EXPR_DIV},
    {"ADD_N", lower_add_n, RN_TFL_ALL},
    {"SQUARED_DIFFERENCE", lower_squared_difference, 2},
    {"PRELU", lower_prelu, 2},
    {"FLOOR_DIV", lower_floor_div, 2},
    {"FLOOR_MOD", lower_floor_mod, 2},
    {"RIGHT_SHIFT", lower_right_shift, 2},
    {"POW", lower_plain, 2, .variant = RN_EXPR_POW},
    {"ATAN2", lower_plain, 2, .variant = RN_EXPR_ATAN2},
    {"MAXIMUM", lower_plain, 2, .variant = RN_EXPR_MAX},
    {"MINIMUM", lower_plain, 2, .variant = RN_EXPR_MIN},
    {"LOGICAL_AND", lower_plain, 2, .variant = RN_EXPR_AND},
    {"LOGICAL_OR", lower_plain, 2, .variant = RN_EXPR_OR},
    {"BITWISE_XOR", lower_plain, 2, .variant = RN_EXPR_XOR},
    {"STABLEHLO_ADD", lower_plain, 2, .variant = RN_EXPR_ADD},
    {"STABLEHLO_MULTIPLY", lower_plain, 2, .variant = RN_EXPR_MUL},
    {"STABLEHLO_MAXIMUM", lower_plain, 2, .variant = RN_EXPR_MAX},
    {"STABLEHLO_MINIMUM", lower_plain, 2, .variant = RN_EXPR_MIN},
    {"STABLEHLO_AND", lower_plain, 2, .variant = RN_EXPR_AND},
    {"EQUAL", lower_comparison, 2, .variant = RN_EXPR_EQ},
    {"NOT_EQUAL", lower_comparison, 2, .variant = RN_EXPR_NE},
    {"LESS", lower_comparison, 2, .variant = RN_EXPR_LT},
    {"LESS_EQUAL", lower_comparison, 2, .variant = RN_EXPR_LE},
    {"GREATER", lower_mirrored_comparison, 2, .variant = RN_EXPR_LT},
    {"GREATER_EQUAL", lower_mirrored_comparison, 2, .variant = RN_EXPR_LE},
    {"SELECT", lower_select, 3},
    {"SELECT_V2", lower_select_v2, 3},
    {0},
};
