/* elementwise.c: arithmetic, comparisons, activations and casts. */
#include <math.h>

#include "import/tensorflow/operators.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/map.h"
#include "ops/reshape.h"

#define SELU_SCALE 1.0507009873554805
#define SELU_ALPHA 1.6732632423543772

/* Variants that are no single rn_expr_op. */
enum {
    RECIPROCAL = RN_EXPR_OP_COUNT,
    RSQRT,
    SQUARE,
    ERFC,
    IS_NAN,
    IS_INF,
    IS_FINITE,
    RELU,
    RELU6,
    LEAKY_RELU,
    ELU,
    SELU,
    SOFTPLUS,
    SOFTSIGN,
    GREATER,
    GREATER_EQUAL,
    FLOOR_DIV,
    FLOOR_MOD,
    TRUNCATE_DIV,
    SQUARED_DIFFERENCE,
    DIV_NO_NAN,
    MUL_NO_NAN,
    XDIVY,
    XLOGY,
    XLOG1PY,
};

static rn_value *reciprocal(rn_builder *b, rn_value *x)
{
    return rn_div(b, rn_scalar_like(b, x, 1), x);
}

static rn_value *magnitude(rn_builder *b, rn_value *x)
{
    return rn_unary(b, RN_EXPR_ABS, x);
}

static rn_value *complex_exp(rn_builder *b, rn_value *z)
{
    int last = z->shape.rank;
    rn_value *pairs = rn_tf_to_pairs(b, z), *angle = rn_slice(b, pairs, last, RN_TF_IMAGINARY, 1);
    rn_value *length = rn_unary(b, RN_EXPR_EXP, rn_slice(b, pairs, last, RN_TF_REAL, 1));
    rn_value *parts[] = {rn_unary(b, RN_EXPR_COS, angle), rn_unary(b, RN_EXPR_SIN, angle)};
    return rn_tf_from_pairs(b, rn_mul(b, rn_concat(b, parts, 2, last), length));
}

static rn_value *lower_unary(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    if (x->type == RN_C64 && n->variant == RN_EXPR_EXP)
        return complex_exp(b, x);
    switch (n->variant) {
    case RECIPROCAL:
        return reciprocal(b, x);
    case RSQRT:
        return reciprocal(b, rn_unary(b, RN_EXPR_SQRT, x));
    case SQUARE:
        return rn_mul(b, x, x);
    case ERFC:
        return rn_with_scalar(b, RN_EXPR_ADD, rn_unary(b, RN_EXPR_ERF, rn_unary(b, RN_EXPR_NEG, x)),
                              1);
    case IS_NAN:
        return rn_binary(b, RN_EXPR_NE, x, x);
    case IS_INF:
        return rn_with_scalar(b, RN_EXPR_EQ, magnitude(b, x), INFINITY);
    case IS_FINITE:
        return rn_with_scalar(b, RN_EXPR_LT, magnitude(b, x), INFINITY);
    case RELU:
        return rn_clamp(b, x, 0, INFINITY);
    case RELU6:
        return rn_clamp(b, x, 0, 6);
    case LEAKY_RELU:
        return rn_prelu(b, x, rn_scalar_like(b, x, rn_attr_float(b, n->source, "alpha", 0.2f)));
    case ELU:
        return rn_elu(b, x, 1);
    case SELU:
        return rn_with_scalar(b, RN_EXPR_MUL, rn_elu(b, x, SELU_ALPHA), SELU_SCALE);
    case SOFTPLUS:
        return rn_softplus(b, x);
    case SOFTSIGN:
        return rn_div(b, x, rn_with_scalar(b, RN_EXPR_ADD, magnitude(b, x), 1));
    case RN_EXPR_ROUND:
        return rn_type_is_integer(x->type) ? x : rn_unary(b, RN_EXPR_ROUND, x);
    default:
        return rn_unary(b, (rn_expr_op)n->variant, x);
    }
}

static rn_value *zero_where_zero(rn_builder *b, rn_value *tested, rn_value *result)
{
    return rn_select(b, rn_with_scalar(b, RN_EXPR_EQ, tested, 0), rn_scalar(b, result->type, 0),
                     result);
}

static rn_value *complex_binary(rn_builder *b, int op, rn_value *z, rn_value *w)
{
    if (op == RN_EXPR_MUL)
        return rn_tf_complex_product(b, z, w);
    if (op != RN_EXPR_ADD && op != RN_EXPR_SUB)
        rn_refuse(b, "complex numbers can only be added, subtracted and multiplied");
    return rn_tf_from_pairs(
        b, rn_binary(b, (rn_expr_op)op, rn_tf_to_pairs(b, z), rn_tf_to_pairs(b, w)));
}

