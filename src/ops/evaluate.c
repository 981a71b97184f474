/* evaluate.c: elementwise operations. Operands are widened to 64 bits, a chunk at a time, so that
 * each operation is written once for floats and once for integers. */
#include "ops/evaluate.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "ops/walk.h"

#define CHUNK 128

/* The rest of a `case`: sets every element of `out` to an expression in `i`. */
#define EACH(value)                     \
    for (int64_t i = 0; i < count; i++) \
        out[i] = (value);               \
    break

/* ---- Floats ---- */

static double sign_of(double x)
{
    return isnan(x) ? x : (x > 0) - (x < 0);
}

double rn_sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double (*const float_functions[RN_EXPR_OP_COUNT])(double) = {
    [RN_EXPR_ABS] = fabs,
    [RN_EXPR_SIGN] = sign_of,
    [RN_EXPR_FLOOR] = floor,
    [RN_EXPR_CEIL] = ceil,
    [RN_EXPR_TRUNC] = trunc,
    [RN_EXPR_ROUND] = rint,
    [RN_EXPR_SQRT] = sqrt,
    [RN_EXPR_EXP] = exp,
    [RN_EXPR_EXPM1] = expm1,
    [RN_EXPR_LOG] = log,
    [RN_EXPR_LOG1P] = log1p,
    [RN_EXPR_SIN] = sin,
    [RN_EXPR_COS] = cos,
    [RN_EXPR_TAN] = tan,
    [RN_EXPR_ASIN] = asin,
    [RN_EXPR_ACOS] = acos,
    [RN_EXPR_ATAN] = atan,
    [RN_EXPR_SINH] = sinh,
    [RN_EXPR_COSH] = cosh,
    [RN_EXPR_TANH] = tanh,
    [RN_EXPR_ASINH] = asinh,
    [RN_EXPR_ACOSH] = acosh,
    [RN_EXPR_ATANH] = atanh,
    [RN_EXPR_ERF] = erf,
    [RN_EXPR_SIGMOID] = rn_sigmoid,
};

/* A comparison gives 0 or 1, here and for integers. */
static void evaluate_floats(rn_expr_op op, double *out, const double *x, const double *y,
                            int64_t count)
{
    switch (op) {
    case RN_EXPR_NEG:
        EACH(-x[i]);
    case RN_EXPR_ADD:
        EACH(x[i] + y[i]);
    case RN_EXPR_SUB:
        EACH(x[i] - y[i]);
    case RN_EXPR_MUL:
        EACH(x[i] * y[i]);
    case RN_EXPR_DIV:
        EACH(x[i] / y[i]);
    case RN_EXPR_REM:
        EACH(fmod(x[i], y[i]));
    case RN_EXPR_POW:
        EACH(pow(x[i], y[i]));
    case RN_EXPR_MIN:
        EACH(x[i] < y[i] || isnan(x[i]) ? x[i] : y[i]);
    case RN_EXPR_MAX:
        EACH(x[i] > y[i] || isnan(x[i]) ? x[i] : y[i]);
    case RN_EXPR_ATAN2:
        EACH(atan2(x[i], y[i]));
    case RN_EXPR_EQ:
        EACH(x[i] == y[i]);
    case RN_EXPR_NE:
        EACH(x[i] != y[i]);
    case RN_EXPR_LT:
        EACH(x[i] < y[i]);
    case RN_EXPR_LE:
        EACH(x[i] <= y[i]);
    default:
        EACH(float_functions[op](x[i]));
    }
}

/* A short cut, with the same results, for the arithmetic that folds into weights. */
static void float32_arithmetic(rn_expr_op op, float *out, const float *x, const float *y,
                               int64_t count)
{
    switch (op) {
    case RN_EXPR_ADD:
        EACH(x[i] + y[i]);
    case RN_EXPR_SUB:
        EACH(x[i] - y[i]);
    case RN_EXPR_MUL:
        EACH(x[i] * y[i]);
    default:
        EACH(x[i] / y[i]);
    }
}

/* ---- Integers, held as uint64_t so that they wrap. Signed ones are sign-extended. ---- */

static bool is_negative(uint64_t x, bool is_signed)
{
    return is_signed && (int64_t)x < 0;
}

static bool is_less(uint64_t x, uint64_t y, bool is_signed)
{
    return is_signed ? (int64_t)x < (int64_t)y : x < y;
}

