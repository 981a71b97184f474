/* plain.c: the kernels without intrinsics, for any processor. The compiler maps the vectors to
 * whatever the target is sure to have. */
#define ISA_NAME "plain"
#define ISA_TABLE rn_plain_kernels
#define LANES 4
#define TILE_ROWS 2
#define PANEL_VECTORS 4
#define FAVOUR_SPEED 0

#include "base/half.h"
#include "cpu/kernels/vector.h"

INLINE vi vi_select(vi mask, vi yes, vi no)
{
    return (mask & yes) | (~mask & no);
}

INLINE vf vf_fma(vf a, vf b, vf c)
{
    return a * b + c;
}

INLINE vf vf_dot(vf a, vf b, vf sum)
{
    return vf_fma(a, b, sum);
}

INLINE vf vf_at_least(vf x, vf low)
{
    return vf_select(x < low, low, x);
}

INLINE vf vf_at_most(vf x, vf high)
{
    return vf_select(x > high, high, x);
}

INLINE vi is_nan(vf x)
{
    return (vi)vf_abs(x) > (vi)vf_splat(INFINITY);
}

INLINE vf vf_min(vf a, vf b)
{
    return vf_select(is_nan(b), b, vf_at_most(a, b));
}

INLINE vf vf_max(vf a, vf b)
{
    return vf_select(is_nan(b), b, vf_at_least(a, b));
}

INLINE vf vf_round(vf x)
{
    const float whole = 0x1p23f; /* from here on, floats have no fraction */
    return vf_select(vf_abs(x) < whole, vf_copy_sign(vf_abs(x) + whole - whole, x), x);
}

INLINE vf vf_floor(vf x)
{
    vf nearest = vf_round(x);
    return vf_select(nearest > x, nearest - 1, nearest);
}

INLINE vf vf_sqrt(vf x)
{
    return (vf){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE vi vf_to_int(vf x)
{
    vi fits = vf_abs(x) < 0x1p31f;
    vi extreme = ((x > 0) & INT32_MAX) | ((x < 0) & INT32_MIN);
    return vi_select(fits, __builtin_convertvector((vf)((vi)x & fits), vi), extreme);
}

INLINE vi vi_min(vi a, vi b)
{
    return vi_select(a < b, a, b);
}

INLINE vi vi_max(vi a, vi b)
{
    return vi_select(a > b, a, b);
}

INLINE vi low_halves(vi x)
{
    return (vi)((vu)x << 16) >> 16;
}

INLINE vi vi_add_products(vi sum, int32_t word, vi lanes, rn_words words)
{
    vi a = vi_splat(word);
    if (words == RN_WORDS_FLOAT)
        return (vi)vf_fma((vf)a, (vf)lanes, (vf)sum);
    return vi_add(sum, vi_add(low_halves(a) * low_halves(lanes), (a >> 16) * (lanes >> 16)));
}

INLINE vi vi_mul_q31(vi a, vi b)
{
    for (int i = 0; i < LANES; i++)
        a[i] = (int32_t)rn_min_i64(((int64_t)a[i] * b[i] + (1 << 30)) >> 31, INT32_MAX);
    return a;
}

INLINE vi vi_mul_high(vi a, vi b, vi c)
{
    for (int i = 0; i < LANES; i++)
        a[i] = (int32_t)(((int64_t)a[i] * b[i] + (int64_t)c[i] * (1 << 30)) >> 32);
    return a;
}

INLINE vi vi_shift_round(vi x, vi count)
{
    vi mask = (vi)(((vu)vi_splat(1) << (vu)count) - 1);
    return (x >> count) - ((x & mask) > (mask >> 1) - (x < 0));
}

static __attribute__((noinline)) void copy_words(void *to, const void *from, size_t count)
{
    memcpy(to, from, count * RN_WORD);
}

INLINE vi vi_load_part(const void *from, size_t count)
{
    vi x = {0};
    copy_words(&x, from, count);
    return x;
}

INLINE void vi_store_part(void *to, vi x, size_t count)
{
    copy_words(to, &x, count);
}

INLINE vi vi_load_narrow(const void *from, rn_type type)
{
    union {
        uint8_t bytes[LANES];
        uint16_t halves[LANES];
    } narrow;
    bool is_byte = type == RN_I8 || type == RN_U8;
    memcpy(&narrow, from, is_byte ? sizeof narrow.bytes : sizeof narrow.halves);
    vi x = {0};
    vf real = {0};
    for (int i = 0; i < LANES; i++) {
        if (type == RN_F16)
            real[i] = rn_f16_to_float(narrow.halves[i]);
        else
            x[i] = is_byte ? narrow.bytes[i] : narrow.halves[i];
    }
    int32_t sign = type == RN_I8 ? -INT8_MIN : type == RN_I16 ? -INT16_MIN : 0;
    return type == RN_F16 ? (vi)real : (x ^ sign) - sign;
}

INLINE void vi_store_narrow(void *to, vi x, rn_type type)
{
    for (int i = 0; i < LANES; i++) {
        uint16_t half = type == RN_F16 ? rn_f16_from_float(((vf)x)[i]) : (uint16_t)x[i];
        if (type == RN_I8 || type == RN_U8)
            ((uint8_t *)to)[i] = (uint8_t)half;
        else
            memcpy((char *)to + i * sizeof half, &half, sizeof half);
    }
}

INLINE void vi_transpose(vi rows[LANES])
{
    vi a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        rows[i] = (vi){a[i], b[i], c[i], d[i]};
}

#include "cpu/kernels/table.h"
