/* protobuf.c: the Protocol Buffers wire format. */
#include "import/protobuf.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#define DAMAGED "the file is truncated or damaged: "

typedef struct {
    uint64_t number;
    rn_wire wire;
    rn_bytes payload; /* of a number, its encoding */
} field;

static rn_bytes take_bytes(rn_builder *b, rn_bytes *rest, uint64_t size)
{
    rn_require(b, size <= rest->size, DAMAGED "a field of %" PRIu64 " bytes has only %zu left",
               size, rest->size);
    rn_bytes taken = {rest->data, (size_t)size};
    rest->data += size;
    rest->size -= (size_t)size;
    return taken;
}

static uint64_t take_varint(rn_builder *b, rn_bytes *rest)
{
    uint64_t bits = 0;
    for (int shift = 0; shift < 64 && rest->size > 0; shift += 7) {
        uint8_t byte = *take_bytes(b, rest, 1).data;
        bits |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return bits;
    }
    rn_raise(b, RN_ERR_MODEL, DAMAGED "a number does not end");
}

static size_t fixed_size(rn_wire wire)
{
    return wire == RN_WIRE_FIXED32 ? 4 : 8;
}

static uint64_t take_number(rn_builder *b, rn_bytes *rest, rn_wire wire)
{
    if (wire == RN_WIRE_VARINT)
        return take_varint(b, rest);
    uint64_t bits = 0;
    memcpy(&bits, take_bytes(b, rest, fixed_size(wire)).data, fixed_size(wire));
    return bits;
}

static field take_field(rn_builder *b, rn_bytes *rest)
{
    uint64_t tag = take_varint(b, rest);
    field f = {.number = tag >> 3, .wire = (rn_wire)(tag & 7), .payload = *rest};
    rn_require(b, f.number != 0, DAMAGED "a field has the number 0");
    switch (f.wire) {
    case RN_WIRE_BYTES:
        f.payload = take_bytes(b, rest, take_varint(b, rest));
        return f;
    case RN_WIRE_VARINT:
    case RN_WIRE_FIXED32:
    case RN_WIRE_FIXED64:
        take_number(b, rest, f.wire);
        f.payload.size -= rest->size;
        return f;
    }
    rn_raise(b, RN_ERR_MODEL, DAMAGED "field %" PRIu64 " has the unknown wire type %d", f.number,
             (int)f.wire);
}

/* Moves past the next field of that number, and gives its payload. Numbers may come packed, and
 * their payload is then several encodings in a row. */
static bool find(rn_builder *b, rn_bytes *rest, uint32_t number, rn_wire wire, rn_bytes *payload)
{
    while (rest->size > 0) {
        field f = take_field(b, rest);
        if (f.number != number)
            continue;
        rn_require(b, f.wire == wire || f.wire == RN_WIRE_BYTES,
                   DAMAGED "field %" PRIu32 " has the wrong wire type", number);
        *payload = f.payload;
        return true;
    }
    return false;
}

static rn_bytes find_last(rn_builder *b, rn_bytes message, uint32_t number, rn_wire wire)
{
    rn_bytes last = {0};
    while (find(b, &message, number, wire, &last))
        continue;
    return last;
}

rn_bytes rn_proto_bytes(rn_builder *b, rn_bytes message, uint32_t number)
{
    return find_last(b, message, number, RN_WIRE_BYTES);
}

int64_t rn_proto_int(rn_builder *b, rn_bytes message, uint32_t number, int64_t otherwise)
{
    rn_bytes payload = find_last(b, message, number, RN_WIRE_VARINT);
    return payload.data ? (int64_t)take_varint(b, &payload) : otherwise;
}

rn_proto_list rn_proto_items(rn_builder *b, rn_bytes message, uint32_t number)
{
    rn_proto_list list = {0};
    rn_bytes item;
    while (find(b, &message, number, RN_WIRE_BYTES, &item)) {
        rn_require(b, list.count < INT_MAX, DAMAGED "a list does not end");
        list.items = rn_grow(b, list.items, (size_t)list.count, sizeof item);
        list.items[list.count++] = item;
    }
    return list;
}

rn_proto_numbers rn_proto_open_numbers(rn_builder *b, rn_bytes message, uint32_t number,
                                       rn_wire wire)
{
    rn_proto_numbers numbers = {.rest = message, .number = number, .wire = wire};
    rn_bytes run;
    while (find(b, &message, number, wire, &run)) {
        if (wire == RN_WIRE_VARINT) {
            for (; run.size > 0; numbers.count++)
                take_varint(b, &run);
            continue;
        }
        rn_require(b, run.size % fixed_size(wire) == 0, DAMAGED "a list ends inside a number");
        numbers.dense = numbers.count == 0 ? run.data : NULL;
        numbers.count += (int64_t)(run.size / fixed_size(wire));
    }
    return numbers;
}

uint64_t rn_proto_next_number(rn_builder *b, rn_proto_numbers *numbers)
{
    while (numbers->run.size == 0)
        if (!find(b, &numbers->rest, numbers->number, numbers->wire, &numbers->run))
            return 0;
    return take_number(b, &numbers->run, numbers->wire);
}

bool rn_proto_is(rn_bytes string, const char *text)
{
    size_t length = strlen(text);
    return string.size == length && (length == 0 || !memcmp(string.data, text, length));
}
