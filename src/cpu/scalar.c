/* scalar.c: the operations of expressions that have no vector kernel. */
#include <math.h>
#include <string.h>

#include "cpu/formula.h"

static int32_t divide(int32_t a, int32_t b)
{
    return b == 0 ? 0 : (int32_t)((int64_t)a / b);
}

static int32_t remainder_of(int32_t a, int32_t b)
{
    return b == 0 || b == -1 ? 0 : a % b;
}

static int32_t power(int32_t a, int32_t b)
{
    if (b < 0 && a != 1 && a != -1)
        return 0;
    uint32_t result = 1, square = (uint32_t)a;
    for (uint32_t bits = (uint32_t)b; bits; bits >>= 1, square *= square)
        if (bits & 1)
            result *= square;
    return (int32_t)result;
}

#define FOR_EACH_FLOAT_OP(X)    \
    X(RN_EXPR_EXPM1, expm1f(a)) \
    X(RN_EXPR_LOG1P, log1pf(a)) \
    X(RN_EXPR_SIN, sinf(a))     \
    X(RN_EXPR_COS, cosf(a))     \
    X(RN_EXPR_TAN, tanf(a))     \
    X(RN_EXPR_ASIN, asinf(a))   \
    X(RN_EXPR_ACOS, acosf(a))   \
    X(RN_EXPR_ATAN, atanf(a))   \
    X(RN_EXPR_SINH, sinhf(a))   \
    X(RN_EXPR_COSH, coshf(a))   \
    X(RN_EXPR_ASINH, asinhf(a)) \
    X(RN_EXPR_ACOSH, acoshf(a)) \
    X(RN_EXPR_ATANH, atanhf(a)) \
    X(RN_EXPR_REM, fmodf(a, b)) \
    X(RN_EXPR_POW, powf(a, b))  \
    X(RN_EXPR_ATAN2, atan2f(a, b))

#define FOR_EACH_INTEGER_OP(X)         \
    X(RN_EXPR_DIV, divide(a, b))       \
    X(RN_EXPR_REM, remainder_of(a, b)) \
    X(RN_EXPR_POW, power(a, b))

static const void *lane_at(rn_lanes lanes, size_t i)
{
    return (const char *)lanes.data + i / RN_GROUP * lanes.step + i % RN_GROUP * RN_WORD;
}

#define DEFINE_OP(name, type, value)                                \
    static void name(void *out, const rn_lanes *args, size_t count) \
    {                                                               \
        for (size_t i = 0; i < count; i++) {                        \
            type a, b;                                              \
            memcpy(&a, lane_at(args[0], i), RN_WORD);               \
            memcpy(&b, lane_at(args[1], i), RN_WORD);               \
            a = (value);                                            \
            memcpy((char *)out + i * RN_WORD, &a, RN_WORD);         \
        }                                                           \
    }
#define DEFINE_FLOAT_OP(op, value) DEFINE_OP(float_##op, float, value)
#define DEFINE_INTEGER_OP(op, value) DEFINE_OP(integer_##op, int32_t, value)
#define FLOAT_ENTRY(op, value) [op] = float_##op,
#define INTEGER_ENTRY(op, value) [op] = integer_##op,

FOR_EACH_FLOAT_OP(DEFINE_FLOAT_OP)
FOR_EACH_INTEGER_OP(DEFINE_INTEGER_OP)

rn_lanewise *rn_formula_scalar_kernel(rn_expr_op op, bool integer)
{
    static rn_lanewise *const kernels[2][RN_EXPR_OP_COUNT] = {{FOR_EACH_FLOAT_OP(FLOAT_ENTRY)},
                                                              {FOR_EACH_INTEGER_OP(INTEGER_ENTRY)}};
    return kernels[integer][op];
}
