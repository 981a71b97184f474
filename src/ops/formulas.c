/* formulas.c: elementwise functions as chains of maps, which passes fuse. */
#include "ops/formulas.h"

#include <math.h>

#define SQRT_HALF 0.70710678118654752440
#define SQRT_TWO_OVER_PI 0.79788456080286535588
#define GELU_CUBIC 0.044715

static rn_value *plus(rn_builder *b, rn_value *x, double number)
{
    return rn_with_scalar(b, RN_EXPR_ADD, x, number);
}

static rn_value *times(rn_builder *b, rn_value *x, double number)
{
    return number == 1 ? x : rn_with_scalar(b, RN_EXPR_MUL, x, number);
}

static rn_value *is_negative(rn_builder *b, rn_value *x)
{
    return rn_with_scalar(b, RN_EXPR_LT, x, 0);
}

rn_value *rn_clamp(rn_builder *b, rn_value *x, double low, double high)
{
    if (low != -INFINITY)
        x = rn_with_scalar(b, RN_EXPR_MAX, x, low);
    if (high != INFINITY)
        x = rn_with_scalar(b, RN_EXPR_MIN, x, high);
    return x;
}

rn_value *rn_prelu(rn_builder *b, rn_value *x, rn_value *slope)
{
    rn_value *negative = is_negative(b, x);
    return rn_select(b, negative, rn_mul(b, x, slope), x);
}

rn_value *rn_elu(rn_builder *b, rn_value *x, double alpha)
{
    rn_value *negative = is_negative(b, x);
    return rn_select(b, negative, times(b, rn_unary(b, RN_EXPR_EXPM1, x), alpha), x);
}

rn_value *rn_hard_sigmoid(rn_builder *b, rn_value *x, double alpha, double beta)
{
    return rn_clamp(b, plus(b, times(b, x, alpha), beta), 0, 1);
}

rn_value *rn_hard_swish(rn_builder *b, rn_value *x)
{
    return rn_mul(b, x, rn_hard_sigmoid(b, x, 1.0 / 6, 0.5));
}

/* max(x, 0) + log(1 + exp(-|x|)) */
rn_value *rn_softplus(rn_builder *b, rn_value *x)
{
    rn_value *tail = rn_unary(b, RN_EXPR_NEG, rn_unary(b, RN_EXPR_ABS, x));
    tail = rn_unary(b, RN_EXPR_LOG1P, rn_unary(b, RN_EXPR_EXP, tail));
    return rn_add(b, rn_clamp(b, x, 0, INFINITY), tail);
}

rn_value *rn_gelu(rn_builder *b, rn_value *x, bool tanh_form)
{
    if (tanh_form) {
        /* (1 + tanh(u)) / 2 is sigmoid(2 u), which is cheaper and does not cancel. */
        double scale = 2 * SQRT_TWO_OVER_PI;
        rn_value *slope = plus(b, times(b, rn_mul(b, x, x), scale * GELU_CUBIC), scale);
        return rn_mul(b, x, rn_unary(b, RN_EXPR_SIGMOID, rn_mul(b, x, slope)));
    }
    rn_value *error_function = rn_unary(b, RN_EXPR_ERF, times(b, x, SQRT_HALF));
    return rn_mul(b, x, plus(b, times(b, error_function, 0.5), 0.5));
}

/* Whether a division that truncated, and left this remainder, rounded upward. */
static rn_value *rounded_up(rn_builder *b, rn_value *remainder, rn_value *divisor)
{
    rn_value *inexact = rn_with_scalar(b, RN_EXPR_NE, remainder, 0);
    rn_value *negative = is_negative(b, remainder);
    rn_value *signs_differ = rn_binary(b, RN_EXPR_XOR, negative, is_negative(b, divisor));
    return rn_binary(b, RN_EXPR_AND, inexact, signs_differ);
}

rn_value *rn_floor_div(rn_builder *b, rn_value *x, rn_value *y)
{
    rn_value *quotient = rn_div(b, x, y);
    if (rn_type_is_float(quotient->type))
        return rn_unary(b, RN_EXPR_FLOOR, quotient);
    rn_value *excess = rounded_up(b, rn_binary(b, RN_EXPR_REM, x, y), y);
    return rn_sub(b, quotient, rn_cast(b, excess, quotient->type));
}

rn_value *rn_floor_mod(rn_builder *b, rn_value *x, rn_value *y)
{
    rn_value *remainder = rn_binary(b, RN_EXPR_REM, x, y);
    rn_value *wrong_side = rounded_up(b, remainder, y);
    return rn_select(b, wrong_side, rn_add(b, remainder, y), remainder);
}

/* Adding a half and truncating would round the float just below 0.5 up. */
rn_value *rn_round_away(rn_builder *b, rn_value *x)
{
    if (x->type == RN_F32) { /* rounding takes this sum to the next whole number only from a half */
        const double almost_half = 0x1.fffffep-2;
        rn_value *push = rn_with_scalar(b, RN_EXPR_MUL, rn_unary(b, RN_EXPR_SIGN, x), almost_half);
        return rn_unary(b, RN_EXPR_TRUNC, rn_add(b, x, push));
    }
    rn_value *whole = rn_unary(b, RN_EXPR_TRUNC, x);
    rn_value *fraction = rn_unary(b, RN_EXPR_ABS, rn_sub(b, x, whole));
    rn_value *stays = rn_with_scalar(b, RN_EXPR_LT, fraction, 0.5);
    return rn_select(b, stays, whole, rn_add(b, whole, rn_unary(b, RN_EXPR_SIGN, x)));
}
