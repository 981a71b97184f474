/* flatbuffer.c: the FlatBuffers wire format. Positions are computed in 64 bits, where sums of a
 * position and a 32-bit offset cannot overflow. */
#include "import/flatbuffer.h"

#include <string.h>

enum {
    OFFSET_SIZE = 4, /* also that of a vector's length and of the file identifier */
    VTABLE_ENTRY_SIZE = 2,
    VTABLE_HEADER_SIZE = 4,
};

static bool fits(rn_flat_buffer *buffer, uint64_t at, uint64_t size)
{
    if (at <= buffer->bytes.size && size <= buffer->bytes.size - at)
        return true;
    buffer->damaged = true;
    return false;
}

rn_bytes rn_flat_span(rn_flat_buffer *buffer, uint64_t at, uint64_t size)
{
    if (!fits(buffer, at, size) || size == 0)
        return (rn_bytes){0};
    return (rn_bytes){buffer->bytes.data + at, (size_t)size};
}

uint64_t rn_flat_load(rn_flat_buffer *buffer, uint64_t at, size_t width)
{
    rn_bytes bytes = rn_flat_span(buffer, at, width);
    uint64_t number = 0;
    for (size_t i = bytes.size; i > 0; i--)
        number = number << 8 | bytes.data[i - 1];
    return number;
}

int64_t rn_flat_load_signed(rn_flat_buffer *buffer, uint64_t at, size_t width)
{
    uint64_t sign = (uint64_t)1 << (8 * width - 1);
    return (int64_t)((rn_flat_load(buffer, at, width) ^ sign) - sign);
}

float rn_flat_load_float(rn_flat_buffer *buffer, uint64_t at)
{
    uint32_t bits = (uint32_t)rn_flat_load(buffer, at, sizeof bits);
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

bool rn_flat_is(rn_bytes bytes, const char *identifier)
{
    return bytes.size >= 2 * (size_t)OFFSET_SIZE &&
           memcmp(bytes.data + OFFSET_SIZE, identifier, OFFSET_SIZE) == 0;
}

static uint64_t follow(rn_flat_buffer *buffer, uint64_t offset_at)
{
    return offset_at + rn_flat_load(buffer, offset_at, OFFSET_SIZE);
}

static rn_flat_table table_at(rn_flat_buffer *buffer, uint64_t at)
{
    uint64_t vtable = at - (uint64_t)rn_flat_load_signed(buffer, at, OFFSET_SIZE);
    uint64_t vtable_size = rn_flat_load(buffer, vtable, VTABLE_ENTRY_SIZE);
    if (vtable_size < VTABLE_HEADER_SIZE || !fits(buffer, vtable, vtable_size)) {
        buffer->damaged = true;
        return (rn_flat_table){buffer};
    }
    return (rn_flat_table){buffer, (size_t)at, (size_t)vtable + VTABLE_HEADER_SIZE,
                           ((size_t)vtable_size - VTABLE_HEADER_SIZE) / VTABLE_ENTRY_SIZE};
}

rn_flat_table rn_flat_root(rn_flat_buffer *buffer)
{
    return table_at(buffer, follow(buffer, 0));
}

/* Where a field lies; 0 if it is absent. */
static uint64_t locate(rn_flat_table table, int field)
{
    if ((size_t)field >= table.field_count)
        return 0;
    uint64_t entry = table.fields + (uint64_t)field * VTABLE_ENTRY_SIZE;
    uint64_t offset = rn_flat_load(table.buffer, entry, VTABLE_ENTRY_SIZE);
    return offset ? table.at + offset : 0;
}

bool rn_flat_has(rn_flat_table table, int field)
{
    return locate(table, field) != 0;
}

int64_t rn_flat_int(rn_flat_table table, int field, size_t width)
{
    uint64_t at = locate(table, field);
    return at ? rn_flat_load_signed(table.buffer, at, width) : 0;
}

uint64_t rn_flat_uint(rn_flat_table table, int field, size_t width)
{
    uint64_t at = locate(table, field);
    return at ? rn_flat_load(table.buffer, at, width) : 0;
}

float rn_flat_float(rn_flat_table table, int field)
{
    uint64_t at = locate(table, field);
    return at ? rn_flat_load_float(table.buffer, at) : 0;
}

rn_flat_table rn_flat_child(rn_flat_table table, int field)
{
    uint64_t at = locate(table, field);
    return at ? table_at(table.buffer, follow(table.buffer, at)) : (rn_flat_table){table.buffer};
}

rn_flat_vector rn_flat_numbers(rn_flat_table table, int field, size_t width)
{
    rn_flat_vector empty = {table.buffer, 0, 0, width};
    uint64_t at = locate(table, field);
    if (!at)
        return empty;
    uint64_t start = follow(table.buffer, at);
    uint64_t count = rn_flat_load(table.buffer, start, OFFSET_SIZE);
    if (!fits(table.buffer, start + OFFSET_SIZE, count * width))
        return empty;
    return (rn_flat_vector){table.buffer, (size_t)start + OFFSET_SIZE, (size_t)count, width};
}

rn_flat_vector rn_flat_tables(rn_flat_table table, int field)
{
    return rn_flat_numbers(table, field, OFFSET_SIZE);
}

const char *rn_flat_string(rn_flat_table table, int field)
{
    rn_flat_vector characters = rn_flat_numbers(table, field, 1);
    if (characters.count == 0)
        return "";
    rn_bytes text = rn_flat_span(table.buffer, characters.at, (uint64_t)characters.count + 1);
    if (!text.data || text.data[characters.count] != '\0') {
        table.buffer->damaged = true;
        return "";
    }
    return (const char *)text.data;
}

/* Where an element lies; past the buffer if there is none. */
static uint64_t element(rn_flat_vector vector, uint64_t index)
{
    return index < vector.count ? vector.at + index * vector.width : vector.buffer->bytes.size;
}

int64_t rn_flat_int_at(rn_flat_vector vector, uint64_t index)
{
    return rn_flat_load_signed(vector.buffer, element(vector, index), vector.width);
}

uint64_t rn_flat_uint_at(rn_flat_vector vector, uint64_t index)
{
    return rn_flat_load(vector.buffer, element(vector, index), vector.width);
}

float rn_flat_float_at(rn_flat_vector vector, uint64_t index)
{
    return rn_flat_load_float(vector.buffer, element(vector, index));
}

rn_flat_table rn_flat_table_at(rn_flat_vector vector, uint64_t index)
{
    return table_at(vector.buffer, follow(vector.buffer, element(vector, index)));
}

rn_bytes rn_flat_bytes(rn_flat_vector vector)
{
    return rn_flat_span(vector.buffer, vector.at, vector.count * vector.width);
}
