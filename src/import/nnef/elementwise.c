/* elementwise.c: arithmetic, comparisons, activations and casts. */
#include "import/nnef/operators.h"

#include "import/nnef/images.h"
#include "ops/formulas.h"
#include "ops/map.h"
#include "ops/quantize.h"
#include "ops/reshape.h"

/* Added to a comparison's variant: the operands change places. */
enum { SWAPPED = RN_EXPR_OP_COUNT };

static rn_value *as_float(rn_builder *b, rn_value *x)
{
    return rn_type_is_float(x->type) ? x : rn_cast(b, x, RN_F32);
}

/* `shape` is what rn_nnef_work_on_image gave. */
static rn_value *viewed(rn_builder *b, rn_value *y, const rn_shape *shape)
{
    return shape ? rn_reshape(b, y, *shape) : y;
}

static rn_value *lower_unary(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_expr_op op = (rn_expr_op)c->variant;
    if (op >= RN_EXPR_FLOOR && op <= RN_EXPR_ROUND && !rn_type_is_float(x->type))
        return x;
    const rn_shape *view = rn_nnef_work_on_image(b, &x, 1);
    x = op >= RN_EXPR_SQRT && op <= RN_EXPR_SIGMOID ? as_float(b, x) : x;
    return viewed(b, rn_unary(b, op, x), view);
}

static rn_value *lower_binary(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c), *y = rn_nnef_tensor(c, "y");
    rn_expr_op op = (rn_expr_op)(c->variant % SWAPPED);
    rn_nnef_unify(b, &x, &y);
    bool swaps = c->variant >= SWAPPED;
    rn_value *both[] = {swaps ? y : x, swaps ? x : y};
    /* A square is likely part of a norm, which passes must find in one piece. */
    const rn_shape *view = x == y ? NULL : rn_nnef_work_on_image(b, both, 2);
    return viewed(b, rn_binary(b, op, both[0], both[1]), view);
}

static rn_value *lower_select(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *condition = rn_cast(b, rn_nnef_operand(c), RN_BOOL);
    rn_value *yes = rn_nnef_tensor(c, "true_value"), *no = rn_nnef_tensor(c, "false_value");
    rn_nnef_unify(b, &yes, &no);
    int rank = (int)rn_max_i64(condition->shape.rank, rn_max_i64(yes->shape.rank, no->shape.rank));
    rn_value *all[] = {condition, yes, no};
    for (int i = 0; i < 3; i++)
        all[i] = all[i]->shape.rank == 0 ? all[i] : rn_nnef_extend(b, all[i], rank);
    const rn_shape *view = rn_nnef_work_on_image(b, all, 3);
    return viewed(b, rn_select(b, all[0], all[1], all[2]), view);
}

enum { COPY, ROUND, SOFTPLUS, GELU, TANH_GELU, HARD_SWISH };

static rn_value *formula(rn_builder *b, int variant, rn_value *x)
{
    switch (variant) {
    case ROUND:
        return rn_type_is_float(x->type) ? rn_round_away(b, x) : x;
    case SOFTPLUS:
        return rn_softplus(b, x);
    case GELU:
        return rn_gelu(b, x, false);
    case TANH_GELU:
        return rn_gelu(b, x, true);
    case HARD_SWISH:
        return rn_hard_swish(b, x);
    default:
        return x;
    }
}

static rn_value *lower_formula(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    const rn_shape *view = c->variant == COPY ? NULL : rn_nnef_work_on_image(b, &x, 1);
    return viewed(b, formula(b, c->variant, x), view);
}

static rn_value *lower_elu(rn_builder *b, const rn_nnef_call *c)
{
    return rn_elu(b, rn_nnef_operand(c), rn_nnef_real(c, "alpha"));
}

static rn_value *lower_generic_cast(rn_builder *b, const rn_nnef_call *c)
{
    rn_type type = c->invocation->generic;
    return rn_cast(b, rn_nnef_operand(c), type == RN_TYPE_UNKNOWN ? RN_F32 : type);
}

/* Operations read a quantised tensor as real numbers, but a cast to or from its plain integer type
 * keeps the stored ones. */
static rn_value *lower_cast(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    const char *name = rn_nnef_string(c, "to");
    if (!*name)
        return x;
    rn_nnef_type to = rn_nnef_parse_type(b, name);
    if (!to.is_quantized) {
        const rn_node *real = rn_made_by(x, &rn_op_dequantize);
        return real && real->in[0]->type == to.type ? real->in[0] : rn_cast(b, x, to.type);
    }
    rn_value *scale = rn_scalar(b, RN_F32, to.scale), *zero = rn_scalar(b, to.type, to.zero_point);
    x = x->type == to.type ? x : rn_quantize(b, as_float(b, x), scale, zero);
    return rn_dequantize(b, x, scale, zero);
}

#define UNARY(name, op)                       \
    {                                         \
        name "(x)", lower_unary, RN_EXPR_##op \
    }
