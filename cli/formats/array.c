#include "formats/array.h"

#include <math.h>

#include "base/half.h"

rn_status array_new(rn_arena *arena, rn_type type, int rank, const int64_t *shape, rn_tensor *out)
{
    int64_t bytes = (int64_t)rn_type_size(type);
    for (int i = 0; i < rank; i++) {
        if (!rn_checked_mul(bytes, shape[i], &bytes) || bytes > PTRDIFF_MAX)
            return rn_fail(RN_ERR_MEMORY, "the array is too large to address");
    }
    *out = (rn_tensor){sizeof(rn_tensor), type, rank,
                       .shape = rn_arena_copy(arena, shape, (size_t)rank * sizeof *shape),
                       .handle = rn_arena_alloc(arena, (size_t)bytes, 1)};
    return out->shape && out->handle ? RN_OK : RN_ERR_MEMORY;
}

size_t array_count(const rn_tensor *array)
{
    size_t count = 1;
    for (int i = 0; i < array->rank; i++)
        count *= (size_t)array->shape[i];
    return count;
}

static void *elements(const rn_tensor *array)
{
    return array->handle ? (uint8_t *)array->handle + array->offset : NULL;
}

rn_bytes array_bytes(const rn_tensor *array)
{
    return (rn_bytes){elements(array), array_count(array) * rn_type_size(array->type)};
}

/* The 64-bit limits are the largest doubles that fit. */
#define INTEGER_TYPES(X)                       \
    X(RN_BOOL, uint8_t, 0, 1)                  \
    X(RN_I2, int8_t, -2, 1)                    \
    X(RN_U2, uint8_t, 0, 3)                    \
    X(RN_I4, int8_t, -8, 7)                    \
    X(RN_U4, uint8_t, 0, 15)                   \
    X(RN_I8, int8_t, INT8_MIN, INT8_MAX)       \
    X(RN_U8, uint8_t, 0, UINT8_MAX)            \
    X(RN_I16, int16_t, INT16_MIN, INT16_MAX)   \
    X(RN_U16, uint16_t, 0, UINT16_MAX)         \
    X(RN_I32, int32_t, INT32_MIN, INT32_MAX)   \
    X(RN_U32, uint32_t, 0, UINT32_MAX)         \
    X(RN_I64, int64_t, -0x1p63, 0x1p63 - 1024) \
    X(RN_U64, uint64_t, 0, 0x1p64 - 2048)

bool type_is_float(rn_type type)
{
    return type == RN_F32 || type == RN_F64 || type == RN_F16 || type == RN_BF16;
}

bool type_is_number(rn_type type)
{
#define IS(name, c_type, low, high) || type == (name)
    return type_is_float(type) INTEGER_TYPES(IS);
#undef IS
}

static double load(const rn_tensor *array, size_t index)
{
    const void *data = elements(array);
    switch (array->type) {
#define LOAD(name, c_type, low, high) \
    case name:                        \
        return (double)((const c_type *)data)[index];
        INTEGER_TYPES(LOAD) /* NOLINT(bugprone-branch-clone) */
#undef LOAD
    case RN_F16:
        return rn_f16_to_float(((const uint16_t *)data)[index]);
    case RN_BF16:
        return rn_bf16_to_float(((const uint16_t *)data)[index]);
    case RN_F32:
        return ((const float *)data)[index];
    case RN_F64:
        return ((const double *)data)[index];
    default:
        return NAN;
    }
}

static void store(const rn_tensor *array, size_t index, double value)
{
    void *data = elements(array);
    switch (array->type) {
#define STORE(name, c_type, low, high)                                         \
    case name:                                                                 \
        ((c_type *)data)[index] = (c_type)fmin(fmax(round(value), low), high); \
        break;
        INTEGER_TYPES(STORE)
#undef STORE
    case RN_F16:
        ((uint16_t *)data)[index] = rn_f16_from_float((float)value);
        break;
    case RN_BF16:
        ((uint16_t *)data)[index] = rn_bf16_from_float((float)value);
        break;
    case RN_F32:
        ((float *)data)[index] = (float)value;
        break;
    case RN_F64:
        ((double *)data)[index] = value;
        break;
    default:
        break;
    }
}

/* Which scale and zero point an element has. */
static size_t pair_of(const rn_tensor *array, size_t index, const rn_quantization *quantization)
{
    for (int i = array->rank - 1; i > quantization->axis && i >= 0; i--)
        index /= (size_t)array->shape[i];
    return index % quantization->count;
}

static bool is_quantised(const rn_tensor *array, const rn_quantization *quantization)
{
    return quantization && quantization->count > 0 && !type_is_float(array->type);
}

double array_get(const rn_tensor *array, size_t index, const rn_quantization *quantization)
{
    double value = load(array, index);
    if (!is_quantised(array, quantization))
        return value;
    size_t pair = pair_of(array, index, quantization);
    return quantization->scales[pair] * (value - (double)quantization->zero_points[pair]);
}

void array_set(const rn_tensor *array, size_t index, const rn_quantization *quantization,
               double value)
{
    if (is_quantised(array, quantization)) {
        size_t pair = pair_of(array, index, quantization);
        value = round(value / quantization->scales[pair]) + (double)quantization->zero_points[pair];
    }
    store(array, index, value);
}
