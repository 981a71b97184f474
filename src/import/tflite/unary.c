/* unary.c: activations and other elementwise functions of one operand. On quantised tensors the
 * piecewise linear ones are integer arithmetic, which fuses, and the rest are tables. */
#include "import/tflite/quantized.h"
#include "ops/formulas.h"
#include "ops/table.h"

/* Variants that are no single rn_expr_op. */
enum { RSQRT = RN_EXPR_OP_COUNT, SQUARE, ELU, GELU, HARD_SWISH };

static rn_value *formula(rn_builder *b, const rn_tfl_node *n, rn_value *x)
{
    switch (rn_tfl_variant(n)) {
    case RSQRT:
        return rn_div(b, rn_scalar_like(b, x, 1), rn_unary(b, RN_EXPR_SQRT, x));
    case SQUARE:
        return rn_mul(b, x, x);
    case ELU:
        return rn_elu(b, x, 1);
    case GELU:
        return rn_gelu(b, x, rn_tfl_int(b, n, "approximate"));
    case HARD_SWISH:
        return rn_hard_swish(b, x);
    default:
        return rn_unary(b, (rn_expr_op)rn_tfl_variant(n), x);
    }
}

static rn_value *lower_function(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0))
        return formula(b, n, n->in[0]);
    rn_tfl_affine from = rn_tfl_input_affine(b, n, 0);
    rn_value *arguments = rn_tfl_dequantize(b, rn_every_number(b, from.type), from);
    rn_value *table = rn_tfl_quantize(b, formula(b, n, arguments), rn_tfl_output_affine(b, n));
    return rn_look_up(b, table, n->in[0]);
}

static rn_value *centered(rn_builder *b, const rn_tfl_node *n)
{
    return rn_tfl_centered(b, n->in[0], rn_tfl_input_affine(b, n, 0));
}

/* slope * x, from steps of the input to steps of the output. */
static rn_value *in_output_steps(rn_builder *b, const rn_tfl_node *n, rn_value *x, double slope)
{
    double factor = rn_tfl_input_affine(b, n, 0).scale * slope / rn_tfl_output_affine(b, n).scale;
    return factor == 1 ? x : rn_tfl_rescale(b, x, factor);
}

static rn_value *lower_relu(rn_builder *b, const rn_tfl_node *n)
{
    rn_tfl_activation activation = (rn_tfl_activation)rn_tfl_variant(n);
    if (!rn_tfl_is_quantized(n, 0))
        return rn_tfl_activate(b, n->in[0], activation);
    rn_value *y = in_output_steps(b, n, centered(b, n), 1);
    return rn_tfl_store(b, y, rn_tfl_output_affine(b, n), activation);
}

static rn_value *lower_leaky_relu(rn_builder *b, const rn_tfl_node *n)
{
    float slope = rn_tfl_float(b, n, "alpha");
    if (!rn_tfl_is_quantized(n, 0))
        return rn_prelu(b, n->in[0], rn_scalar_like(b, n->in[0], slope));
    rn_value *x = centered(b, n);
    rn_value *negative = in_output_steps(b, n, x, slope), *positive = in_output_steps(b, n, x, 1);
    rn_value *y = rn_select(b, rn_with_scalar(b, RN_EXPR_LT, x, 0), negative, positive);
    return rn_tfl_store(b, y, rn_tfl_output_affine(b, n), RN_TFL_NO_ACTIVATION);
}

static rn_value *lower_abs(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_tfl_is_quantized(n, 0))
        return rn_unary(b, RN_EXPR_ABS, n->in[0]);
    rn_value *y = in_output_steps(b, n, rn_unary(b, RN_EXPR_ABS, centered(b, n)), 1);
    return rn_tfl_store(b, y, rn_tfl_output_affine(b, n), RN_TFL_NO_ACTIVATION);
}

const rn_tfl_operator rn_tfl_unary_operators[] = {
    {"RELU", lower_relu, 1, .variant = RN_TFL_RELU},
    {"RELU6", lower_relu, 1, .variant = RN_TFL_RELU6},
    {"RELU_N1_TO_1", lower_relu, 1, .variant = RN_TFL_RELU_N1_TO_1},
    {"RELU_0_TO_1", lower_relu, 1, .variant = RN_TFL_RELU_0_TO_1},
    {"LEAKY_RELU", lower_leaky_relu, 1, RN_TFL_OPTIONS({"alpha", RN_TFL_FLOAT, 0})},
    {"ABS", lower_abs, 1},
    {"ELU", lower_function, 1, .variant = ELU},
    {"GELU", lower_function, 1, RN_TFL_OPTIONS({"approximate", RN_TFL_BYTE, 0}), GELU},
    {"HARD_SWISH", lower_function, 1, .variant = HARD_SWISH},
    {"LOGISTIC", lower_function, 1, .variant = RN_EXPR_SIGMOID},
    {"TANH", lower_function, 1, .variant = RN_EXPR_TANH},
    {"NEG", lower_function, 1, .variant = RN_EXPR_NEG},
    {"SIGN", lower_function, 1, .variant = RN_EXPR_SIGN},
    {"FLOOR", lower_function, 1, .variant = RN_EXPR_FLOOR},
    {"CEIL", lower_function, 1, .variant = RN_EXPR_CEIL},
    {"ROUND", lower_function, 1, .variant = RN_EXPR_ROUND},
    {"SQUARE", lower_function, 1, .variant = SQUARE},
    {"SQRT", lower_function, 1, .variant = RN_EXPR_SQRT},
    {"RSQRT", lower_function, 1, .variant = RSQRT},
    {"EXP", lower_function, 1, .variant = RN_EXPR_EXP},
    {"LOG", lower_function, 1, .variant = RN_EXPR_LOG},
    {"SIN", lower_function, 1, .variant = RN_EXPR_SIN},
    {"COS", lower_function, 1, .variant = RN_EXPR_COS},
    {"LOGICAL_NOT", lower_function, 1, .variant = RN_EXPR_NOT},
    {0},
};
