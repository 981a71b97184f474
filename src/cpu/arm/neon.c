/* neon.c: the kernels for 64-bit Arm.
 *
 * Instructions of Armv8.2 appear only as assembly, in functions that only later processors call,
 * so the rest runs on any. */
#include "cpu/kernels.h"

#ifdef __aarch64__

#define ISA_NAME "neon"
#define ISA_TABLE rn_neon_kernels
#define LANES 4
#define TILE_ROWS 6 /* 24 sums and 4 weights leave four of 32 registers */
#define PANEL_VECTORS 4
#define FAVOUR_SPEED 1
#define MULTIPLIES_BY_LANE

#include <arm_neon.h>

#include "cpu/kernels/vector.h"

/* GCC's assembler accepts them after a directive, and Clang's in functions that are marked. */
#if defined(__ARM_FEATURE_DOTPROD) && defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
#define LATER_INSTRUCTIONS ""
#elif defined(__clang__)
#define LATER_INSTRUCTIONS ""
#define MARKS_LATER_FUNCTIONS
#else
#define LATER_INSTRUCTIONS ".arch armv8.4-a+dotprod+fp16\n\t"
#endif

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vf vf_min(vf a, vf b)
{
    return vminq_f32(a, b);
}

INLINE vf vf_max(vf a, vf b)
{
    return vmaxq_f32(a, b);
}

/* As assembly, because compilers otherwise move an unrolled loop's sums between registers. */
INLINE vf vf_dot(vf a, vf b, vf sum)
{
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE vf vf_at_least(vf x, vf low)
{
    return vf_max(x, low);
}

INLINE vf vf_at_most(vf x, vf high)
{
    return vf_min(x, high);
}

INLINE vf vf_round(vf x)
{
    return vrndnq_f32(x);
}

INLINE vf vf_floor(vf x)
{
    return vrndmq_f32(x);
}

INLINE vf vf_sqrt(vf x)
{
    return vsqrtq_f32(x);
}

INLINE vi vf_to_int(vf x)
{
    return vcvtq_s32_f32(x);
}

INLINE vi vi_select(vi mask, vi yes, vi no)
{
    return vbslq_s32((vu)mask, yes, no);
}

INLINE vi vi_min(vi a, vi b)
{
    return vminq_s32(a, b);
}

INLINE vi vi_max(vi a, vi b)
{
    return vmaxq_s32(a, b);
}

/* The instructions take the word from a lane, so it is never broadcast. */
INLINE vi vi_add_products(vi sum, int32_t word, vi lanes, rn_words words)
{
    float in_lane;
    memcpy(&in_lane, &word, sizeof word);
    if (words == RN_WORDS_BYTES)
        __asm__(LATER_INSTRUCTIONS "sdot %0.4s, %1.16b, %2.4b[0]"
                : "+w"(sum)
                : "w"(lanes), "w"(in_lane));
    else
        __asm__("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(lanes), "w"(in_lane));
    return sum;
}

/* Each instruction picks among 64 entries, and leaves the bytes whose index is beyond them. */
INLINE vi vi_look_up(vi bytes, const uint8_t table[256])
{
    uint8x16_t found = {0};
    UNROLLED
    for (int first = 0; first < 256; first += 64)
        found = vqtbx4q_u8(found, vld1q_u8_x4(table + first), (uint8x16_t)bytes - (uint8_t)first);
    return (vi)found;
}

/* Without sdot each lane is two int16. The rows of a tile share the first shuffle, and its vectors
 * the second. */
INLINE vi vi_add_nibble_dots(vi dots, vi nibbles, int32_t word, bool sdot)
{
    if (sdot)
        return vi_add_products(dots, word, nibbles, RN_WORDS_BYTES);
    const uint8x16_t evens_first = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    int8x16_t codes = vqtbl1q_s8((int8x16_t)nibbles, evens_first);
    int8x16_t bytes = vqtbl1q_s8((int8x16_t)vi_splat(word), evens_first);
    return (vi)vmlal_high_s8(vmlal_s8((int16x8_t)dots, vget_low_s8(codes), vget_low_s8(bytes)),
                             codes, bytes);
}

INLINE vi vi_total_nibble_dots(vi dots, bool sdot)
{
    return sdot ? dots : (vi)vpaddlq_s16((int16x8_t)dots);
}

/* The element's number is part of the instruction. */
#define BY_ELEMENT(number, instruction, constraint) \
    if (element == (number))                        \
    __asm__(instruction "[" #number "]" : "+w"(sum) : "w"(lanes), constraint(row))
#define BY_FOUR_ELEMENTS(...)   \
    BY_ELEMENT(0, __VA_ARGS__); \
    BY_ELEMENT(1, __VA_ARGS__); \
    BY_ELEMENT(2, __VA_ARGS__); \
    BY_ELEMENT(3, __VA_ARGS__)
#define BY_EIGHT_ELEMENTS(...)     \
    BY_FOUR_ELEMENTS(__VA_ARGS__); \
    BY_ELEMENT(4, __VA_ARGS__);    \
    BY_ELEMENT(5, __VA_ARGS__);    \
    BY_ELEMENT(6, __VA_ARGS__);    \
    BY_ELEMENT(7, __VA_ARGS__)

INLINE vi vi_add_element_products(vi sum, vi row, int element, vi lanes, rn_words words)
{
    if (words == RN_WORDS_FLOAT) {
        BY_FOUR_ELEMENTS("fmla %0.4s, %1.4s, %2.s", "w");
    } else if (words == RN_WORDS_BYTES) {
        BY_FOUR_ELEMENTS(LATER_INSTRUCTIONS "sdot %0.4s, %1.16b, %2.4b", "w");
    } else {
        BY_EIGHT_ELEMENTS(LATER_INSTRUCTIONS "fmla %0.8h, %1.8h, %2.h", "x");
    }
    return sum;
}

INLINE vi vi_add_wide_products(vi sum, vi row, int element, vi lanes, bool upper)
{
    if (upper) {
        BY_EIGHT_ELEMENTS("smlal2 %0.4s, %1.8h, %2.h", "x");
    } else {
        BY_EIGHT_ELEMENTS("smlal %0.4s, %1.4h, %2.h", "x");
    }
    return sum;
}

INLINE vf vf_widen_halves(vi halves, bool upper)
{
    return upper ? vcvt_high_f32_f16((float16x8_t)halves)
                 : vcvt_f32_f16(vget_low_f16((float16x8_t)halves));
}

INLINE vi vi_mul_q31(vi a, vi b)
{
    return vqrdmulhq_s32(a, b);
}

INLINE vi vi_mul_high(vi a, vi b, vi c)
{
    int64x2_t low = vmlal_s32(vshll_n_s32(vget_low_s32(c), 30), vget_low_s32(a), vget_low_s32(b));
    int64x2_t high = vmlal_high_s32(vshll_high_n_s32(c, 30), a, b);
    return vuzp2q_s32((vi)low, (vi)high);
}

/* The instruction rounds ties upward, so negative numbers that it will shift go down by one. */
INLINE vi vi_shift_round(vi x, vi count)
{
    return vrshlq_s32(vqaddq_s32(x, (x & -count) >> 31), -count);
}

INLINE vi vi_load_part(const void *from, size_t count)
{
    vi x = vi_splat(0);
    UNROLLED
    for (size_t i = 0; i + 1 < LANES; i++)
        if (i < count)
            x[i] = load_word((const int32_t *)from + i);
    return x;
}

INLINE void vi_store_part(void *to, vi x, size_t count)
{
    if (count & 2)
        memcpy(to, &x, 2 * sizeof(int32_t));
    int32_t last = count & 2 ? x[2] : x[0];
    if (count & 1)
        memcpy((int32_t *)to + count - 1, &last, sizeof last);
}

INLINE vi vi_load_narrow(const void *from, rn_type type)
{
    if (type == RN_I8)
        return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8((int8x16_t)vi_load_splat(from)))));
    if (type == RN_U8)
        return (vi)vmovl_u16(vget_low_u16(vmovl_u8(vget_low_u8((uint8x16_t)vi_load_splat(from)))));
    uint16x4_t halves = (uint16x4_t)vld1_u8(from);
    if (type == RN_F16)
        return (vi)vcvt_f32_f16((float16x4_t)halves);
    return type == RN_I16 ? (vi)vmovl_s16((int16x4_t)halves) : (vi)vmovl_u16(halves);
}

