/* flatbuffer.h: reads FlatBuffers in place, checking every access against the buffer's bounds.
 *
 * No read fails. One that would leave the buffer marks it as damaged and gives what an absent field
 * gives, so a parser reads on and checks the mark once. */
#ifndef RN_IMPORT_FLATBUFFER_H
#define RN_IMPORT_FLATBUFFER_H

#include "base/common.h"

typedef struct {
    rn_bytes bytes;
    bool damaged;
} rn_flat_buffer;

/* An absent table has no fields. */
typedef struct {
    rn_flat_buffer *buffer;
    size_t at;     /* 0 if absent */
    size_t fields; /* where the fields' offsets lie */
    size_t field_count;
} rn_flat_table;

/* All of its elements lie within the buffer. An absent vector is empty. */
typedef struct {
    rn_flat_buffer *buffer;
    size_t at, count, width;
} rn_flat_vector;

/* The `size` bytes at `at`, or none. */
rn_bytes rn_flat_span(rn_flat_buffer *buffer, uint64_t at, uint64_t size);

/* The little-endian number of 1 to 8 bytes at `at`. */
uint64_t rn_flat_load(rn_flat_buffer *buffer, uint64_t at, size_t width);
int64_t rn_flat_load_signed(rn_flat_buffer *buffer, uint64_t at, size_t width);
float rn_flat_load_float(rn_flat_buffer *buffer, uint64_t at);

/* Whether the bytes carry this file identifier of four characters. */
bool rn_flat_is(rn_bytes bytes, const char *identifier);

rn_flat_table rn_flat_root(rn_flat_buffer *buffer);

/* ---- Fields, numbered from 0 in the schema's order. An absent number is 0. ---- */

bool rn_flat_has(rn_flat_table table, int field);
int64_t rn_flat_int(rn_flat_table table, int field, size_t width);
uint64_t rn_flat_uint(rn_flat_table table, int field, size_t width);
float rn_flat_float(rn_flat_table table, int field);
rn_flat_table rn_flat_child(rn_flat_table table, int field);

/* Points into the buffer; "" if absent. */
const char *rn_flat_string(rn_flat_table table, int field);

/* A vector of numbers of `width` bytes each, or of tables. */
rn_flat_vector rn_flat_numbers(rn_flat_table table, int field, size_t width);
rn_flat_vector rn_flat_tables(rn_flat_table table, int field);

/* ---- Elements. An index past the end is damage too. ---- */

int64_t rn_flat_int_at(rn_flat_vector vector, uint64_t index);
uint64_t rn_flat_uint_at(rn_flat_vector vector, uint64_t index);
float rn_flat_float_at(rn_flat_vector vector, uint64_t index);
rn_flat_table rn_flat_table_at(rn_flat_vector vector, uint64_t index);
rn_bytes rn_flat_bytes(rn_flat_vector vector);

#endif
