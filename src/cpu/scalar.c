/* scalar.c: the operations of expressions that have no vector kernel. */
#include <math.h>
#include <string.h>

#include "cpu/formula.h"
#include "ops/evaluate.h"

static int32_t as_defined(rn_expr_op op, int32_t a, int32_t b)
{
    rn_evaluate_term(&(rn_term){op, RN_I32}, RN_I32, &a, (const void *[]){&a, &b, NULL}, 1);
    return a;
}

#define FOR_EACH_FLOAT_OP(X)    \
    X(RN_EXPR_TAN, tanf(a))     \
    X(RN_EXPR_ASIN, asinf(a))   \
    X(RN_EXPR_ACOS, acosf(a))   \
    X(RN_EXPR_SINH, sinhf(a))   \
    X(RN_EXPR_COSH, coshf(a))   \
    X(RN_EXPR_ASINH, asinhf(a)) \
    X(RN_EXPR_ACOSH, acoshf(a)) \
    X(RN_EXPR_ATANH, atanhf(a)) \
    X(RN_EXPR_REM, fmodf(a, b)) \
    X(RN_EXPR_POW, powf(a, b))  \
    X(RN_EXPR_ATAN2, atan2f(a, b))

#define FOR_EACH_INTEGER_OP(X)                                              \
    X(RN_EXPR_DIV, b > 0 ? a / b : as_defined(RN_EXPR_DIV, a, b))           \
    X(RN_EXPR_REM, a >= 0 && b > 0 ? a % b : as_defined(RN_EXPR_REM, a, b)) \
    X(RN_EXPR_POW, as_defined(RN_EXPR_POW, a, b))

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
