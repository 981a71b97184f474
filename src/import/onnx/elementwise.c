/* elementwise.c: arithmetic, logic and activations. */
#include "import/onnx/operators.h"

#include <float.h>
#include <math.h>

#include "import/onnx/activation.h"
#include "ops/formulas.h"

/* ---- Arithmetic and logic ---- */

static void lower_unary(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    out[0] = rn_unary(b, (rn_expr_op)rn_onnx_variant(node), in[0]);
}

static void lower_binary(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    out[0] = rn_binary(b, (rn_expr_op)rn_onnx_variant(node), in[0], in[1]);
}

static void lower_swapped(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    out[0] = rn_binary(b, (rn_expr_op)rn_onnx_variant(node), in[1], in[0]);
}

static void lower_variadic(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    out[0] = in[0];
    for (int i = 1; i < node->input_count; i++)
        out[0] = rn_binary(b, (rn_expr_op)rn_onnx_variant(node), out[0], in[i]);
}

static void lower_mean(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    lower_variadic(b, node, in, out);
    out[0] = rn_with_scalar(b, RN_EXPR_DIV, out[0], node->input_count);
}

static void lower_reciprocal(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    (void)node;
    out[0] = rn_div(b, rn_scalar_like(b, in[0], 1), in[0]);
}

static void lower_pow(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    bool fractional = rn_type_is_integer(in[0]->type) && rn_type_is_float(in[1]->type);
    rn_value *base = fractional ? rn_cast(b, in[0], RN_F64) : in[0];
    rn_value *exponent = rn_cast(b, in[1], rn_compute_type(base->type));
    out[0] = rn_cast(b, rn_binary(b, RN_EXPR_POW, base, exponent), in[0]->type);
}

static void lower_mod(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    out[0] = rn_attr_int(b, node, "fmod", 0) ? rn_binary(b, RN_EXPR_REM, in[0], in[1])
                                             : rn_floor_mod(b, in[0], in[1]);
}

static void lower_bit_shift(rn_builder *b, const rn_source_node *node, rn_value **in,
                            rn_value **out)
{
    static const char *const directions[] = {"LEFT", "RIGHT", NULL};
    bool right = rn_attr_choice(b, node, "direction", directions);
    out[0] = rn_binary(b, right ? RN_EXPR_SHR : RN_EXPR_SHL, in[0], in[1]);
}

static void lower_is_nan(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    out[0] = rn_binary(b, RN_EXPR_NE, in[0], in[0]);
}

static void lower_is_inf(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    bool positive = rn_attr_int(b, node, "detect_positive", 1);
    bool negative = rn_attr_int(b, node, "detect_negative", 1);
    rn_value *x = positive && negative ? rn_unary(b, RN_EXPR_ABS, rn_onnx_widen(b, in[0])) : in[0];
    out[0] = rn_with_scalar(b, RN_EXPR_EQ, x, positive ? INFINITY : negative ? -INFINITY : NAN);
}

static void lower_where(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    out[0] = rn_select(b, in[0], in[1], in[2]);
}

static void lower_clip(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    if (node->version < 11) {
        out[0] = rn_clamp(b, in[0], rn_attr_float(b, node, "min", -FLT_MAX),
                          rn_attr_float(b, node, "max", FLT_MAX));
        return;
    }
    rn_value *x = in[1] ? rn_max(b, in[0], rn_onnx_scalar(b, in[1])) : in[0];
    out[0] = in[2] ? rn_min(b, x, rn_onnx_scalar(b, in[2])) : x;
}

/* ---- Activations ---- */

static void lower_activation(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    rn_onnx_activation activation = rn_onnx_activation_named(b, node->op);
    activation.alpha = rn_attr_float(b, node, "alpha", activation.alpha);
    activation.beta = rn_attr_float(b, node, "beta", activation.beta);
    out[0] = rn_onnx_activate(b, in[0], activation);
}

static void lower_prelu(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    out[0] = rn_prelu(b, in[0], in[1]);
}

static void lower_selu(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_value *elu = rn_elu(b, in[0], rn_attr_float(b, node, "alpha", 1.6732632f));
    out[0] = rn_with_scalar(b, RN_EXPR_MUL, elu, rn_attr_float(b, node, "gamma", 1.050701f));
}