static rn_value *lower_binary(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0], *y = n->in[1];
    if (x->type == RN_C64)
        return complex_binary(b, n->variant, x, y);
    switch (n->variant) {
    case GREATER:
        return rn_less(b, y, x);
    case GREATER_EQUAL:
        return rn_binary(b, RN_EXPR_LE, y, x);
    case FLOOR_DIV:
        return rn_floor_div(b, x, y);
    case FLOOR_MOD:
        return rn_floor_mod(b, x, y);
    case TRUNCATE_DIV:
        x = rn_div(b, x, y);
        return rn_type_is_float(x->type) ? rn_unary(b, RN_EXPR_TRUNC, x) : x;
    case SQUARED_DIFFERENCE:
        x = rn_sub(b, x, y);
        return rn_mul(b, x, x);
    case DIV_NO_NAN:
        return zero_where_zero(b, y, rn_div(b, x, y));
    case MUL_NO_NAN:
        return zero_where_zero(b, y, rn_mul(b, x, y));
    case XDIVY:
        return zero_where_zero(b, x, rn_div(b, x, y));
    case XLOGY:
    case XLOG1PY:
        y = rn_unary(b, n->variant == XLOGY ? RN_EXPR_LOG : RN_EXPR_LOG1P, y);
        return zero_where_zero(b, x, rn_mul(b, x, y));
    default:
        return rn_binary(b, (rn_expr_op)n->variant, x, y);
    }
}

/* The count is clamped to the type's width. */
static rn_value *lower_shift(rn_builder *b, const rn_tf_node *n)
{
    rn_value *count = rn_clamp(b, n->in[1], 0, rn_type_bits(n->in[0]->type) - 1);
    return rn_binary(b, (rn_expr_op)n->variant, n->in[0], count);
}

static rn_value *lower_add_n(rn_builder *b, const rn_tf_node *n)
{
    rn_value *sum = n->in[0];
    for (int i = 1; i < n->count; i++)
        sum = rn_add(b, sum, n->in[i]);
    return sum;
}

static rn_value *lower_clip(rn_builder *b, const rn_tf_node *n)
{
    return rn_max(b, rn_min(b, n->in[0], n->in[2]), n->in[1]);
}

/* In the first version, a vector of conditions chooses whole rows. */
static rn_value *lower_select(rn_builder *b, const rn_tf_node *n)
{
    rn_value *condition = n->in[0];
    if (n->variant == 1 && condition->shape.rank == 1)
        condition = rn_along_axis(b, condition, 0, n->in[1]->shape.rank);
    return rn_select(b, condition, n->in[1], n->in[2]);
}

static rn_value *lower_cast(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    rn_type type = rn_tf_type(b, n, "DstT", RN_TYPE_UNKNOWN);
    if (x->type == type)
        return x;
    if (rn_tf_int(b, n, "Truncate") && rn_type_is_float(x->type) && rn_type_is_float(type))
        rn_refuse(b, "a cast that truncates a float's fraction is not supported");
    if (type == RN_C64)
        return rn_tf_to_complex(b, x);
    return rn_cast(b, x->type == RN_C64 ? rn_tf_real_part(b, x) : x, type);
}

static rn_value *lower_bitcast(rn_builder *b, const rn_tf_node *n)
{
    return rn_tf_bitcast(b, n->in[0], rn_tf_type(b, n, "type", RN_TYPE_UNKNOWN));
}