INLINE void vi_store_narrow(void *to, vi x, rn_type type)
{
    uint8x8_t narrow = type == RN_F16 ? (uint8x8_t)vcvt_f16_f32((vf)x) : (uint8x8_t)vmovn_s32(x);
    if (type == RN_I8 || type == RN_U8) {
        narrow = vuzp1_u8(narrow, narrow);
        memcpy(to, &narrow, LANES);
    } else {
        vst1_u8(to, narrow);
    }
}

INLINE void vi_transpose(vi rows[LANES])
{
    int32x4x2_t even = vzipq_s32(rows[0], rows[2]), odd = vzipq_s32(rows[1], rows[3]);
    UNROLLED
    for (int i = 0; i < 2; i++) {
        rows[2 * i] = vzip1q_s32(even.val[i], odd.val[i]);
        rows[2 * i + 1] = vzip2q_s32(even.val[i], odd.val[i]);
    }
}

#include "cpu/kernels/table.h"

#ifdef MARKS_LATER_FUNCTIONS
#pragma clang attribute push(__attribute__((target("dotprod,fullfp16"))), apply_to = function)
#endif
DEFINE_GEMM(BYTES)
DEFINE_GEMM(HALVES)
STRIP_MULTIPLIERS(u4_dots, RN_U4, ROWS_FOR_DOTS)
STRIP_MULTIPLIERS(u8_dots, RN_U8, ROWS_FOR_DOTS)
#ifdef MARKS_LATER_FUNCTIONS
#pragma clang attribute pop
#endif

static void strip_dot_product(const rn_strip_job *job)
{
    if (!job->weights->int8)
        strip_product(job);
    else if (job->weights->type == RN_U4)
        multiply_strips(job, BOTH_HEIGHTS(u4_dots));
    else
        multiply_strips(job, BOTH_HEIGHTS(u8_dots));
}

void rn_neon_add_dot_kernels(rn_cpu_kernels *kernels)
{
    kernels->name = "neondot";
    kernels->row_bytes = RN_I8;
    kernels->gemm[RN_WORDS_BYTES] = gemm_BYTES;
    kernels->gemm[RN_WORDS_HALVES] = gemm_HALVES;
    kernels->strip_product = strip_dot_product;
}

#endif
