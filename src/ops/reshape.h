/* reshape.h: the same bytes under another shape or type. A plan makes it a view, never a step. */
#ifndef RN_OPS_RESHAPE_H
#define RN_OPS_RESHAPE_H

#include "graph/builder.h"

typedef struct {
    rn_shape shape;
    rn_type type; /* RN_TYPE_UNKNOWN keeps the input's */
} rn_reshape_attrs;

extern const rn_op rn_op_reshape;

/* Each returns `x` itself if nothing changes. One extent of `shape` may be -1, to be inferred. */
rn_value *rn_reshape(rn_builder *b, rn_value *x, rn_shape shape);
rn_value *rn_reinterpret(rn_builder *b, rn_value *x, rn_type type, rn_shape shape);

/* Removes axes, which must have extent 1. */
rn_value *rn_squeeze(rn_builder *b, rn_value *x, rn_axes axes);

/* Inserts axes of extent 1; `axes` are positions in the result. */
rn_value *rn_unsqueeze(rn_builder *b, rn_value *x, rn_axes axes);

/* Reshapes a vector (or a scalar) so that it broadcasts along `axis` of a tensor of `rank`. */
rn_value *rn_along_axis(rn_builder *b, rn_value *vector, int axis, int rank);

#endif
