/* common.cl: the part of the kernel dialect that is the same for every API.
 *
 * A kernel is C with these additions, which each API's prelude defines:
 *
 *     KERNEL { BEGIN(); ... }     the entry point, in which operands and definitions are in scope
 *     WAIT_FOR_INPUTS()           see below
 *     FUNCTION                    starts a helper; one that needs operands or definitions that may
 *                                 be arguments takes PARAMETERS first, and is given ARGUMENTS
 *     LOCAL_ID, GROUP_ID[_Y, _Z]  in the entry point only; groups have one axis, of GROUP_SIZE
 *     SHARED                      declares a group's array, at the top of the entry point
 *     GLOBAL, LOCAL, PRIVATE      address spaces: every pointer type names one
 *     BARRIER(), GLOBAL_BARRIER() the latter orders a group's accesses to operands too
 *     UNROLL, NO_UNROLL           before a loop
 *     f32, i8, u8 ... i64, u64    scalars; f32x4 and so on are vectors with x, y, z, w, on which
 *                                 + - * take a vector, or on the right a scalar of the same type
 *     exact_add, _sub, _mul       rounded once, never fused
 *     quick_exp, _reciprocal      good to a few parts in a million
 *     shuffle_xor(value, mask)    only where SUBGROUP_SIZE is defined: the value of the thread
 *                                 LOCAL_ID ^ mask. All threads of the subgroup must call it
 *
 * A launch may start while those before it still run. Until WAIT_FOR_INPUTS() a kernel may read
 * constants, and touch no other operand. Every thread must pass it before it returns: a kernel that
 * ended without waiting would let its successor overtake its predecessor. */

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

#define ITEM (GROUP_ID * GROUP_SIZE + LOCAL_ID)

typedef struct {
    int at[ARGUMENT_COUNT];
} Arguments;

#define FUNCTION_PARAMETER(slot, access, type, name) access##_POINTER(type) name,
#define FUNCTION_ARGUMENT(slot, access, type, name) name,
#define PARAMETERS OPERANDS(FUNCTION_PARAMETER) const Arguments arguments
#define ARGUMENTS OPERANDS(FUNCTION_ARGUMENT) arguments

/* ---- Vectors. `type` may be a macro. ---- */

#define VECTOR_OF(type) JOIN(type, x4)
#define VECTOR(type, a, b, c, d) MAKE_VECTOR(type, a, b, c, d)
#define SPLAT(type, a) VECTOR(type, a, a, a, a)
#define CONVERT4(type, v) VECTOR(type, (v).x, (v).y, (v).z, (v).w)
#define LANE(v, i) ((i) == 0 ? (v).x : (i) == 1 ? (v).y : (i) == 2 ? (v).z : (v).w)

/* ---- Operands ----
 *
 * LOAD widens an element to VALUE(operand): f32 for floats, i32 for bools and for integers that fit
 * in it. STORE narrows. Indices count elements, and are multiples of 4 for LOAD4 and STORE4.
 * Operands start at multiples of 16 bytes. */

#define VALUE(operand) operand##_value
#define VALUE4(operand) VECTOR_OF(operand##_value)
#define LOAD(operand, i) JOIN(load_, operand##_storage)(operand, i)
#define LOAD4(operand, i) JOIN(load4_, operand##_storage)(operand, i)
#define STORE(operand, i, value) JOIN(store_, operand##_storage)(operand, i, value)
#define STORE4(operand, i, value) JOIN(store4_, operand##_storage)(operand, i, value)

/* The epilogue, for a launch with a result: FINISH takes what the operator computed for element `i`
 * of `y`, and gives what to store there. Stores hold up later loads, so a thread with many results
 * should finish them all before it stores any. */
#define RESULT4(v) CONVERT4(RESULT, v) /* RESULT is the type that FINISH takes */
#define FINISH(i, result) finish(ARGUMENTS, i, result)
#define FINISH4(i, result) APPLY4(FETCH4(i), result)
#define EMIT(i, result) STORE(y, i, FINISH(i, result))
#define EMIT4(i, result) STORE4(y, i, FINISH4(i, result))