static uint64_t quotient(uint64_t x, uint64_t y, bool is_signed)
{
    if (y == 0)
        return 0;
    if (!is_signed)
        return x / y;
    return (int64_t)y == -1 ? -x : (uint64_t)((int64_t)x / (int64_t)y);
}

static uint64_t power(uint64_t base, uint64_t exponent, bool is_signed)
{
    if (is_negative(exponent, is_signed) && base != 1 && (int64_t)base != -1)
        return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            result *= base;
    return result;
}

static uint64_t shift_right(uint64_t x, uint64_t distance, uint64_t width, bool is_signed)
{
    uint64_t fill = is_negative(x, is_signed) ? UINT64_MAX : 0;
    return distance < width ? ((x ^ fill) >> distance) ^ fill : fill;
}

int32_t rn_rescale_int(int32_t x, int32_t multiplier, int32_t shift)
{
    int left = (int)rn_clamp_i64(shift, 0, 30), right = (int)-rn_clamp_i64(shift, -31, 0);
    int64_t product = (int64_t)(int32_t)((uint32_t)x << left) * multiplier;
    int64_t high = rn_min_i64((product + (1 << 30)) >> 31, INT32_MAX);
    int64_t half = ((int64_t)1 << right) / 2;
    return (int32_t)(high < 0 ? -((half - high) >> right) : (high + half) >> right);
}

static void evaluate_ints(rn_expr_op op, rn_type type, uint64_t *out, const uint64_t *x,
                          const uint64_t *y, int64_t count)
{
    bool is_signed = rn_type_is_signed(type);
    uint64_t width = (uint64_t)rn_type_bits(type);
    switch (op) {
    case RN_EXPR_NEG:
        EACH(-x[i]);
    case RN_EXPR_ABS:
        EACH(is_negative(x[i], is_signed) ? -x[i] : x[i]);
    case RN_EXPR_SIGN:
        EACH(is_negative(x[i], is_signed) ? UINT64_MAX : x[i] != 0);
    case RN_EXPR_NOT:
        EACH(type == RN_BOOL ? !x[i] : ~x[i]);
    case RN_EXPR_ADD:
        EACH(x[i] + y[i]);
    case RN_EXPR_SUB:
        EACH(x[i] - y[i]);
    case RN_EXPR_MUL:
        EACH(x[i] * y[i]);
    case RN_EXPR_DIV:
        EACH(quotient(x[i], y[i], is_signed));
    case RN_EXPR_REM:
        EACH(y[i] ? x[i] - quotient(x[i], y[i], is_signed) * y[i] : 0);
    case RN_EXPR_POW:
        EACH(power(x[i], y[i], is_signed));
    case RN_EXPR_MIN:
        EACH(is_less(x[i], y[i], is_signed) ? x[i] : y[i]);
    case RN_EXPR_MAX:
        EACH(is_less(x[i], y[i], is_signed) ? y[i] : x[i]);
    case RN_EXPR_AND:
        EACH(x[i] & y[i]);
    case RN_EXPR_OR:
        EACH(x[i] | y[i]);
    case RN_EXPR_XOR:
        EACH(x[i] ^ y[i]);
    case RN_EXPR_SHL:
        EACH(y[i] < width ? x[i] << y[i] : 0);
    case RN_EXPR_SHR:
        EACH(shift_right(x[i], y[i], width, is_signed));
    case RN_EXPR_EQ:
        EACH(x[i] == y[i]);
    case RN_EXPR_NE:
        EACH(x[i] != y[i]);
    case RN_EXPR_LT:
        EACH(is_less(x[i], y[i], is_signed));
    case RN_EXPR_LE:
        EACH(!is_less(y[i], x[i], is_signed));
    default:
        assert(!"not an operation on integers");
    }
}

/* ---- Any type ---- */

typedef union {
    double reals[CHUNK];
    uint64_t integers[CHUNK];
} wide_chunk;

static void evaluate_widened(rn_expr_op op, rn_type type, void *out, const void *const *args,
                             int64_t count)
{
    rn_type wide = rn_wide_type(type), result = rn_expr_is_comparison(op) ? RN_BOOL : type;
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t length = rn_min_i64(CHUNK, count - first);
        wide_chunk x, y;
        rn_convert(wide, &x, type, rn_element(type, args[0], first), length);
        const wide_chunk *second = &x;
        if (rn_expr_arity(op) == 2) {
            rn_convert(wide, &y, type, rn_element(type, args[1], first), length);
            second = &y;
        }
        if (wide == RN_F64)
            evaluate_floats(op, x.reals, x.reals, second->reals, length);
        else
            evaluate_ints(op, type, x.integers, x.integers, second->integers, length);
        rn_convert(result, rn_element(result, out, first), wide, &x, length);
    }
}

