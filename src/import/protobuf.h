/* protobuf.h: reads Protocol Buffers messages in place, without a schema.
 *
 * A message is its bytes, and fields are asked for by number. Every length is checked against the
 * enclosing message. A reader that meets damage raises through `b`, so parsers run under rn_build,
 * and the builder's graph serves them as scratch memory. */
#ifndef RN_IMPORT_PROTOBUF_H
#define RN_IMPORT_PROTOBUF_H

#include "graph/builder.h"

typedef enum {
    RN_WIRE_VARINT = 0,
    RN_WIRE_FIXED64 = 1,
    RN_WIRE_BYTES = 2,
    RN_WIRE_FIXED32 = 5,
} rn_wire;

/* ---- Single fields. If one is repeated, the last wins. ---- */

/* A string or a nested message. Its `data` is NULL if it is absent. */
rn_bytes rn_proto_bytes(rn_builder *b, rn_bytes message, uint32_t number);

int64_t rn_proto_int(rn_builder *b, rn_bytes message, uint32_t number, int64_t otherwise);

/* ---- Repeated fields ---- */

typedef struct {
    rn_bytes *items; /* from rn_new */
    int count;
} rn_proto_list;

/* Strings or nested messages. */
rn_proto_list rn_proto_items(rn_builder *b, rn_bytes message, uint32_t number);

/* Walks numbers of one wire type, packed or not. */
typedef struct {
    int64_t count;
    const void *dense; /* the little-endian array, if they have a fixed width and lie in one run */

    rn_bytes rest, run; /* protobuf.c's own from here on */
    uint32_t number;
    rn_wire wire;
} rn_proto_numbers;

rn_proto_numbers rn_proto_open_numbers(rn_builder *b, rn_bytes message, uint32_t number,
                                       rn_wire wire);

/* The bits of the next number; 0 after `count` of them. */
uint64_t rn_proto_next_number(rn_builder *b, rn_proto_numbers *numbers);

/* Whether a string field holds exactly `text`. */
bool rn_proto_is(rn_bytes string, const char *text);

#endif