/* The same for `count` elements from any `i`: at least one, and at most four are used. Other lanes
 * load as zero. `aligned` promises that there are four, and that `i` is a multiple of 4. */
#define LOAD_STRIDED(operand, i, stride, count)                                               \
    VECTOR(VALUE(operand), LOAD(operand, i), (count) > 1 ? LOAD(operand, (i) + (stride)) : 0, \
           (count) > 2 ? LOAD(operand, (i) + 2 * (stride)) : 0,                               \
           (count) > 3 ? LOAD(operand, (i) + 3 * (stride)) : 0)
#define LOAD_SOME(operand, i, count, aligned) \
    ((aligned) ? LOAD4(operand, i) : LOAD_STRIDED(operand, i, 1, count))
#define EMIT_SOME(i, result, count, aligned)                 \
    do {                                                     \
        if (aligned)                                         \
            EMIT4(i, result);                                \
        else                                                 \
            for (int lane = 0; lane < min(count, 4); lane++) \
                EMIT((i) + lane, LANE(result, lane));        \
    } while (0)

/* FINISH4 in two parts, so that the loads can be issued long before the result is known. FETCH4
 * gives a Fetched4. The INNER_ forms are for a claimed producer's epilogue, and an InnerFetched4;
 * the SECOND_ forms are for another's. */
#define FETCH4(i) fetch4(ARGUMENTS, i)
#define APPLY4(fetched, result) apply4(fetched, result)
#define INNER_FETCH4(i) inner_fetch4(ARGUMENTS, i)
#define INNER_APPLY4(fetched, result) inner_apply4(fetched, result)
#define INNER_FINISH(i, result) inner_finish(ARGUMENTS, i, result)
#define SECOND_FETCH4(i) second_fetch4(ARGUMENTS, i)
#define SECOND_APPLY4(fetched, result) second_apply4(fetched, result)

/* Makes the run fail. The kernel must still stay inside its operands. */
#define REPORT_BAD_INDEX() STORE(fault, 0, 1)

/* Whether an operand's 16 bytes of alignment are too few for a vector, as for the built-in long4.
 */
#define UNDER_ALIGNED(storage) (__alignof__(storage##x4) > 16)