static void evaluate_constant(const rn_term *term, void *out, int64_t count)
{
    wide_chunk element;
    if (rn_type_is_float(term->type))
        rn_store_float(term->type, &element, 0, term->real);
    else
        rn_store_int(term->type, &element, 0, term->integer);
    rn_copy_run(out, &element, rn_type_size(term->type), 0, count);
}

static void evaluate_cast(const rn_term *term, void *out, rn_type from_type, const void *from,
                          int64_t count)
{
    if (term->cast_to == term->type) {
        rn_convert(term->type, out, from_type, from, count);
        return;
    }
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t length = rn_min_i64(CHUNK, count - first);
        wide_chunk narrow;
        rn_convert(term->cast_to, &narrow, from_type, rn_element(from_type, from, first), length);
        rn_convert(term->type, rn_element(term->type, out, first), term->cast_to, &narrow, length);
    }
}

static void evaluate_select(size_t size, char *out, const uint8_t *condition, const char *yes,
                            const char *no, int64_t count)
{
    for (size_t i = 0; i < (size_t)count; i++) {
        const char *chosen = (condition[i] ? yes : no) + i * size;
        if (size == sizeof(float)) /* a constant size spares a call */
            memmove(out + i * size, chosen, sizeof(float));
        else
            memmove(out + i * size, chosen, size);
    }
}

static void evaluate_rescale(int32_t *out, const int32_t *x, const int32_t *multiplier,
                             const int32_t *shift, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        out[i] = rn_rescale_int(x[i], multiplier[i], shift[i]);
}

void rn_evaluate_term(const rn_term *term, rn_type operand_type, void *out,
                      const void *const args[3], int64_t count)
{
    rn_expr_op op = term->op;
    if (op == RN_EXPR_CONSTANT)
        evaluate_constant(term, out, count);
    else if (op == RN_EXPR_CAST)
        evaluate_cast(term, out, operand_type, args[0], count);
    else if (op == RN_EXPR_SELECT)
        evaluate_select(rn_type_size(term->type), out, args[0], args[1], args[2], count);
    else if (op == RN_EXPR_RESCALE)
        evaluate_rescale(out, args[0], args[1], args[2], count);
    else if (operand_type == RN_F32 && op >= RN_EXPR_ADD && op <= RN_EXPR_DIV)
        float32_arithmetic(op, out, args[0], args[1], count);
    else
        evaluate_widened(op, operand_type, out, args, count);
}

void rn_combine(rn_expr_op op, rn_type type, void *into, const void *other, int64_t count)
{
    if (type == RN_F64)
        evaluate_floats(op, into, into, other, count);
    else if (type == RN_I64 || type == RN_U64)
        evaluate_ints(op, type, into, into, other, count);
    else
        evaluate_widened(op, type, into, (const void *[]){into, other}, count);
}

void rn_fill_identity(rn_expr_op op, rn_type type, void *wide, int64_t count)
{
    rn_term identity = {RN_EXPR_CONSTANT, rn_wide_type(type)};
    bool is_extreme = op == RN_EXPR_MIN || op == RN_EXPR_MAX;
    if (rn_type_is_float(type) && is_extreme)
        identity.real = op == RN_EXPR_MIN ? INFINITY : -INFINITY;
    else if (rn_type_is_float(type))
        identity.real = op == RN_EXPR_MUL;
    else if (op == RN_EXPR_MIN)
        identity.integer = type == RN_U64 ? -1 : rn_type_max(type);
    else
        identity.integer = is_extreme ? rn_type_min(type) : op == RN_EXPR_MUL;
    evaluate_constant(&identity, wide, count);
}

uint64_t rn_order_key(rn_type wide_type, rn_wide x)
{
    const uint64_t sign = (uint64_t)1 << 63, bits = (uint64_t)x.integer;
    if (wide_type != RN_F64)
        return wide_type == RN_U64 ? bits : bits ^ sign;
    if (isnan(x.real))
        return UINT64_MAX;
    return x.real < 0 ? ~bits : bits | sign;
}
