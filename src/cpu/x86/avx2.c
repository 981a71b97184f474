/* avx2.c: the kernels for x86-64 with AVX2, FMA and F16C. */
#include "cpu/kernels.h"

#ifdef __x86_64__

#define ISA_NAME "avx2"
#define ISA_TABLE rn_avx2_kernels
#define LANES 8
#define TILE_ROWS 6 /* 12 sums, 2 weights and a broadcast leave one of 16 registers */
#define PANEL_VECTORS 2
#define FAVOUR_SPEED 1

#include <immintrin.h>

#include "cpu/kernels/vector.h"

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vf vf_dot(vf a, vf b, vf sum)
{
    __asm__("vfmadd231ps %1, %2, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

/* These instructions return their second operand if either is NaN. */
INLINE vf vf_at_least(vf x, vf low)
{
    return _mm256_max_ps(low, x);
}

INLINE vf vf_at_most(vf x, vf high)
{
    return _mm256_min_ps(high, x);
}

INLINE vf vf_min(vf a, vf b)
{
    return _mm256_or_ps(vf_at_most(a, b), _mm256_cmp_ps(b, b, _CMP_UNORD_Q));
}

INLINE vf vf_max(vf a, vf b)
{
    return _mm256_or_ps(vf_at_least(a, b), _mm256_cmp_ps(b, b, _CMP_UNORD_Q));
}

INLINE vf vf_round(vf x)
{
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE vf vf_floor(vf x)
{
    return _mm256_floor_ps(x);
}

INLINE vf vf_sqrt(vf x)
{
    return _mm256_sqrt_ps(x);
}

/* The instruction gives INT32_MIN for whatever does not fit. */
INLINE vi vf_to_int(vf x)
{
    return ((vi)_mm256_cvttps_epi32(x) ^ (x >= 0x1p31f)) & (vi)_mm256_cmp_ps(x, x, _CMP_ORD_Q);
}

INLINE vi vi_select(vi mask, vi yes, vi no)
{
    return (vi)_mm256_blendv_ps((vf)no, (vf)yes, (vf)mask);
}

INLINE vi vi_min(vi a, vi b)
{
    return (vi)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

INLINE vi vi_max(vi a, vi b)
{
    return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

/* As assembly, because compilers regroup an unrolled chain of integer sums and then spill it. */
INLINE vi vi_add_products(vi sum, int32_t word, vi lanes, rn_words words)
{
    if (words == RN_WORDS_FLOAT)
        return (vi)vf_dot((vf)vi_splat(word), (vf)lanes, (vf)sum);
    vi products;
    __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(products)
            : "x"(vi_splat(word)), "x"(lanes));
    return sum;
}

/* A shuffle picks among 16 entries, and gives zero for an index of 128 or more. */
INLINE vi vi_look_up(vi bytes, const uint8_t table[256])
{
    __m256i index = (__m256i)bytes, found = {0};
    UNROLLED
    for (int first = 0; first < 256; first += 16) {
        __m256i entries =
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(table + first)));
        found |= _mm256_shuffle_epi8(entries, _mm256_adds_epu8(index, _mm256_set1_epi8(128 - 16)));
        index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
    }
    return (vi)found;
}

/* Each lane is two int16. */
INLINE vi vi_add_nibble_dots(vi dots, vi nibbles, int32_t word, bool sdot)
{
    (void)sdot;
    return (vi)_mm256_add_epi16((__m256i)dots,
                                _mm256_maddubs_epi16((__m256i)nibbles, (__m256i)vi_splat(word)));
}

INLINE vi vi_total_nibble_dots(vi dots, bool sdot)
{
    (void)sdot;
    return (vi)_mm256_madd_epi16((__m256i)dots, _mm256_set1_epi16(1));
}

/* The 64-bit products of the even lanes, and of the odd ones. */
INLINE __m256i mul_even(vi a, vi b)
{
    return _mm256_mul_epi32((__m256i)a, (__m256i)b);
}

INLINE vi odd_lanes(__m256i x)
{
    return (vi)_mm256_shuffle_epi32(x, 0xf5);
}

INLINE __m256i mul_odd(vi a, vi b)
{
    return mul_even(odd_lanes((__m256i)a), odd_lanes((__m256i)b));
}

INLINE vi vi_mul_q31(vi a, vi b)
{
    const __m256i half = _mm256_set1_epi64x(1 << 30);
    __m256i even = mul_even(a, b) + half, odd = mul_odd(a, b) + half;
    vi result =
        (vi)_mm256_blend_epi32(_mm256_srli_epi64(even, 31), _mm256_add_epi64(odd, odd), 0xaa);
    return result ^ (result == INT32_MIN); /* which only 2^31 wraps to */
}

INLINE vi vi_mul_high(vi a, vi b, vi c)
{
    const vi unit = vi_splat(1 << 30);
    __m256i even = mul_even(a, b) + mul_even(c, unit), odd = mul_odd(a, b) + mul_odd(c, unit);
    return (vi)_mm256_blend_epi32((__m256i)odd_lanes(even), odd, 0xaa);
}

INLINE vi vi_shift_round(vi x, vi count)
{
    vu half = (vu)vi_splat(1) << (vu)count >> 1;
    vu magnitude = ((vu)_mm256_abs_epi32((__m256i)x) + half) >> (vu)count;
    return (vi)_mm256_sign_epi32((__m256i)magnitude, (__m256i)x);
}

INLINE vi vi_load_part(const void *from, size_t count)
{
    return (vi)_mm256_maskload_ps(from, (__m256i)vi_first(count));
}

/* Masked stores are slow on AMD's processors. */
INLINE void vi_store_part(void *to, vi x, size_t count)
{
    int32_t *at = to;
    __m128i rest = _mm256_castsi256_si128((__m256i)x);
    if (count & 4) {
        _mm_storeu_si128((__m128i_u *)at, rest);
        rest = _mm256_extracti128_si256((__m256i)x, 1), at += 4;
    }
    if (count & 2) {
        memcpy(at, &rest, 2 * sizeof *at);
        rest = _mm_unpackhi_epi64(rest, rest), at += 2;
    }
    if (count & 1)
        memcpy(at, &rest, sizeof *at);
}

INLINE vi vi_load_narrow(const void *from, rn_type type)
{
    switch (type) {
    case RN_I8:
        return (vi)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
    case RN_U8:
        return (vi)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
    case RN_I16:
        return (vi)_mm256_cvtepi16_epi32(_mm_loadu_si128(from));
    case RN_U16:
        return (vi)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
    default:
        return (vi)_mm256_cvtph_ps(_mm_loadu_si128(from));
    }
}

INLINE void vi_store_narrow(void *to, vi x, rn_type type)
{
    if (type == RN_F16) {
        _mm_storeu_si128(to, _mm256_cvtps_ph((vf)x, _MM_FROUND_TO_NEAREST_INT));
    } else if (type == RN_I8 || type == RN_U8) {
        __m256i bytes = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
        _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes),
                                               _mm256_extracti128_si256(bytes, 1)));
    } else {
        __m256i halves = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi64x(0x0d0c090805040100));
        _mm_storeu_si128(to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 0x08)));
    }
}

INLINE void vi_transpose(vi rows[LANES])
{
    vf pairs[LANES], quads[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_ps((vf)rows[i], (vf)rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps((vf)rows[i], (vf)rows[i + 1]);
    }
    UNROLLED
    for (int i = 0; i < LANES; i += 2) {
        int first = i / 4 * 4 + i % 4 / 2;
        quads[i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
    }
    UNROLLED
    for (int i = 0; i < LANES / 2; i++) {
        rows[i] = (vi)_mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = (vi)_mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
}

#include "cpu/kernels/table.h"

#endif
