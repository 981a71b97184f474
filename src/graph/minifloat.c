/* minifloat.c: one codec for the floats of eight bits or fewer, driven by a table of formats. */
#include "graph/minifloat.h"

#include <math.h>

#define E8M0_BIAS 127
#define E8M0_NAN 0xff

typedef struct {
    int fraction_bits, bias;
    unsigned sign;
    unsigned largest;  /* the code of the largest finite value */
    unsigned overflow; /* the code for anything larger */
    unsigned nan;
    bool has_infinity;
    bool unsigned_zero; /* NaN takes the place of minus zero */
} float_format;

static const float_format formats[] = {
    [RN_F8_E4M3FN] = {3, 7, 0x80, 0x7e, 0x7f, 0x7f},
    [RN_F8_E4M3FNUZ] = {3, 8, 0x80, 0x7f, 0x80, 0x80, .unsigned_zero = true},
    [RN_F8_E5M2] = {2, 15, 0x80, 0x7b, 0x7c, 0x7e, .has_infinity = true},
    [RN_F8_E5M2FNUZ] = {2, 16, 0x80, 0x7f, 0x80, 0x80, .unsigned_zero = true},
    [RN_F4_E2M1] = {1, 1, 0x08, 0x07, 0x07, 0x08},
};

static double decode_magnitude(const float_format *format, unsigned code)
{
    if (code > format->largest)
        return format->has_infinity && code == format->overflow ? INFINITY : NAN;
    int exponent = (int)(code >> format->fraction_bits);
    unsigned one = 1u << format->fraction_bits, fraction = code & (one - 1);
    int scale = -format->bias - format->fraction_bits;
    return exponent == 0 ? ldexp(fraction, 1 + scale) : ldexp(one + fraction, exponent + scale);
}

double rn_minifloat_decode(rn_type type, uint8_t code)
{
    if (type == RN_F8_E8M0)
        return code == E8M0_NAN ? NAN : ldexp(1, code - E8M0_BIAS);
    const float_format *format = &formats[type];
    if (format->unsigned_zero && code == format->nan)
        return NAN;
    double magnitude = decode_magnitude(format, code & (format->sign - 1));
    return code & format->sign ? -magnitude : magnitude;
}

static uint8_t encode_e8m0(double magnitude)
{
    if (!isfinite(magnitude))
        return E8M0_NAN;
    if (magnitude == 0)
        return 0;
    int exponent = ilogb(magnitude);
    exponent += ldexp(magnitude, -exponent) >= 1.5;
    return (uint8_t)rn_clamp_i64(exponent + E8M0_BIAS, 0, E8M0_NAN);
}

static unsigned encode_magnitude(const float_format *format, double magnitude)
{
    if (isinf(magnitude))
        return format->overflow;
    int lowest = 1 - format->bias; /* the exponent of the subnormals */
    int exponent = magnitude < ldexp(1, lowest) ? lowest : ilogb(magnitude);
    unsigned steps = (unsigned)nearbyint(ldexp(magnitude, format->fraction_bits - exponent));
    unsigned code = ((unsigned)(exponent - lowest) << format->fraction_bits) + steps;
    return code > format->largest ? format->overflow : code;
}

uint8_t rn_minifloat_encode(rn_type type, double value)
{
    if (type == RN_F8_E8M0)
        return encode_e8m0(fabs(value));
    const float_format *format = &formats[type];
    unsigned code = isnan(value) ? format->nan : encode_magnitude(format, fabs(value));
    bool negative = signbit(value) && !(format->unsigned_zero && code == 0);
    return (uint8_t)(negative ? code | format->sign : code);
}
