/* unpack.h: gives each element of fewer than 8 bits a byte of its own, as all other operators
 * expect. On a constant it is folded lazily, so the bits stay packed until somebody needs them. */
#ifndef RN_OPS_UNPACK_H
#define RN_OPS_UNPACK_H

#include "graph/builder.h"

typedef struct {
    rn_type type; /* of 2 or 4 bits */
    rn_shape shape;
} rn_unpack_attrs;

extern const rn_op rn_op_unpack;

/* `bytes` is RN_U8 of any shape, and holds just the elements of `shape`, back to back. The first of
 * a byte's elements is in its low bits. For RN_U8 this is a reshape. */
rn_value *rn_unpack(rn_builder *b, rn_value *bytes, rn_type type, rn_shape shape);

/* The same on the host. */
void rn_unpack_elements(uint8_t *to, const uint8_t *from, rn_type type, int64_t count);

#endif
