/* concat.h: joins any number of tensors of one type and rank along an axis. */
#ifndef RN_OPS_CONCAT_H
#define RN_OPS_CONCAT_H

#include "graph/builder.h"

typedef struct {
    int axis;
} rn_concat_attrs;

extern const rn_op rn_op_concat;

/* Leaves out empty parts, and returns a lone part itself. */
rn_value *rn_concat(rn_builder *b, rn_value *const *parts, int count, int axis);

/* Joins tensors of one shape along a new axis. */
rn_value *rn_stack(rn_builder *b, rn_value *const *parts, int count, int axis);

#endif
