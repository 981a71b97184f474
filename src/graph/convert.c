/* convert.c: conversions between element types. All but the commonest go by way of a wide type. */
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "graph/minifloat.h"
#include "graph/type.h"

#define CHUNK 128

/* Sets every element of the array `to`, taken as a `type`, to an expression in `i`. */
#define EACH(type, value)               \
    for (int64_t i = 0; i < count; i++) \
    ((type *)to)[i] = (type)(value)

static void widen_floats(double *to, rn_type type, const void *from, int64_t count)
{
    switch (type) {
    case RN_F64:
        EACH(double, ((const double *)from)[i]);
        break;
    case RN_F32:
        EACH(double, ((const float *)from)[i]);
        break;
    case RN_F16:
        EACH(double, rn_f16_to_float(((const uint16_t *)from)[i]));
        break;
    case RN_BF16:
        EACH(double, rn_bf16_to_float(((const uint16_t *)from)[i]));
        break;
    default:
        EACH(double, rn_minifloat_decode(type, ((const uint8_t *)from)[i]));
    }
}

static void widen_ints(int64_t *to, rn_type type, const void *from, int64_t count)
{
    switch (type) {
    case RN_BOOL:
        EACH(int64_t, ((const uint8_t *)from)[i] != 0);
        break;
    case RN_I2:
    case RN_I4:
    case RN_I8:
        EACH(int64_t, ((const int8_t *)from)[i]);
        break;
    case RN_U2:
    case RN_U4:
    case RN_U8:
        EACH(int64_t, ((const uint8_t *)from)[i]);
        break;
    case RN_I16:
        EACH(int64_t, ((const int16_t *)from)[i]);
        break;
    case RN_U16:
        EACH(int64_t, ((const uint16_t *)from)[i]);
        break;
    case RN_I32:
        EACH(int64_t, ((const int32_t *)from)[i]);
        break;
    case RN_U32:
        EACH(int64_t, ((const uint32_t *)from)[i]);
        break;
    default:
        EACH(int64_t, ((const int64_t *)from)[i]);
    }
}

/* Rounds an inexact value to the neighbour whose last bit is set. A second rounding, to a narrower
 * float, then gives what a single one would have. */
static float round_to_odd(double value)
{
    float nearest = (float)value;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    if (nearest == value || (bits & 1))
        return nearest;
    return nextafterf(nearest, value > nearest ? INFINITY : -INFINITY);
}

static int64_t saturate(double value, int64_t low, int64_t high)
{
    if (isnan(value))
        return 0;
    if (value <= (double)low)
        return low;
    return value >= (double)high ? high : (int64_t)value;
}

static uint64_t saturate_u64(double value)
{
    if (!(value > 0))
        return 0;
    return value >= 0x1p64 ? UINT64_MAX : (uint64_t)value;
}

static void wrap_ints(rn_type type, void *to, const int64_t *from, int64_t count)
{
    switch (rn_type_bits(type)) {
    case 1:
        EACH(uint8_t, from[i] != 0);
        break;
    case 16:
        EACH(uint16_t, from[i]);
        break;
    case 32:
        EACH(uint32_t, from[i]);
        break;
    case 64:
        EACH(int64_t, from[i]);
        break;
    default: {
        int64_t mask = (1 << rn_type_bits(type)) - 1, sign = -rn_type_min(type);
        EACH(uint8_t, ((from[i] & mask) ^ sign) - sign);
    }
    }
}

/* For at most CHUNK elements, like the next two. */
static void saturate_floats(rn_type type, void *out, const double *from, int64_t count)
{
    int64_t to[CHUNK], low = rn_type_min(type), high = rn_type_max(type);
    EACH(int64_t, saturate(from[i], low, high));
    wrap_ints(type, out, to, count);
}

