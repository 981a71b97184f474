/* math.h: transcendental functions on vectors.
 *
 * Each is within 4 units in the last place (a relative error of 4.8e-7) over all floats, except
 * that a result below 1e-37 in magnitude is only within that much. NaN and infinities behave as in
 * libm. The polynomials are minimax fits for relative error. */
#ifndef RN_CPU_KERNELS_MATH_H
#define RN_CPU_KERNELS_MATH_H

#include <float.h>

#include "cpu/kernels/vector.h"

enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };

/* ln 2 in two parts, of which the first has so few bits that its multiples are exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW (-2.12194440e-4f)

/* Below this, e^x is not a normal float. */
#define EXP_UNDERFLOW (-87.3f)

/* Coefficients run from the highest power down. */
INLINE vf polynomial(vf x, const float *coefficients, int count)
{
    vf sum = vf_splat(coefficients[0]);
    UNROLLED
    for (int i = 1; i < count; i++)
        sum = vf_fma(sum, x, vf_splat(coefficients[i]));
    return sum;
}

INLINE vf power_of_two(vi n)
{
    return (vf)(((vu)n + EXPONENT_BIAS) << FRACTION_BITS);
}

/* Splits e^x into 2^n * (1 + result). */
INLINE vf split_exp(vf x, vi *n)
{
    static const float series[] = {0.00138825097f, 0.00836658012f, 0.0416672006f, 0.166665435f,
                                   0.49999997f};
    const vf rounder = vf_splat(0x1.8p23f); /* adding it leaves a whole number in the low bits */
    vf shifted = vf_fma(x, vf_splat(1.44269504f), rounder), whole = shifted - rounder;
    *n = (vi)((vu)shifted - (vu)rounder);
    vf rest = vf_fma(whole, vf_splat(-LN2_LOW), vf_fma(whole, vf_splat(-LN2_HIGH), x));
    return vf_fma(rest * rest, polynomial(rest, series, RN_COUNT_OF(series)), rest);
}

INLINE vf vf_exp(vf x)
{
    vi n;
    vf fraction = split_exp(vf_clamp(x, vf_splat(-105), vf_splat(89)), &n);
    /* In two steps, the scaling underflows and overflows where it should. */
    vf first = power_of_two(n >> 1);
    return vf_fma(fraction, first, first) * power_of_two((vi)((vu)n - (vu)(n >> 1)));
}

/* For x <= 0. Flushes to zero, which spares processors their slow path for subnormals. */
INLINE vf vf_exp_falling(vf x)
{
    vi n;
    vf fraction = split_exp(vf_at_least(x, vf_splat(EXP_UNDERFLOW)), &n);
    vf scale = (vf)((vi)power_of_two(n) & ~(x < EXP_UNDERFLOW));
    return vf_fma(fraction, scale, scale);
}

/* e^x - 1, for x in [EXP_UNDERFLOW, 20]. */
INLINE vf vf_expm1_bounded(vf x)
{
    vi n;
    vf fraction = split_exp(x, &n), scale = power_of_two(n);
    return vf_fma(fraction, scale, scale - 1);
}

INLINE vf vf_expm1(vf x)
{
    const float one_is_lost = 20; /* in e^x from here on, long before 2^n overflows */
    vf near = vf_expm1_bounded(vf_clamp(x, vf_splat(EXP_UNDERFLOW), vf_splat(one_is_lost)));
    return vf_select(x > one_is_lost, vf_exp(x), near);
}

/* factor * sigmoid(x). The exponential becomes infinite about where the sigmoid underflows. */
INLINE vf vf_gate(vf factor, vf x)
{
    vi n;
    vf fraction = split_exp(vf_clamp(-x, vf_splat(EXP_UNDERFLOW), vf_splat(89)), &n);
    return factor / vf_fma(fraction + 1, power_of_two(n), vf_splat(1));
}

INLINE vf vf_sigmoid(vf x)
{
    return vf_gate(vf_splat(1), x);
}

INLINE vf vf_tanh(vf x)
{
    vf e = vf_expm1_bounded(vf_at_least(vf_abs(x) * -2, vf_splat(EXP_UNDERFLOW)));
    return vf_copy_sign(e / (e + 2), x);
}