const rn_tf_operator rn_tf_elementwise_operators[] = {
    {"Abs", lower_unary, 1, RN_EXPR_ABS},
    {"Acos", lower_unary, 1, RN_EXPR_ACOS},
    {"Acosh", lower_unary, 1, RN_EXPR_ACOSH},
    {"Asin", lower_unary, 1, RN_EXPR_ASIN},
    {"Asinh", lower_unary, 1, RN_EXPR_ASINH},
    {"Atan", lower_unary, 1, RN_EXPR_ATAN},
    {"Atanh", lower_unary, 1, RN_EXPR_ATANH},
    {"Ceil", lower_unary, 1, RN_EXPR_CEIL},
    {"Cos", lower_unary, 1, RN_EXPR_COS},
    {"Cosh", lower_unary, 1, RN_EXPR_COSH},
    {"Erf", lower_unary, 1, RN_EXPR_ERF},
    {"Exp", lower_unary, 1, RN_EXPR_EXP},
    {"Expm1", lower_unary, 1, RN_EXPR_EXPM1},
    {"Floor", lower_unary, 1, RN_EXPR_FLOOR},
    {"Log", lower_unary, 1, RN_EXPR_LOG},
    {"Log1p", lower_unary, 1, RN_EXPR_LOG1P},
    {"Neg", lower_unary, 1, RN_EXPR_NEG},
    {"Sigmoid", lower_unary, 1, RN_EXPR_SIGMOID, RN_TF_POINTWISE},
    {"Sign", lower_unary, 1, RN_EXPR_SIGN},
    {"Sin", lower_unary, 1, RN_EXPR_SIN},
    {"Sinh", lower_unary, 1, RN_EXPR_SINH},
    {"Sqrt", lower_unary, 1, RN_EXPR_SQRT},
    {"Tan", lower_unary, 1, RN_EXPR_TAN},
    {"Tanh", lower_unary, 1, RN_EXPR_TANH, RN_TF_POINTWISE},
    {"Round Rint", lower_unary, 1, RN_EXPR_ROUND},
    {"LogicalNot Invert", lower_unary, 1, RN_EXPR_NOT},
    {"Reciprocal Inv", lower_unary, 1, RECIPROCAL},
    {"Rsqrt", lower_unary, 1, RSQRT},
    {"Square", lower_unary, 1, SQUARE},
    {"Erfc", lower_unary, 1, ERFC},
    {"IsNan", lower_unary, 1, IS_NAN},
    {"IsInf", lower_unary, 1, IS_INF},
    {"IsFinite", lower_unary, 1, IS_FINITE},
    {"Softplus", lower_unary, 1, SOFTPLUS},
    {"Softsign", lower_unary, 1, SOFTSIGN},
    {"Relu", lower_unary, 1, RELU, RN_TF_POINTWISE},
    {"Relu6", lower_unary, 1, RELU6, RN_TF_POINTWISE},
    {"LeakyRelu", lower_unary, 1, LEAKY_RELU, RN_TF_POINTWISE},
    {"Elu", lower_unary, 1, ELU, RN_TF_POINTWISE},
    {"Selu", lower_unary, 1, SELU, RN_TF_POINTWISE},
    {"Add AddV2", lower_binary, 2, RN_EXPR_ADD},
    {"Sub", lower_binary, 2, RN_EXPR_SUB},
    {"Mul", lower_binary, 2, RN_EXPR_MUL},
    {"Div RealDiv", lower_binary, 2, RN_EXPR_DIV},
    {"Mod TruncateMod", lower_binary, 2, RN_EXPR_REM},
    {"Pow", lower_binary, 2, RN_EXPR_POW},
    {"Minimum", lower_binary, 2, RN_EXPR_MIN},
    {"Maximum", lower_binary, 2, RN_EXPR_MAX},
    {"Atan2", lower_binary, 2, RN_EXPR_ATAN2},
    {"LogicalAnd BitwiseAnd", lower_binary, 2, RN_EXPR_AND},
    {"LogicalOr BitwiseOr", lower_binary, 2, RN_EXPR_OR},
    {"BitwiseXor", lower_binary, 2, RN_EXPR_XOR},
    {"Equal", lower_binary, 2, RN_EXPR_EQ},
    {"NotEqual", lower_binary, 2, RN_EXPR_NE},
    {"Less", lower_binary, 2, RN_EXPR_LT},
    {"LessEqual", lower_binary, 2, RN_EXPR_LE},
    {"Greater", lower_binary, 2, GREATER},
    {"GreaterEqual", lower_binary, 2, GREATER_EQUAL},
    {"FloorDiv", lower_binary, 2, FLOOR_DIV},
    {"FloorMod", lower_binary, 2, FLOOR_MOD},
    {"TruncateDiv", lower_binary, 2, TRUNCATE_DIV},
    {"SquaredDifference", lower_binary, 2, SQUARED_DIFFERENCE},
    {"DivNoNan", lower_binary, 2, DIV_NO_NAN},
    {"MulNoNan", lower_binary, 2, MUL_NO_NAN},
    {"Xdivy", lower_binary, 2, XDIVY},
    {"Xlogy", lower_binary, 2, XLOGY},
    {"Xlog1py", lower_binary, 2, XLOG1PY},
    {"LeftShift", lower_shift, 2, RN_EXPR_SHL},
    {"RightShift", lower_shift, 2, RN_EXPR_SHR},
    {"AddN AccumulateNV2", lower_add_n, 1},
    {"ClipByValue", lower_clip, 3},
    {"Select", lower_select, 3, 1},
    {"SelectV2", lower_select, 3, 2},
    {"Cast", lower_cast, 1},
    {"Bitcast", lower_bitcast, 1},
    {0},
};
