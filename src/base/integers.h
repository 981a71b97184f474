/* integers.h: arithmetic on numbers that may be negative. Divisors are positive. */
#ifndef RN_BASE_INTEGERS_H
#define RN_BASE_INTEGERS_H

#include <stdint.h>

static inline int64_t rn_floor_div(int64_t x, int64_t divisor)
{
    return x / divisor - (x % divisor < 0);
}

static inline int64_t rn_floor_mod(int64_t x, int64_t divisor)
{
    return x - rn_floor_div(x, divisor) * divisor;
}

/* For a, b >= 0. */
static inline int64_t rn_gcd(int64_t a, int64_t b)
{
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

#endif
