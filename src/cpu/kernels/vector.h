/* vector.h: the vector layer. C's operators work on these types lane by lane; a comparison gives a
 * mask of 0 or -1.
 *
 * A file for an instruction set defines ISA_NAME, ISA_TABLE, LANES, the product's tile of TILE_ROWS
 * by PANEL_VECTORS, and whether to FAVOUR_SPEED over the size of its code. It then includes this
 * file, defines the functions declared here, and includes table.h. If it multiplies bytes instead
 * of pairs, it defines their type in rows as ROW_BYTES. */
#ifndef RN_CPU_KERNELS_VECTOR_H
#define RN_CPU_KERNELS_VECTOR_H

#include <math.h>
#include <string.h>

#include "cpu/kernels.h"

/* A function whose constant arguments must shape its code, so that arrays become registers. */
#define INLINE static inline __attribute__((always_inline))

/* Unrolls a loop with a constant count. Instrumented builds would take minutes to compile. */
#if defined(__SANITIZE_ADDRESS__)
#define UNROLLED
#elif defined(__clang__)
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

typedef float vf __attribute__((vector_size(LANES * RN_WORD)));
typedef int32_t vi __attribute__((vector_size(LANES * RN_WORD)));
typedef uint32_t vu __attribute__((vector_size(LANES * RN_WORD)));

INLINE vf vf_fma(vf a, vf b, vf c);   /* a * b + c, rounded once or twice */
INLINE vf vf_dot(vf a, vf b, vf sum); /* the same, for a sum that must keep its register */
INLINE vf vf_min(vf a, vf b);         /* NaN if either is */
INLINE vf vf_max(vf a, vf b);
INLINE vf vf_at_least(vf x, vf low); /* the same, for a bound that is not NaN */
INLINE vf vf_at_most(vf x, vf high);
INLINE vf vf_round(vf x); /* ties to even */
INLINE vf vf_floor(vf x);
INLINE vf vf_sqrt(vf x);
INLINE vi vf_to_int(vf x); /* truncates and saturates; NaN gives 0 */

INLINE vi vi_select(vi mask, vi yes, vi no);
INLINE vi vi_min(vi a, vi b);
INLINE vi vi_max(vi a, vi b);
INLINE vi vi_mul_q31(vi a, vi b);         /* a * b / 2^31, ties upward, saturated */
INLINE vi vi_mul_high(vi a, vi b, vi c);  /* (a * b + c * 2^30) / 2^32, rounded down */
INLINE vi vi_shift_round(vi x, vi count); /* x / 2^count, ties away; count is in [0, 31] */

INLINE vi vi_load_part(const void *from, size_t count);  /* the other lanes are 0 */
INLINE void vi_store_part(void *to, vi x, size_t count); /* for count < LANES */

/* LANES elements of RN_I8, RN_U8, RN_I16, RN_U16 or RN_F16, as words. Stores of integers wrap. */
INLINE vi vi_load_narrow(const void *from, rn_type type);
INLINE void vi_store_narrow(void *to, vi x, rn_type type);

INLINE void vi_transpose(vi rows[LANES]);

/* Adds to each lane the products of its elements and those of one word. Not for split pairs. */
INLINE vi vi_add_products(vi sum, int32_t word, vi lanes, rn_words words);

#if FAVOUR_SPEED
/* Replaces each byte with its entry in the table. */
INLINE vi vi_look_up(vi bytes, const uint8_t table[256]);

/* Adds the products of a word's four int8 with each lane's four bytes, which are below 16. The sums
 * have a form of the set's own, start as zeros, and hold eight calls. The second makes them int32.
 * `sdot` allows Arm's instruction of that name.
 */
INLINE vi vi_add_nibble_dots(vi dots, vi nibbles, int32_t word, bool sdot);
INLINE vi vi_total_nibble_dots(vi dots, bool sdot);
#endif

#ifdef MULTIPLIES_BY_LANE
/* Like vi_add_products, for one element of `row`: a float, four bytes, or a half. The second
 * is for an int16, times the lower or the upper ones of `lanes`. */
INLINE vi vi_add_element_products(vi sum, vi row, int element, vi lanes, rn_words words);
INLINE vi vi_add_wide_products(vi sum, vi row, int element, vi lanes, bool upper);
INLINE vf vf_widen_halves(vi halves, bool upper);
#endif

INLINE vf vf_splat(float x)
{
    return x - (vf){0};
}

INLINE vi vi_splat(int32_t x)
{
    return x + (vi){0};
}

INLINE vi vi_load(const void *from)
{
    vi x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE int32_t load_word(const void *from)
{
    int32_t x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE vi vi_load_splat(const void *from)
{
    return vi_splat(load_word(from));
}

INLINE void vi_store(void *to, vi x)
{
    memcpy(to, &x, sizeof x);
}

INLINE vf vf_load(const float *from)
{
    return (vf)vi_load(from);
}

INLINE void vf_store(float *to, vf x)
{
    vi_store(to, (vi)x);
}

/* These four move as many of `count` words as fit in a vector. */
INLINE vi vi_load_some(const void *from, size_t count)
{
    return count >= LANES ? vi_load(from) : vi_load_part(from, count);
}

INLINE void vi_store_some(void *to, vi x, size_t count)
{
    if (count >= LANES)
        vi_store(to, x);
    else
        vi_store_part(to, x, count);
}

INLINE vf vf_load_some(const float *from, size_t count)
{
    return (vf)vi_load_some(from, count);
}

INLINE void vf_store_some(float *to, vf x, size_t count)
{
    vi_store_some(to, (vi)x, count);
}

INLINE vi vi_lane_numbers(void)
{
    static const int32_t lanes[RN_MAX_LANES] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                8, 9, 10, 11, 12, 13, 14, 15};
    return vi_load(lanes);
}

/* A mask of the first `count` lanes, for count <= LANES. */
INLINE vi vi_first(size_t count)
{
    return vi_lane_numbers() < vi_splat((int32_t)count);
}

INLINE vi vi_add(vi a, vi b) /* wraps */
{
    return (vi)((vu)a + (vu)b);
}

INLINE vi add_words(vi a, vi b, bool integer)
{
    return integer ? vi_add(a, b) : (vi)((vf)a + (vf)b);
}

INLINE vf vi_to_float(vi x)
{
    return __builtin_convertvector(x, vf);
}

INLINE vf vf_select(vi mask, vf yes, vf no)
{
    return (vf)vi_select(mask, (vi)yes, (vi)no);
}

INLINE vf vf_abs(vf x)
{
    return (vf)((vi)x & INT32_MAX);
}

INLINE vf vf_copy_sign(vf magnitude, vf sign)
{
    return (vf)((vi)vf_abs(magnitude) | ((vi)sign & INT32_MIN));
}

INLINE vf vf_clamp(vf x, vf low, vf high)
{
    return vf_at_most(vf_at_least(x, low), high);
}

/* Hides where an address comes from, so that the compiler reaches its neighbours by constant
 * offsets instead of keeping a register for each. */
INLINE const float *opaque(const float *address)
{
    __asm__("" : "+r"(address));
    return address;
}

INLINE size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

#endif
