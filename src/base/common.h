/* common.h: small helpers that every layer uses. */
#ifndef RN_BASE_COMMON_H
#define RN_BASE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RN_PRINTF(format_index, first_argument) \
    __attribute__((format(printf, format_index, first_argument)))
#define RN_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Borrowed bytes, of any alignment. */
typedef struct {
    const uint8_t *data;
    size_t size;
} rn_bytes;

static inline int64_t rn_min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}
static inline int64_t rn_max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}
static inline int64_t rn_clamp_i64(int64_t x, int64_t low, int64_t high)
{
    return rn_min_i64(rn_max_i64(x, low), high);
}

/* For x >= 0 and step > 0. */
static inline int64_t rn_ceil_div(int64_t x, int64_t step)
{
    return x / step + (x % step != 0);
}
static inline int64_t rn_round_up(int64_t x, int64_t step)
{
    return rn_ceil_div(x, step) * step;
}

/* For sizes that come from a file. Each returns false on overflow. */
static inline bool rn_checked_add(int64_t a, int64_t b, int64_t *sum)
{
    return !__builtin_add_overflow(a, b, sum);
}
static inline bool rn_checked_mul(int64_t a, int64_t b, int64_t *product)
{
    return !__builtin_mul_overflow(a, b, product);
}

#endif
