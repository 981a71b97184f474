/* gate_tables.c: exp, sigmoid and tanh in 16-bit fixed point. Numbers have 15 fractional bits
 * unless a comment says otherwise. */
#include "import/tflite/gate_tables.h"

#include <math.h>

enum {
    FRACTION_BITS = 15,
    ALMOST_ONE = INT16_MAX,
    QUARTER_BITS = FRACTION_BITS - 2,
    TABLE_SIZE = 1 << 16,
    POWER_COUNT = 7,
    VANISHING_ARGUMENT = 32, /* exp of minus this is taken as 0 */
};

static int32_t fixed(double real, int integer_bits)
{
    return (int32_t)lround(ldexp(real, FRACTION_BITS - integer_bits));
}

/* The integer bits of the factors add up. Ties go upward. */
static int32_t times(int32_t x, int32_t y)
{
    return (x * y + (1 << (FRACTION_BITS - 1))) >> FRACTION_BITS;
}

/* x * 2^bits, saturated; ties go away from zero. */
static int32_t scale(int32_t x, int bits)
{
    if (bits >= 0)
        return (int32_t)rn_clamp_i64((int64_t)x * (1 << bits), INT16_MIN, INT16_MAX);
    return (x + (1 << (-bits - 1)) - (x < 0)) >> -bits;
}

typedef struct {
    int32_t third, exp_of_centre;
    int32_t powers[POWER_COUNT]; /* exp(-1/4), exp(-1/2), ... exp(-16) */
    int32_t guess_offset, guess_slope;
} constants;

static constants make_constants(void)
{
    constants c = {fixed(1.0 / 3, 0), fixed(exp(-0.125), 0), .guess_offset = fixed(48.0 / 17, 2),
                   .guess_slope = fixed(-32.0 / 17, 2)};
    for (int i = 0; i < POWER_COUNT; i++)
        c.powers[i] = fixed(exp(-ldexp(0.25, i)), 0);
    return c;
}

/* For x in [-1/4, 0): four terms of the series around -1/8. */
static int32_t exp_near_zero(const constants *c, int32_t x)
{
    int32_t d = x + (1 << (QUARTER_BITS - 1)), square = times(d, d);
    int32_t higher = times(scale(times(square, square), -2) + times(square, d), c->third);
    int32_t growth = d + scale(higher + square, -1);
    return scale(c->exp_of_centre + times(c->exp_of_centre, growth), 0);
}

/* For x < 0: each bit of the whole quarters in x contributes a factor. */
static int32_t exp_of_negative(const constants *c, int32_t x, int integer_bits)
{
    int quarter_bits = QUARTER_BITS - integer_bits;
    if (x < -VANISHING_ARGUMENT * (4 << quarter_bits))
        return 0;
    int32_t quarter = 1 << quarter_bits, rest = (x & (quarter - 1)) - quarter;
    int32_t result = exp_near_zero(c, scale(rest, integer_bits));
    int32_t quarters = (rest - x) >> quarter_bits;
    for (int i = 0; i < POWER_COUNT; i++)
        if ((quarters >> i) & 1)
            result = times(result, c->powers[i]);
    return result;
}

/* 2 / (1 + x) with 2 integer bits, for x in [0, 1), by three steps of Newton's iteration. */
static int32_t twice_reciprocal(const constants *c, int32_t x)
{
    int32_t half_divisor = (x + ALMOST_ONE + 1) / 2;
    int32_t y = c->guess_offset + times(half_divisor, c->guess_slope);
    for (int i = 0; i < 3; i++)
        y += scale(times(y, (1 << QUARTER_BITS) - times(half_divisor, y)), 2);
    return y;
}

rn_value *rn_tfl_sigmoid_table(rn_builder *b, int integer_bits)
{
    constants c = make_constants();
    int16_t *table = RN_NEW(b, int16_t, TABLE_SIZE);
    table[0] = 1 << (FRACTION_BITS - 1);
    for (int32_t x = 1; x <= TABLE_SIZE / 2; x++) {
        int32_t y = scale(twice_reciprocal(&c, exp_of_negative(&c, -x, integer_bits)), 1);
        table[x] = (int16_t)y;
        table[TABLE_SIZE - x] = (int16_t)(ALMOST_ONE - y);
    }
    return rn_constant(b, RN_I16, RN_SHAPE(TABLE_SIZE), table);
}

/* tanh(x) = 2 / (1 + exp(-2 x)) - 1 */
rn_value *rn_tfl_tanh_table(rn_builder *b, int integer_bits)
{
    constants c = make_constants();
    int16_t *table = RN_NEW(b, int16_t, TABLE_SIZE);
    for (int32_t x = 1; x <= TABLE_SIZE / 2; x++) {
        int32_t twice = twice_reciprocal(&c, exp_of_negative(&c, -x, integer_bits + 1));
        int32_t y = scale(twice - (1 << QUARTER_BITS), 2);
        table[x] = (int16_t)y;
        table[TABLE_SIZE - x] = (int16_t)-y;
    }
    return rn_constant(b, RN_I16, RN_SHAPE(TABLE_SIZE), table);
}