#define BINARY(name, op)                          \
    {                                             \
        name "(x, y)", lower_binary, RN_EXPR_##op \
    }

const rn_nnef_op rn_nnef_elementwise_ops[] = {
    UNARY("neg", NEG),
    UNARY("abs", ABS),
    UNARY("sign", SIGN),
    UNARY("floor", FLOOR),
    UNARY("ceil", CEIL),
    UNARY("sqrt", SQRT),
    UNARY("exp", EXP),
    UNARY("log", LOG),
    UNARY("sin", SIN),
    UNARY("cos", COS),
    UNARY("tan", TAN),
    UNARY("asin", ASIN),
    UNARY("acos", ACOS),
    UNARY("atan", ATAN),
    UNARY("sinh", SINH),
    UNARY("cosh", COSH),
    UNARY("tanh", TANH),
    UNARY("asinh", ASINH),
    UNARY("acosh", ACOSH),
    UNARY("atanh", ATANH),
    UNARY("sigmoid", SIGMOID),
    UNARY("not", NOT),
    UNARY("tract_core_bitnot", NOT),
    UNARY("tract_core_erf", ERF),
    UNARY("tract_core_round_even", ROUND),
    BINARY("add", ADD),
    BINARY("sub", SUB),
    BINARY("mul", MUL),
    BINARY("div", DIV),
    BINARY("pow", POW),
    BINARY("min", MIN),
    BINARY("max", MAX),
    BINARY("eq", EQ),
    BINARY("ne", NE),
    BINARY("lt", LT),
    BINARY("le", LE),
    BINARY("gt", LT + SWAPPED),
    BINARY("ge", LE + SWAPPED),
    BINARY("and", AND),
    BINARY("or", OR),
    BINARY("tract_core_xor", XOR),
    BINARY("tract_core_bitand", AND),
    BINARY("tract_core_bitor", OR),
    BINARY("tract_core_bitxor", XOR),
    BINARY("tract_shl", SHL),
    BINARY("tract_shr", SHR),
    {"select(condition, true_value, false_value)", lower_select},
    {"copy(x)", lower_formula, COPY},
    {"round(x)", lower_formula, ROUND},
    {"softplus(x)", lower_formula, SOFTPLUS},
    {"gelu(x)", lower_formula, GELU},
    {"tract_core_hard_swish(x)", lower_formula, HARD_SWISH},
    {"elu(x, alpha = 1.0)", lower_elu},
    {"_tanh_gelu(x)", lower_formula, TANH_GELU},
    {"cast(input)", lower_generic_cast},
    {"tract_core_cast(input, to = '')", lower_cast},

    {"rcp(x) = div(1.0, x)"},
    {"recip(x) = rcp(x)"},
    {"sqr(x) = mul(x, x)"},
    {"square(x) = sqr(x)"},
    {"rsqr(x) = rcp(sqr(x))"},
    {"rsqrt(x) = rcp(sqrt(x))"},
    {"log2(x) = log(x) * 1.4426950408889634"},
    {"clamp(x, a, b) = max(min(x, b), a)"},
    {"relu(x) = max(x, 0.0)"},
    {"prelu(x, alpha) = select(lt(x, 0.0), mul(x, alpha), x)"},
    {"leaky_relu(x, alpha) = prelu(x, alpha)"},
    {"selu(x, alpha = 1.67326319, lambda = 1.05070102) = elu(x, alpha) * lambda"},
    {"silu(x) = x * sigmoid(x)"},
    {"softabs(x, epsilon) = sqrt(sqr(x) + epsilon)"},
    {"copy_n(x, times) = [x] * times"},
    {"add_n(x) = add(add_n(x[:length_of(x) / 2]), add_n(x[length_of(x) / 2:])) "
     "if length_of(x) > 1 else x[0] if length_of(x) > 0 else [0.0]"},
    {"tract_core_silu(x) = silu(x)"},
    {"tract_transformers_silu(x) = silu(x)"},
    {"tract_core_pow_const(input, exponent) = pow(input, exponent)"},
    {"tract_core_is_nan(x) = ne(x, x)"},
    {"tract_core_is_inf(input, detect_positive = true, detect_negative = true) = "
     "eq(input, inf) && detect_positive || (eq(input, -inf) && detect_negative)"},
    {"tract_core_gelu_approx(input, fast_impl = false) = _tanh_gelu(input) if !logical(fast_impl) "
     "else 0.5 * input * (1.0 + tanh(0.7978845608 * (input + 0.044715 * sqr(input))))"},
    {"tract_transformers_gelu_approx(input, fast_impl = false) = "
     "tract_core_gelu_approx(input, fast_impl)"},
    {"_scaled_swish(x, alpha) = x * sigmoid(x * alpha)"},
    {"tract_core_clamped_swiglu(gate, up, alpha, limit) = "
     "(clamp(scalar(up), -limit, limit) + 1.0) * _scaled_swish(min(scalar(gate), limit), alpha)"},
    {0},
};