#define ACCESS(storage, value)                                                \
    FUNCTION value load_##storage(GLOBAL const storage *p, int i)             \
    {                                                                         \
        return (value)p[i];                                                   \
    }                                                                         \
    FUNCTION void store_##storage(GLOBAL storage *p, int i, value given)      \
    {                                                                         \
        p[i] = (storage)given;                                                \
    }                                                                         \
    FUNCTION value##x4 load4_##storage(GLOBAL const storage *p, int i)        \
    {                                                                         \
        if (UNDER_ALIGNED(storage))                                           \
            return VECTOR(value, p[i], p[i + 1], p[i + 2], p[i + 3]);         \
        storage##x4 stored = *(GLOBAL const storage##x4 *)(p + i);            \
        return CONVERT4(value, stored);                                       \
    }                                                                         \
    FUNCTION void store4_##storage(GLOBAL storage *p, int i, value##x4 given) \
    {                                                                         \
        if (UNDER_ALIGNED(storage))                                           \
            for (int lane = 0; lane < 4; lane++)                              \
                p[i + lane] = (storage)LANE(given, lane);                     \
        else                                                                  \
            *(GLOBAL storage##x4 *)(p + i) = CONVERT4(storage, given);        \
    }

ACCESS(f32, f32)
ACCESS(i8, i32)
ACCESS(u8, i32)
ACCESS(i16, i32)
ACCESS(u16, i32)
ACCESS(i32, i32)
ACCESS(u32, u32)
#if HAS_INT64
ACCESS(i64, i64)
ACCESS(u64, u64)
#endif

typedef u16 bf16; /* the upper half of a float's bits */

FUNCTION u32 narrow_bf16(float value)
{
    u32 bits = bits_from_float(value);
    return value != value ? bits >> 16 | 0x40u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

#define widen_bf16(bits) float_from_bits((u32)(bits) << 16)
#define round_bf16(value) widen_bf16(narrow_bf16(value))
#define load_bf16(p, i) widen_bf16((p)[i])
#define store_bf16(p, i, value) ((p)[i] = (bf16)narrow_bf16(value))

FUNCTION f32x4 load4_bf16(GLOBAL const bf16 *p, int i)
{
    i32x4 v = load4_u16(p, i);
    return VECTOR(f32, widen_bf16(v.x), widen_bf16(v.y), widen_bf16(v.z), widen_bf16(v.w));
}

FUNCTION void store4_bf16(GLOBAL bf16 *p, int i, f32x4 v)
{
    store4_u16(p, i,
               VECTOR(i32, narrow_bf16(v.x), narrow_bf16(v.y), narrow_bf16(v.z), narrow_bf16(v.w)));
}

/* ---- Arithmetic that kernels and expressions share ---- */

/* NaN if either is. */
#define MINIMUM(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
#define MAXIMUM(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))

/* For numbers that are not negative, which divide faster without a sign. */
#define QUOTIENT(a, b) ((int)((u32)(a) / (u32)(b)))
#define REMAINDER(a, b) ((int)((u32)(a) % (u32)(b)))
#define CEIL_DIV(a, b) QUOTIENT((a) + (b)-1, b)

/* Whether 0 <= i < extent. */
#define WITHIN(i, extent) ((u32)(i) < (u32)(extent))

FUNCTION float sigmoid(float a)
{
    return quick_reciprocal(1.0f + quick_exp(-a));
}

/* Some libraries build tanh from exp, which overflows to NaN. */
FUNCTION float safe_tanh(float a)
{
    return tanh(fabs(a) > 10.0f ? copysign(10.0f, a) : a);
}

#if HAS_EXACT_DIVISION
#define exact_div(a, b) ((a) / (b))
#else
/* One step of Newton's method on the exact remainder. */
FUNCTION float exact_div(float a, float b)
{
    float quotient = a / b;
    float correction = fma(-quotient, b, a) / b;
    return isfinite(correction) && correction != 0.0f ? quotient + correction : quotient;
}
#endif

/* The rest follows graph/expr.h. */

#define INTEGER_POWER(type, unsigned_type)                                                     \
    FUNCTION type power_##type(type base, type exponent)                                       \
    {                                                                                          \
        if (exponent < 0 && base != 1 && base != (type)-1)                                     \
            return 0;                                                                          \
        unsigned_type power = 1, factor = (unsigned_type)base;                                 \
        for (unsigned_type rest = (unsigned_type)exponent; rest; rest >>= 1, factor *= factor) \
            power *= rest & 1 ? factor : 1;                                                    \
        return (type)power;                                                                    \
    }

INTEGER_POWER(i32, u32)
INTEGER_POWER(u32, u32)
#if HAS_INT64
INTEGER_POWER(i64, u64)
INTEGER_POWER(u64, u64)
#endif

FUNCTION int rescale(int value, int multiplier, int shift)
{
    const int lowest = -0x7fffffff - 1;
    int left = min(max(shift, 0), 30), right = -max(min(shift, 0), -31);
    int scaled = (int)((u32)value << left);

    u32 high = (u32)multiply_high(scaled, multiplier), low = (u32)scaled * (u32)multiplier;
    int product = (int)((high << 1) + (((low >> 30) + 1u) >> 1));
    if (scaled == lowest && multiplier == lowest)
        product = 0x7fffffff;

    int mask = (int)((1u << right) - 1u);
    return (product >> right) + (int)((product & mask) > (mask >> 1) + (int)(product < 0));
}
