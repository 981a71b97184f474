/* flexbuffer.c: the FlexBuffers wire format. Offsets point backward; one that points before the
 * start wraps around, and so fails the bounds check of the next read. */
#include "import/flexbuffer.h"

#include <string.h>

enum {
    TYPE_INT = 1,
    TYPE_UINT = 2,
    TYPE_FLOAT = 3,
    TYPE_INDIRECT_INT = 6, /* then unsigned and float */
    TYPE_INDIRECT_FLOAT = 8,
    TYPE_MAP = 9,
    TYPE_VECTOR = 10,     /* a byte for each element's type follows the elements */
    TYPE_VECTOR_INT = 11, /* then unsigned and float */
    TYPE_VECTOR_FLOAT = 13,
    TYPE_VECTOR_INT2 = 16, /* then unsigned and float, and the same for lengths 3 and 4 */
    TYPE_VECTOR_FLOAT4 = 24,
    TYPE_BOOL = 26,
    NUMBER_TYPES = 3,
};

static rn_flex_value damaged(rn_flat_buffer *buffer)
{
    buffer->damaged = true;
    return (rn_flex_value){buffer};
}

static bool is_width(uint64_t width)
{
    return width == 1 || width == 2 || width == 4 || width == 8;
}

/* A type byte holds the type, and in its low bits the logarithm of the children's width. */
static rn_flex_value typed(rn_flat_buffer *buffer, uint64_t at, size_t width, uint64_t type_at)
{
    uint64_t packed = rn_flat_load(buffer, type_at, 1);
    return (rn_flex_value){buffer, at, width, (size_t)1 << (packed & 3), (int)(packed >> 2)};
}

static uint64_t follow(rn_flat_buffer *buffer, uint64_t at, size_t width)
{
    return at - rn_flat_load(buffer, at, width);
}

rn_flex_value rn_flex_root(rn_flat_buffer *buffer)
{
    uint64_t end = buffer->bytes.size;
    if (end == 0)
        return (rn_flex_value){buffer};
    uint64_t width = rn_flat_load(buffer, end - 1, 1);
    if (!is_width(width))
        return damaged(buffer);
    return typed(buffer, end - 2 - width, (size_t)width, end - 2);
}

static bool has_fixed_length(int type)
{
    return type >= TYPE_VECTOR_INT2 && type <= TYPE_VECTOR_FLOAT4;
}

size_t rn_flex_count(rn_flex_value vector)
{
    if (has_fixed_length(vector.type))
        return 2 + (size_t)(vector.type - TYPE_VECTOR_INT2) / NUMBER_TYPES;
    if (vector.type < TYPE_MAP || vector.type > TYPE_VECTOR_FLOAT)
        return 0;
    uint64_t start = follow(vector.buffer, vector.at, vector.width);
    uint64_t count = rn_flat_load(vector.buffer, start - vector.child_width, vector.child_width);
    if (count <= vector.buffer->bytes.size / vector.child_width)
        return (size_t)count;
    vector.buffer->damaged = true;
    return 0;
}

rn_flex_value rn_flex_at(rn_flex_value vector, size_t index)
{
    uint64_t count = rn_flex_count(vector);
    if (index >= count)
        return damaged(vector.buffer);
    size_t width = vector.child_width;
    uint64_t start = follow(vector.buffer, vector.at, vector.width);
    uint64_t at = start + (uint64_t)index * width;
    if (vector.type == TYPE_MAP || vector.type == TYPE_VECTOR)
        return typed(vector.buffer, at, width, start + count * width + index);
    int first = has_fixed_length(vector.type) ? TYPE_VECTOR_INT2 : TYPE_VECTOR_INT;
    int type = TYPE_INT + (vector.type - first) % NUMBER_TYPES;
    return (rn_flex_value){vector.buffer, at, width, width, type};
}

static bool key_equals(rn_flat_buffer *buffer, uint64_t at, const char *key)
{
    size_t i = 0;
    while (key[i] && rn_flat_load(buffer, at + i, 1) == (uint8_t)key[i])
        i++;
    return !key[i] && rn_flat_load(buffer, at + i, 1) == 0;
}

rn_flex_value rn_flex_find(rn_flex_value map, const char *key)
{
    rn_flat_buffer *buffer = map.buffer;
    if (map.type != TYPE_MAP)
        return (rn_flex_value){buffer};

    /* Before the values lie the offset of the keys, their width, and the count. */
    uint64_t start = follow(buffer, map.at, map.width);
    uint64_t keys = follow(buffer, start - 3 * map.child_width, map.child_width);
    uint64_t width = rn_flat_load(buffer, start - 2 * map.child_width, map.child_width);
    if (!is_width(width))
        return damaged(buffer);
    size_t count = rn_flex_count(map);
    for (size_t i = 0; i < count; i++)
        if (key_equals(buffer, follow(buffer, keys + i * width, (size_t)width), key))
            return rn_flex_at(map, i);
    return (rn_flex_value){buffer};
}

double rn_flex_number(rn_flex_value value)
{
    if (value.type >= TYPE_INDIRECT_INT && value.type <= TYPE_INDIRECT_FLOAT) {
        value.at = follow(value.buffer, value.at, value.width);
        value.width = value.child_width;
        value.type += TYPE_INT - TYPE_INDIRECT_INT;
    }
    if (value.type == TYPE_INT)
        return (double)rn_flat_load_signed(value.buffer, value.at, value.width);
    if (value.type == TYPE_UINT || value.type == TYPE_BOOL)
        return (double)rn_flat_load(value.buffer, value.at, value.width);
    if (value.type == TYPE_FLOAT && value.width == sizeof(float))
        return rn_flat_load_float(value.buffer, value.at);
    if (value.type == TYPE_FLOAT && value.width == sizeof(double)) {
        uint64_t bits = rn_flat_load(value.buffer, value.at, sizeof bits);
        double number;
        memcpy(&number, &bits, sizeof number);
        return number;
    }
    value.buffer->damaged = true;
    return 0;
}