/* erf(x) = 1 - e^(x * p(x)), which rounds to 1 from 4 on. */
INLINE vf vf_erf(vf x)
{
    static const float p[] = {-4.07079096e-05f, 0.000381000544f, -0.00125174632f, -0.000205716467f,
                              0.0193217155f,    -0.102814414f,   -0.636616468f,   -1.12837923f};
    vf size = vf_at_most(vf_abs(x), vf_splat(4));
    return vf_copy_sign(vf_expm1_bounded(size * polynomial(size, p, RN_COUNT_OF(p))), x);
}

/* x = 2^n * m with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)). */
INLINE vf vf_log(vf x)
{
    static const float series[] = {2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3};
    vi subnormal = x < FLT_MIN;
    vu bits = (vu)vf_select(subnormal, x * 0x1p23f, x);
    vi n = (vi)(bits - (vu)vf_splat(0.70710678f)) >> FRACTION_BITS;
    vf m = (vf)(bits - ((vu)n << FRACTION_BITS));
    vf whole = vi_to_float(n - (subnormal & FRACTION_BITS));

    vf s = (m - 1) / (m + 1), square = s * s;
    vf small = vf_fma(s * square, polynomial(square, series, RN_COUNT_OF(series)), whole * LN2_LOW);
    vf result = vf_fma(whole, vf_splat(LN2_HIGH), s + s + small);
    vf special = vf_select(x == 0, vf_splat(-INFINITY), vf_select(x < 0, vf_splat(NAN), x));
    return vf_select((x > 0) & (x < INFINITY), result, special);
}

/* The second term makes up for what rounding 1 + x lost. */
INLINE vf vf_log1p(vf x)
{
    vf sum = x + 1, lost = (x - (sum - 1)) / sum;
    return vf_log(sum) + vf_select((sum > 0) & (sum < INFINITY), lost, vf_splat(0));
}

/* Beyond 1, atan(x) = pi / 2 - atan(1 / x). */
INLINE vf vf_atan(vf x)
{
    static const float p[] = {0.0029206879f, -0.0163679123f, 0.0432118364f, -0.0755221248f,
                              0.106660038f,  -0.142110556f,  0.199937731f,  -0.333331525f};
    vi beyond = vf_abs(x) > 1;
    vf near = vf_select(beyond, 1 / vf_abs(x), vf_abs(x)), square = near * near;
    vf angle = vf_fma(near * square, polynomial(square, p, RN_COUNT_OF(p)), near);
    return vf_copy_sign(vf_select(beyond, 1.57079637f - angle, angle), x);
}

/* sin(x + shift * pi), for a shift of 0 or 1/2. The nearest multiple of pi is taken off in double,
 * which keeps results near zero accurate. That serves up to `reach`, and libm does the rest. */
INLINE vf shifted_sine(vf x, double shift, float (*exact)(float))
{
    typedef double vd __attribute__((vector_size(LANES * sizeof(double))));
    static const float series[] = {-2.38975737e-08f, 2.7525939e-06f, -0.000198408801f,
                                   0.00833333097f, -0.166666672f};
    /* Multiples of the first part are exact. */
    const double pi_high = 0x1.921fb544p1, pi_low = 0x1.0b4611a626331p-33, rounder = 0x1.8p52;
    const float reach = 0x1p20f;
    vi far = ~(vf_abs(x) <= reach);
    vd wide = __builtin_convertvector(vf_select(far, vf_splat(0), x), vd);
    vd turns = wide * (1 / (pi_high + pi_low)) + shift + rounder - rounder;
    vf rest =
        __builtin_convertvector(wide - (turns - shift) * pi_high - (turns - shift) * pi_low, vf);

    vf square = rest * rest;
    vf y = vf_fma(rest * square, polynomial(square, series, RN_COUNT_OF(series)), rest);
    y = (vf)((vu)y ^ (vu) __builtin_convertvector(turns, vi) << 31);
    int32_t any_far = 0;
    for (int i = 0; i < LANES; i++)
        any_far |= far[i];
    for (int i = 0; any_far && i < LANES; i++)
        y[i] = far[i] ? exact(x[i]) : y[i];
    return y;
}

#endif
