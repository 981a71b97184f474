/* flexbuffer.h: reads FlexBuffers, the schema-less kin of FlatBuffers, in place. Damage is marked
 * as in flatbuffer.h. */
#ifndef RN_IMPORT_FLEXBUFFER_H
#define RN_IMPORT_FLEXBUFFER_H

#include "import/flatbuffer.h"

typedef struct {
    rn_flat_buffer *buffer;
    uint64_t at;        /* of the value itself, or of the offset that leads to it */
    size_t width;       /* of what lies at `at` */
    size_t child_width; /* of the elements that the offset leads to */
    int type;           /* 0 for null */
} rn_flex_value;

/* An empty buffer holds null. */
rn_flex_value rn_flex_root(rn_flat_buffer *buffer);

static inline bool rn_flex_is_null(rn_flex_value value)
{
    return value.type == 0;
}

/* Null if `map` is no map or lacks the key. */
rn_flex_value rn_flex_find(rn_flex_value map, const char *key);

/* The elements of a vector of any kind; other values have none. */
size_t rn_flex_count(rn_flex_value vector);
rn_flex_value rn_flex_at(rn_flex_value vector, size_t index);

/* An integer, float or bool; anything else is damage. */
double rn_flex_number(rn_flex_value value);

#endif
