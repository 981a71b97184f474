/* half.c: conversions between float32 and the two 16-bit floats. */
#include "base/half.h"

#include <string.h>

#define F32_SIGN 0x80000000u
#define F32_INFINITY 0x7f800000u
#define F16_SIGN 0x8000u
#define F16_INFINITY 0x7c00u
#define F16_NAN 0x7e00u
#define F16_SMALLEST_NORMAL 0x0400u
#define BF16_QUIET 0x0040u

/* A float16 has 13 fewer fraction bits than a float32, and an exponent bias of 15 against 127. */
#define F16_SHIFT 13
#define F16_REBIAS ((127u - 15u) << 23)

static uint32_t bits_of(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* bits / 2^shift, ties to even. A carry out of the fraction rightly raises the exponent. */
static uint32_t round_off(uint32_t bits, int shift)
{
    return (bits + (1u << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

/* Has no branch, so that the loops below vectorise. */
static inline uint32_t choose(bool condition, uint32_t yes, uint32_t no)
{
    return no ^ ((yes ^ no) & -(uint32_t)condition);
}

static inline float widen_f16(uint16_t bits)
{
    uint32_t magnitude = bits & ~F16_SIGN;
    uint32_t subnormal = bits_of((float)(int32_t)magnitude * 0x1p-24f);
    uint32_t normal = (magnitude << F16_SHIFT) + F16_REBIAS;
    uint32_t wide = choose(magnitude < F16_SMALLEST_NORMAL, subnormal, normal);
    wide |= choose(magnitude >= F16_INFINITY, F32_INFINITY, 0);
    return float_of(wide | (uint32_t)(bits & F16_SIGN) << 16);
}

static inline uint16_t narrow_f16(float value)
{
    uint32_t sign = (bits_of(value) & F32_SIGN) >> 16, magnitude = bits_of(value) & ~F32_SIGN;

    /* Floats just above 0.5 are as far apart as float16's subnormals, so the addition rounds. */
    uint32_t subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
    uint32_t normal = round_off(magnitude - F16_REBIAS, F16_SHIFT);
    uint32_t finite = choose(magnitude < bits_of(0x1p-14f), subnormal, normal);
    uint32_t special = choose(magnitude > F32_INFINITY, F16_NAN, F16_INFINITY);
    return (uint16_t)(sign | choose(magnitude < bits_of(0x1p16f), finite, special));
}

float rn_f16_to_float(uint16_t bits)
{
    return widen_f16(bits);
}

uint16_t rn_f16_from_float(float value)
{
    return narrow_f16(value);
}

void rn_f16_to_floats(float *to, const uint16_t *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = widen_f16(from[i]);
}

void rn_f16_from_floats(uint16_t *to, const float *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = narrow_f16(from[i]);
}

float rn_bf16_to_float(uint16_t bits)
{
    return float_of((uint32_t)bits << 16);
}

uint16_t rn_bf16_from_float(float value)
{
    uint32_t bits = bits_of(value);
    if ((bits & ~F32_SIGN) > F32_INFINITY)
        return (uint16_t)(bits >> 16 | BF16_QUIET);
    return (uint16_t)round_off(bits, 16);
}
