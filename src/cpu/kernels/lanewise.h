/* lanewise.h: the operations of expressions, on groups of words. */
#ifndef RN_CPU_KERNELS_LANEWISE_H
#define RN_CPU_KERNELS_LANEWISE_H

#include "cpu/kernels/math.h"
#include "cpu/kernels/requantize.h"

INLINE vf vf_sign(vf x)
{
    return vf_select(x > 0, vf_splat(1), vf_select(x < 0, vf_splat(-1), x));
}

INLINE vf vf_round_to_half(vf x)
{
    uint16_t halves[LANES];
    vi_store_narrow(halves, (vi)x, RN_F16);
    return (vf)vi_load_narrow(halves, RN_F16);
}

INLINE vi vi_shift_left(vi x, vi count)
{
    return (vi)((vu)x << (vu)(count & 31)) & ((vu)count < 32);
}

INLINE vi vi_shift_right(vi x, vi count)
{
    return x >> vi_select((vu)count < 32, count, vi_splat(31));
}

/* Each row is an operation, its number of arguments, and its value in terms of a, b and c. */
#define FOR_EACH_FLOAT_OP(X)                                  \
    X(RN_EXPR_NEG, 1, -a)                                     \
    X(RN_EXPR_ABS, 1, vf_abs(a))                              \
    X(RN_EXPR_SIGN, 1, vf_sign(a))                            \
    X(RN_EXPR_FLOOR, 1, vf_floor(a))                          \
    X(RN_EXPR_CEIL, 1, -vf_floor(-a))                         \
    X(RN_EXPR_TRUNC, 1, vf_copy_sign(vf_floor(vf_abs(a)), a)) \
    X(RN_EXPR_ROUND, 1, vf_round(a))                          \
    X(RN_EXPR_SQRT, 1, vf_sqrt(a))                            \
    X(RN_EXPR_EXP, 1, vf_exp(a))                              \
    X(RN_EXPR_EXPM1, 1, vf_expm1(a))                          \
    X(RN_EXPR_LOG, 1, vf_log(a))                              \
    X(RN_EXPR_LOG1P, 1, vf_log1p(a))                          \
    X(RN_EXPR_SIN, 1, shifted_sine(a, 0, sinf))               \
    X(RN_EXPR_COS, 1, shifted_sine(a, 0.5, cosf))             \
    X(RN_EXPR_ATAN, 1, vf_atan(a))                            \
    X(RN_EXPR_TANH, 1, vf_tanh(a))                            \
    X(RN_EXPR_ERF, 1, vf_erf(a))                              \
    X(RN_EXPR_SIGMOID, 1, vf_sigmoid(a))                      \
    X(RN_EXPR_ADD, 2, a + b)                                  \
    X(RN_EXPR_SUB, 2, a - b)                                  \
    X(RN_EXPR_MUL, 2, (a * b))                                \
    X(RN_EXPR_DIV, 2, a / b)                                  \
    X(RN_EXPR_MIN, 2, vf_min(a, b))                           \
    X(RN_EXPR_MAX, 2, vf_max(a, b))                           \
    X(RN_EXPR_EQ, 2, -(a == b))                               \
    X(RN_EXPR_NE, 2, -(a != b))                               \
    X(RN_EXPR_LT, 2, -(a < b))                                \
    X(RN_EXPR_LE, 2, -(a <= b))                               \
    X(RN_EXPR_SELECT, 3, vf_select((vi)a == 0, c, b))         \
    X(RN_LANE_CLAMP, 3, vf_clamp(a, b, c))                    \
    X(RN_LANE_MUL_ADD, 3, (a * b + c))                        \
    X(RN_LANE_GATE, 2, vf_gate(a, b))                         \
    X(RN_LANE_QUANTIZE, 3, vf_to_int(vf_round(a / b) + c))    \
    X(RN_LANE_CONVERT, 1, vf_to_int(a))                       \
    X(RN_LANE_NARROW, 1, vf_round_to_half(a))

