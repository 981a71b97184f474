/* expr.h: the one form of all elementwise work, as a `map` and as another operator's epilogue.
 *
 * An expression is a list of terms. Each refers to earlier ones, and the last is the result. Every
 * term has a compute type (see rn_compute_type): narrow inputs widen as they are read, and the
 * result is rounded to the output's type as it is stored. Operands have the term's own type unless
 * noted. Integer arithmetic wraps. Nothing traps. */
#ifndef RN_GRAPH_EXPR_H
#define RN_GRAPH_EXPR_H

#include "base/text.h"
#include "graph/type.h"

#define RN_EXPR_MAX_TERMS 64

typedef enum {
    /* No operands. */
    RN_EXPR_INPUT,    /* the node's input number `input`, broadcast to the output's shape */
    RN_EXPR_RESULT,   /* in an epilogue: what the operator itself computed */
    RN_EXPR_CONSTANT, /* `real` or `integer`, by type */

    /* From any real type to `cast_to`, whose compute type the term has. Floats round to nearest
     * even, and overflow to infinity, else to NaN, else to the largest value, by what the type has.
     * Float to integer truncates and saturates, with NaN as 0. Integer to integer wraps. Bool is x
     * != 0. */
    RN_EXPR_CAST,

    /* One number. */
    RN_EXPR_NEG,
    RN_EXPR_ABS,
    RN_EXPR_SIGN, /* -1, 0 or 1; NaN stays */

    /* One float. */
    RN_EXPR_FLOOR,
    RN_EXPR_CEIL,
    RN_EXPR_TRUNC,
    RN_EXPR_ROUND, /* ties to even */
    RN_EXPR_SQRT,
    RN_EXPR_EXP,
    RN_EXPR_EXPM1,
    RN_EXPR_LOG,
    RN_EXPR_LOG1P,
    RN_EXPR_SIN,
    RN_EXPR_COS,
    RN_EXPR_TAN,
    RN_EXPR_ASIN,
    RN_EXPR_ACOS,
    RN_EXPR_ATAN,
    RN_EXPR_SINH,
    RN_EXPR_COSH,
    RN_EXPR_TANH,
    RN_EXPR_ASINH,
    RN_EXPR_ACOSH,
    RN_EXPR_ATANH,
    RN_EXPR_ERF,
    RN_EXPR_SIGMOID,

    /* One bool (logical) or integer (bitwise). */
    RN_EXPR_NOT,

    /* Two numbers. */
    RN_EXPR_ADD,
    RN_EXPR_SUB,
    RN_EXPR_MUL,
    RN_EXPR_DIV, /* integers truncate, and x / 0 is 0 */
    RN_EXPR_REM, /* has the dividend's sign, as fmod; for integers x % 0 is 0 */
    RN_EXPR_POW, /* integers are exact; a negative exponent gives 0 unless the base is 1 or -1 */
    RN_EXPR_MIN, /* NaN if either is */
    RN_EXPR_MAX, /* NaN if either is */

    /* Two floats. */
    RN_EXPR_ATAN2,

    /* Two bools or integers. */
    RN_EXPR_AND,
    RN_EXPR_OR,
    RN_EXPR_XOR,

    /* Two integers. A count outside [0, width) shifts everything out. SHR copies a sign bit. */
    RN_EXPR_SHL,
    RN_EXPR_SHR,

    /* Two operands of one type; the term is a bool. */
    RN_EXPR_EQ,
    RN_EXPR_NE,
    RN_EXPR_LT,
    RN_EXPR_LE,

    /* a ? b : c, where a is a bool. */
    RN_EXPR_SELECT,

    /* Three int32: a * (b / 2^31) * 2^c in fixed point, for c in [-31, 30] (others are clamped):
     *     t = (a << max(c, 0)) * b / 2^31, ties upward, saturated; the shift wraps
     *     t / 2^max(-c, 0), ties away from zero
     * This double rounding is how quantised TFLite models define requantisation. */
    RN_EXPR_RESCALE,

    RN_EXPR_OP_COUNT
} rn_expr_op;

typedef struct {
    rn_expr_op op;
    rn_type type;
    int args[3]; /* numbers of earlier terms */
    union {
        int input;
        rn_type cast_to;
        double real;     /* exactly representable in `type` */
        int64_t integer; /* within the range of `type`; RN_U64 keeps its bits */
    };
} rn_term;

typedef struct {
    int count; /* 0 for none */
    const rn_term *terms;
} rn_expr;

const char *rn_expr_op_name(rn_expr_op op);
int rn_expr_arity(rn_expr_op op);

static inline bool rn_expr_is_comparison(rn_expr_op op)
{
    return op >= RN_EXPR_EQ && op <= RN_EXPR_LE;
}

/* The type of `op`, which is not a leaf or a cast, on operands of these compute types;
 * RN_TYPE_UNKNOWN if it does not take them. */
rn_type rn_expr_result_type(rn_expr_op op, const rn_type *operands);

/* Prints every term, constants exactly. */
void rn_expr_describe(const rn_expr *expr, rn_text *text);

#endif