static void narrow_floats(rn_type type, void *to, const double *from, int64_t count)
{
    switch (type) {
    case RN_F64:
        EACH(double, from[i]);
        break;
    case RN_F32:
        EACH(float, from[i]);
        break;
    case RN_F16:
        EACH(uint16_t, rn_f16_from_float(round_to_odd(from[i])));
        break;
    case RN_BF16:
        EACH(uint16_t, rn_bf16_from_float(round_to_odd(from[i])));
        break;
    case RN_BOOL:
        EACH(uint8_t, from[i] != 0);
        break;
    case RN_U64:
        EACH(uint64_t, saturate_u64(from[i]));
        break;
    default:
        if (rn_type_is_integer(type))
            saturate_floats(type, to, from, count);
        else
            EACH(uint8_t, rn_minifloat_encode(type, from[i]));
    }
}

static void narrow_ints(rn_type type, void *to, const int64_t *from, bool is_u64, int64_t count)
{
    if (!rn_type_is_float(type)) {
        wrap_ints(type, to, from, count);
    } else if (type == RN_F32) { /* by way of a double it would be rounded twice */
        EACH(float, is_u64 ? (float)(uint64_t)from[i] : (float)from[i]);
    } else {
        double reals[CHUNK];
        for (int64_t i = 0; i < count; i++)
            reals[i] = is_u64 ? (double)(uint64_t)from[i] : (double)from[i];
        narrow_floats(type, to, reals, count);
    }
}

/* The pairs of types that whole weight tensors pass through. Returns false for any other. */
static bool convert_directly(rn_type to_type, void *to, rn_type from_type, const void *from,
                             int64_t count)
{
    if (to_type == from_type)
        memmove(to, from, (size_t)count * rn_type_size(to_type));
    else if (to_type == RN_F32 && from_type == RN_F16)
        rn_f16_to_floats(to, from, count);
    else if (to_type == RN_F16 && from_type == RN_F32)
        rn_f16_from_floats(to, from, count);
    else if (to_type == RN_F32 && from_type == RN_I8)
        EACH(float, ((const int8_t *)from)[i]);
    else if (to_type == RN_F32 && from_type == RN_U8)
        EACH(float, ((const uint8_t *)from)[i]);
    else if (to_type == RN_F64 && rn_type_is_float(from_type))
        widen_floats(to, from_type, from, count);
    else if (to_type == RN_I64 && !rn_type_is_float(from_type))
        widen_ints(to, from_type, from, count);
    else
        return false;
    return true;
}

void rn_convert(rn_type to_type, void *to, rn_type from_type, const void *from, int64_t count)
{
    if (count == 0 || convert_directly(to_type, to, from_type, from, count))
        return;
    for (int64_t first = 0; first < count; first += CHUNK) {
        int64_t length = rn_min_i64(CHUNK, count - first);
        const void *source = rn_element(from_type, from, first);
        void *target = rn_element(to_type, to, first);
        if (rn_type_is_float(from_type)) {
            double reals[CHUNK];
            widen_floats(reals, from_type, source, length);
            narrow_floats(to_type, target, reals, length);
        } else {
            int64_t integers[CHUNK];
            widen_ints(integers, from_type, source, length);
            narrow_ints(to_type, target, integers, from_type == RN_U64, length);
        }
    }
}

double rn_load_float(rn_type type, const void *data, int64_t index)
{
    if (type == RN_F32)
        return ((const float *)data)[index];
    double value;
    rn_convert(RN_F64, &value, type, rn_element(type, data, index), 1);
    return value;
}

int64_t rn_load_int(rn_type type, const void *data, int64_t index)
{
    if (type == RN_I32)
        return ((const int32_t *)data)[index];
    int64_t value;
    rn_convert(RN_I64, &value, type, rn_element(type, data, index), 1);
    return value;
}

void rn_store_float(rn_type type, void *data, int64_t index, double value)
{
    narrow_floats(type, rn_element(type, data, index), &value, 1);
}

void rn_store_int(rn_type type, void *data, int64_t index, int64_t value)
{
    narrow_ints(type, rn_element(type, data, index), &value, false, 1);
}