static void lower_celu(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    double alpha = rn_attr_float(b, node, "alpha", 1);
    rn_value *x = rn_onnx_widen(b, in[0]);
    rn_value *tail = rn_unary(b, RN_EXPR_EXPM1, rn_with_scalar(b, RN_EXPR_DIV, x, alpha));
    tail = rn_with_scalar(b, RN_EXPR_MUL, tail, alpha);
    out[0] = rn_cast(b, rn_select(b, rn_with_scalar(b, RN_EXPR_LT, x, 0), tail, x), in[0]->type);
}

static void lower_hard_swish(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out)
{
    (void)node;
    out[0] = rn_hard_swish(b, in[0]);
}

static void lower_mish(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    (void)node;
    out[0] = rn_mul(b, in[0], rn_unary(b, RN_EXPR_TANH, rn_softplus(b, in[0])));
}

static void lower_shrink(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    double bias = rn_attr_float(b, node, "bias", 0), limit = rn_attr_float(b, node, "lambd", 0.5f);
    rn_value *x = rn_type_is_float(in[0]->type) ? in[0] : rn_cast(b, in[0], RN_F64);
    rn_value *high = rn_onnx_keep_where(b, rn_less(b, rn_scalar_like(b, x, limit), x),
                                        rn_with_scalar(b, RN_EXPR_SUB, x, bias), 0);
    rn_value *y = rn_select(b, rn_with_scalar(b, RN_EXPR_LT, x, -limit),
                            rn_with_scalar(b, RN_EXPR_ADD, x, bias), high);
    out[0] = rn_cast(b, y, in[0]->type);
}

/* The gated forms, GeGLU and SwiGLU, have a second input to multiply by. */
static rn_value *gate(rn_builder *b, rn_value *activation, rn_value **in)
{
    if (in[1])
        rn_onnx_check_shape(b, in[1], "the second input", in[0]->shape);
    return rn_cast(b, in[1] ? rn_mul(b, activation, in[1]) : activation, in[0]->type);
}

static void lower_gelu(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    static const char *const forms[] = {"none", "tanh", NULL};
    bool tanh_form = rn_attr_choice(b, node, "approximate", forms);
    out[0] = gate(b, rn_gelu(b, rn_onnx_widen(b, in[0]), tanh_form), in);
}

static void lower_swish(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_value *x = rn_onnx_widen(b, in[0]);
    out[0] = gate(b, rn_onnx_swish(b, x, rn_attr_float(b, node, "alpha", 1)), in);
}