#define FOR_EACH_INTEGER_OP(X)                     \
    X(RN_EXPR_NEG, 1, -(vu)a)                      \
    X(RN_EXPR_ABS, 1, vi_max(a, (vi)(-(vu)a)))     \
    X(RN_EXPR_SIGN, 1, (a < 0) - (a > 0))          \
    X(RN_EXPR_ADD, 2, vi_add(a, b))                \
    X(RN_EXPR_SUB, 2, (vu)a - (vu)b)               \
    X(RN_EXPR_MUL, 2, ((vu)a * (vu)b))             \
    X(RN_EXPR_MIN, 2, vi_min(a, b))                \
    X(RN_EXPR_MAX, 2, vi_max(a, b))                \
    X(RN_EXPR_AND, 2, (a & b))                     \
    X(RN_EXPR_OR, 2, a | b)                        \
    X(RN_EXPR_XOR, 2, a ^ b)                       \
    X(RN_EXPR_SHL, 2, vi_shift_left(a, b))         \
    X(RN_EXPR_SHR, 2, vi_shift_right(a, b))        \
    X(RN_EXPR_EQ, 2, -(a == b))                    \
    X(RN_EXPR_NE, 2, -(a != b))                    \
    X(RN_EXPR_LT, 2, -(a < b))                     \
    X(RN_EXPR_LE, 2, -(a <= b))                    \
    X(RN_EXPR_SELECT, 3, vi_select(a == 0, c, b))  \
    X(RN_LANE_CLAMP, 3, vi_min(vi_max(a, b), c))   \
    X(RN_LANE_MUL_ADD, 3, ((vu)a * (vu)b + (vu)c)) \
    X(RN_LANE_CONVERT, 1, vi_to_float(a))          \
    X(RN_LANE_NARROW, 2, (vi)((vu)a << (vu)b) >> b)

INLINE vi load_lanes(rn_lanes lanes, size_t offset)
{
    return vi_load((const char *)lanes.data + offset);
}

INLINE void next_group(rn_lanes *lanes)
{
    lanes->data = (const char *)lanes->data + lanes->step;
}

#if FAVOUR_SPEED
#define GROUP_LOOP UNROLLED
#else
#define GROUP_LOOP
#endif

#define DEFINE_LANEWISE(name, vector, arity, value)                                    \
    static void name(void *out, const rn_lanes *args, size_t count)                    \
    {                                                                                  \
        rn_lanes first = args[0], second = args[(arity) > 1], third = args[(arity)-1]; \
        for (size_t done = 0; done < count; done += RN_GROUP) {                        \
            GROUP_LOOP                                                                 \
            for (size_t i = 0; i < RN_GROUP * RN_WORD; i += sizeof(vi)) {              \
                const vector a = (vector)load_lanes(first, i);                         \
                const vector b = (vector)load_lanes(second, i);                        \
                const vector c = (vector)load_lanes(third, i);                         \
                (void)b, (void)c;                                                      \
                vi_store((char *)out + done * RN_WORD + i, (vi)(value));               \
            }                                                                          \
            next_group(&first), next_group(&second), next_group(&third);               \
        }                                                                              \
    }

#define DEFINE_FLOAT_OP(op, arity, value) DEFINE_LANEWISE(float_##op, vf, arity, value)
#define DEFINE_INTEGER_OP(op, arity, value) DEFINE_LANEWISE(integer_##op, vi, arity, value)
#define FLOAT_OP_ENTRY(op, arity, value) [op] = float_##op,
#define INTEGER_OP_ENTRY(op, arity, value) [op] = integer_##op,

FOR_EACH_FLOAT_OP(DEFINE_FLOAT_OP)
FOR_EACH_INTEGER_OP(DEFINE_INTEGER_OP)
DEFINE_LANEWISE(rescale_each, vi, 3, vi_rescale(a, b, c))

/* Half of the work depends only on the factor, which is mostly one for all. */
static void rescale(void *out, const rn_lanes *args, size_t count)
{
    if (!FAVOUR_SPEED || args[0].step == 0 || args[1].step != 0 || args[2].step != 0) {
        rescale_each(out, args, count);
        return;
    }
    const rn_lanes in = args[0];
    const size_t end = (count + RN_GROUP - 1) / RN_GROUP * RN_GROUP * RN_WORD;
    for (size_t i = 0; i < RN_GROUP * RN_WORD; i += sizeof(vi)) {
        const vi multiplier = load_lanes(args[1], i), shift = load_lanes(args[2], i);
        const bool shrinks = only_shrink(multiplier, shift);
        for (size_t at = i; shrinks && at < end; at += RN_GROUP * RN_WORD)
            vi_store((char *)out + at,
                     vi_shrink(load_lanes(in, at), multiplier, shift, vi_splat(0), true));
        for (size_t at = i; !shrinks && at < end; at += RN_GROUP * RN_WORD)
            vi_store((char *)out + at, vi_rescale(load_lanes(in, at), multiplier, shift));
    }
}

static void look_up(uint8_t *restrict out, const uint8_t *in, size_t count,
                    const uint8_t table[256])
{
    size_t i = 0;
#if FAVOUR_SPEED
    for (; i + sizeof(vi) <= count; i += sizeof(vi))
        vi_store(out + i, vi_look_up(vi_load(in + i), table));
#endif
    for (; i < count; i++)
        out[i] = table[in[i]];
}

#endif
