/* view.h: a value as strides over an earlier one, for kernels that claim the copies between. */
#ifndef RN_GPU_VIEW_H
#define RN_GPU_VIEW_H

#include "graph/graph.h"

/* Element i of the value is element start + sum(i[k] * strides[k]) of `base`. An axis of extent 1
 * has a stride of 0. */
typedef struct {
    rn_value *base;
    rn_shape shape;
    int64_t start, strides[RN_MAX_RANK];
} rn_view;

/* The value as a view of itself. */
rn_view rn_view_dense(rn_value *value);

/* The value as a view through as many of the copies and reshapes that make it as strides allow.
 * A copy may change the width of floats, so `base` may be float32 for float16, or the reverse. */
rn_view rn_view_deepest(rn_value *value);

/* The value that `value` is a reshape of, with the same type, or else `value` itself. */
rn_value *rn_view_unshaped(rn_value *value);

/* The node that makes `value`, but for reshapes, if it is an `op` that has no other reader and is
 * no constant. Otherwise NULL. */
const rn_node *rn_sole_producer(rn_value *value, const rn_op *op);

/* Swaps the last two axes. */
void rn_view_transpose(rn_view *view);

/* Whether the last axis is contiguous, and falls into runs of `count` elements that all start at
 * multiples of `count`. */
bool rn_view_has_runs(const rn_view *view, int64_t count);

#endif