const rn_onnx_op rn_onnx_elementwise_ops[] = {
    {"Abs", 6, {1, 1}, lower_unary, RN_EXPR_ABS},
    {"Acos", 7, {1, 1}, lower_unary, RN_EXPR_ACOS},
    {"Acosh", 9, {1, 1}, lower_unary, RN_EXPR_ACOSH},
    {"Add", 7, {2, 2}, lower_binary, RN_EXPR_ADD},
    {"And", 7, {2, 2}, lower_binary, RN_EXPR_AND},
    {"Asin", 7, {1, 1}, lower_unary, RN_EXPR_ASIN},
    {"Asinh", 9, {1, 1}, lower_unary, RN_EXPR_ASINH},
    {"Atan", 7, {1, 1}, lower_unary, RN_EXPR_ATAN},
    {"Atanh", 9, {1, 1}, lower_unary, RN_EXPR_ATANH},
    {"BitShift", 11, {2, 2}, lower_bit_shift},
    {"BitwiseAnd", 18, {2, 2}, lower_binary, RN_EXPR_AND},
    {"BitwiseNot", 18, {1, 1}, lower_unary, RN_EXPR_NOT},
    {"BitwiseOr", 18, {2, 2}, lower_binary, RN_EXPR_OR},
    {"BitwiseXor", 18, {2, 2}, lower_binary, RN_EXPR_XOR},
    {"Ceil", 6, {1, 1}, lower_unary, RN_EXPR_CEIL},
    {"Celu", 12, {1, 1}, lower_celu},
    {"Clip", 6, {1, 3}, lower_clip},
    {"Cos", 7, {1, 1}, lower_unary, RN_EXPR_COS},
    {"Cosh", 9, {1, 1}, lower_unary, RN_EXPR_COSH},
    {"Div", 7, {2, 2}, lower_binary, RN_EXPR_DIV},
    {"Elu", 6, {1, 1}, lower_activation},
    {"Equal", 7, {2, 2}, lower_binary, RN_EXPR_EQ},
    {"Erf", 9, {1, 1}, lower_unary, RN_EXPR_ERF},
    {"Exp", 6, {1, 1}, lower_unary, RN_EXPR_EXP},
    {"Expm1", 29, {1, 1}, lower_unary, RN_EXPR_EXPM1},
    {"Floor", 6, {1, 1}, lower_unary, RN_EXPR_FLOOR},
    {"GeGLU", 29, {2, 2}, lower_gelu},
    {"Gelu", 20, {1, 1}, lower_gelu},
    {"Greater", 7, {2, 2}, lower_swapped, RN_EXPR_LT},
    {"GreaterOrEqual", 12, {2, 2}, lower_swapped, RN_EXPR_LE},
    {"HardSigmoid", 6, {1, 1}, lower_activation},
    {"HardSwish", 14, {1, 1}, lower_hard_swish},
    {"IsInf", 10, {1, 1}, lower_is_inf},
    {"IsNaN", 9, {1, 1}, lower_is_nan},
    {"LeakyRelu", 6, {1, 1}, lower_activation},
    {"Less", 7, {2, 2}, lower_binary, RN_EXPR_LT},
    {"LessOrEqual", 12, {2, 2}, lower_binary, RN_EXPR_LE},
    {"Log", 6, {1, 1}, lower_unary, RN_EXPR_LOG},
    {"Log1p", 29, {1, 1}, lower_unary, RN_EXPR_LOG1P},
    {"Max", 6, {1, RN_ONNX_ANY}, lower_variadic, RN_EXPR_MAX},
    {"Mean", 6, {1, RN_ONNX_ANY}, lower_mean, RN_EXPR_ADD},
    {"Min", 6, {1, RN_ONNX_ANY}, lower_variadic, RN_EXPR_MIN},
    {"Mish", 18, {1, 1}, lower_mish},
    {"Mod", 10, {2, 2}, lower_mod},
    {"Mul", 7, {2, 2}, lower_binary, RN_EXPR_MUL},
    {"Neg", 6, {1, 1}, lower_unary, RN_EXPR_NEG},
    {"Not", 1, {1, 1}, lower_unary, RN_EXPR_NOT},
    {"Or", 7, {2, 2}, lower_binary, RN_EXPR_OR},
    {"Pow", 7, {2, 2}, lower_pow},
    {"PRelu", 7, {2, 2}, lower_prelu},
    {"Reciprocal", 6, {1, 1}, lower_reciprocal},
    {"Relu", 6, {1, 1}, lower_activation},
    {"Round", 11, {1, 1}, lower_unary, RN_EXPR_ROUND},
    {"Selu", 6, {1, 1}, lower_selu},
    {"Shrink", 9, {1, 1}, lower_shrink},
    {"Sigmoid", 6, {1, 1}, lower_unary, RN_EXPR_SIGMOID},
    {"Sign", 9, {1, 1}, lower_unary, RN_EXPR_SIGN},
    {"Sin", 7, {1, 1}, lower_unary, RN_EXPR_SIN},
    {"Sinh", 9, {1, 1}, lower_unary, RN_EXPR_SINH},
    {"Softplus", 1, {1, 1}, lower_activation},
    {"Softsign", 1, {1, 1}, lower_activation},
    {"Sqrt", 6, {1, 1}, lower_unary, RN_EXPR_SQRT},
    {"Sub", 7, {2, 2}, lower_binary, RN_EXPR_SUB},
    {"Sum", 6, {1, RN_ONNX_ANY}, lower_variadic, RN_EXPR_ADD},
    {"SwiGLU", 28, {2, 2}, lower_swish},
    {"Swish", 24, {1, 1}, lower_swish},
    {"Tan", 7, {1, 1}, lower_unary, RN_EXPR_TAN},
    {"Tanh", 6, {1, 1}, lower_unary, RN_EXPR_TANH},
    {"ThresholdedRelu", 1, {1, 1}, lower_activation},
    {"Where", 9, {3, 3}, lower_where},
    {"Xor", 7, {2, 2}, lower_binary, RN_EXPR_XOR},
    {0},
};
