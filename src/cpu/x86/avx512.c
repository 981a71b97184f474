/* avx512.c: the kernels for x86-64 with AVX-512 F, BW, DQ, VL and VNNI. */
#include "cpu/kernels.h"

#ifdef __x86_64__

#define ISA_NAME "avx512"
#define ISA_TABLE rn_avx512_kernels
#define NARROWER_TABLE rn_avx2_kernels
#define LANES 16
#define TILE_ROWS 8 /* each row takes an address register, and those run out before vectors do */
#define PANEL_VECTORS 2
#define FAVOUR_SPEED 1
#define ROW_BYTES RN_U8

#include <immintrin.h>

#include "cpu/kernels/vector.h"

#define ODD_LANES 0xaaaa

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vf vf_dot(vf a, vf b, vf sum)
{
    __asm__("vfmadd231ps %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* These instructions return their second operand if either is NaN. */
INLINE vf vf_at_least(vf x, vf low)
{
    return _mm512_max_ps(low, x);
}

INLINE vf vf_at_most(vf x, vf high)
{
    return _mm512_min_ps(high, x);
}

INLINE __mmask16 numbers_in(vf x)
{
    return _mm512_cmp_ps_mask(x, x, _CMP_ORD_Q);
}

INLINE vf vf_min(vf a, vf b)
{
    return _mm512_mask_min_ps(b, numbers_in(b), b, a);
}

INLINE vf vf_max(vf a, vf b)
{
    return _mm512_mask_max_ps(b, numbers_in(b), b, a);
}

INLINE vf vf_round(vf x)
{
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

INLINE vf vf_floor(vf x)
{
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE vf vf_sqrt(vf x)
{
    return _mm512_sqrt_ps(x);
}

/* The instruction gives INT32_MIN for whatever does not fit. */
INLINE vi vf_to_int(vf x)
{
    return (vi)_mm512_maskz_cvttps_epi32(numbers_in(x), x) ^ (x >= 0x1p31f);
}

INLINE vi vi_select(vi mask, vi yes, vi no)
{
    return (mask & yes) | (~mask & no);
}

INLINE vi vi_min(vi a, vi b)
{
    return (vi)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

INLINE vi vi_max(vi a, vi b)
{
    return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

INLINE vi vi_add_products(vi sum, int32_t word, vi lanes, rn_words words)
{
    if (words == RN_WORDS_FLOAT)
        return (vi)vf_dot((vf)vi_splat(word), (vf)lanes, (vf)sum);
    __asm__("vpdpbusd %1, %2, %0" : "+v"(sum) : "v"(lanes), "v"(vi_splat(word)));
    return sum;
}

/* For the low byte of each pair. A permutation picks among 64 pairs of entries. */
INLINE __m512i look_up_low(__m512i x, const uint8_t table[256])
{
    __m512i index = _mm512_srli_epi16(x, 1), halves[2];
    UNROLLED
    for (int i = 0; i < 2; i++)
        halves[i] = _mm512_permutex2var_epi16(_mm512_loadu_si512(table + 128 * i), index,
                                              _mm512_loadu_si512(table + 128 * i + 64));
    __m512i pairs = _mm512_mask_blend_epi16(_mm512_test_epi16_mask(x, _mm512_set1_epi16(128)),
                                            halves[0], halves[1]);
    return _mm512_mask_srli_epi16(pairs, _mm512_test_epi16_mask(x, _mm512_set1_epi16(1)), pairs, 8);
}

INLINE vi vi_look_up(vi bytes, const uint8_t table[256])
{
    __m512i odd = look_up_low(_mm512_srli_epi16((__m512i)bytes, 8), table);
    return (vi)_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, look_up_low((__m512i)bytes, table),
                                      _mm512_slli_epi16(odd, 8));
}

INLINE vi vi_add_nibble_dots(vi dots, vi nibbles, int32_t word, bool sdot)
{
    (void)sdot;
    __asm__("vpdpbusd %1, %2, %0" : "+v"(dots) : "v"(vi_splat(word)), "v"(nibbles));
    return dots;
}

INLINE vi vi_total_nibble_dots(vi dots, bool sdot)
{
    (void)sdot;
    return dots;
}

/* The 64-bit products of the even lanes, and of the odd ones. */
INLINE __m512i mul_even(vi a, vi b)
{
    return _mm512_mul_epi32((__m512i)a, (__m512i)b);
}

INLINE vi odd_lanes(__m512i x)
{
    return (vi)_mm512_shuffle_epi32(x, _MM_PERM_DDBB);
}

INLINE __m512i mul_odd(vi a, vi b)
{
    return mul_even(odd_lanes((__m512i)a), odd_lanes((__m512i)b));
}

INLINE vi vi_mul_q31(vi a, vi b)
{
    const __m512i half = _mm512_set1_epi64(1 << 30);
    __m512i even = mul_even(a, b) + half, odd = mul_odd(a, b) + half;
    vi result = (vi)_mm512_mask_blend_epi32(ODD_LANES, _mm512_srli_epi64(even, 31),
                                            _mm512_add_epi64(odd, odd));
    return result ^ (result == INT32_MIN); /* which only 2^31 wraps to */
}

INLINE vi vi_mul_high(vi a, vi b, vi c)
{
    const vi unit = vi_splat(1 << 30);
    __m512i even = mul_even(a, b) + mul_even(c, unit), odd = mul_odd(a, b) + mul_odd(c, unit);
    return (vi)_mm512_mask_shuffle_epi32(odd, (__mmask16)~ODD_LANES, even, _MM_PERM_DDBB);
}

INLINE vi vi_shift_round(vi x, vi count)
{
    vu half = (vu)vi_splat(1) << (vu)count >> 1;
    __m512i magnitude = (__m512i)(((vu)_mm512_abs_epi32((__m512i)x) + half) >> (vu)count);
    return (vi)_mm512_mask_sub_epi32(magnitude, _mm512_movepi32_mask((__m512i)x),
                                     _mm512_setzero_si512(), magnitude);
}

INLINE __mmask16 first_lanes(size_t count)
{
    return (__mmask16)((1u << count) - 1);
}

INLINE vi vi_load_part(const void *from, size_t count)
{
    return (vi)_mm512_maskz_loadu_epi32(first_lanes(count), from);
}

INLINE void vi_store_part(void *to, vi x, size_t count)
{
    _mm512_mask_storeu_epi32(to, first_lanes(count), (__m512i)x);
}

INLINE vi vi_load_narrow(const void *from, rn_type type)
{
    switch (type) {
    case RN_I8:
        return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
    case RN_U8:
        return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
    case RN_I16:
        return (vi)_mm512_cvtepi16_epi32(_mm256_loadu_si256(from));
    case RN_U16:
        return (vi)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
    default:
        return (vi)_mm512_cvtph_ps(_mm256_loadu_si256(from));
    }
}

INLINE void vi_store_narrow(void *to, vi x, rn_type type)
{
    if (type == RN_F16)
        _mm256_storeu_si256(to, _mm512_cvtps_ph((vf)x, _MM_FROUND_TO_NEAREST_INT));
    else if (type == RN_I8 || type == RN_U8)
        _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)x));
    else
        _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)x));
}

/* Interleaving the two halves of the matrix rotates the bits of each element's index by one. Four
 * such rotations swap the row with the column. */
INLINE void vi_transpose(vi rows[LANES])
{
    const vi low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}, high = low + LANES / 2;
    UNROLLED
    for (int width = 1; width < LANES; width *= 2) {
        vi mixed[LANES];
        UNROLLED
        for (int i = 0; i < LANES; i++)
            mixed[i] =
                (vi)_mm512_permutex2var_epi32((__m512i)rows[i / 2], (__m512i)(i % 2 ? high : low),
                                              (__m512i)rows[i / 2 + LANES / 2]);
        memcpy(rows, mixed, sizeof mixed);
    }
}

#include "cpu/kernels/table.h"

#endif
