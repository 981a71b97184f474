/* resize.h: resamples one or two axes by tables. Takes an epilogue.
 *
 * Every coordinate rule and filter comes down to "output o is this weighted sum of those inputs",
 * so the rules are worked out once, on the host, and kernels know none of them.
 *
 * Inputs: x; then for each axis two constants, source positions (RN_I32 [outputs, taps], all in
 * range) and weights (RN_F32, the same shape). With NULL weights on every axis, taps is 1, elements
 * are copied, and x may have any type; else every axis has weights and x is a float. */
#ifndef RN_OPS_RESIZE_H
#define RN_OPS_RESIZE_H

#include "graph/builder.h"

typedef struct {
    int count;   /* 1 or 2 */
    int axes[2]; /* ascending */
} rn_resize_attrs;

extern const rn_op rn_op_resize;

typedef struct {
    int axis;
    int64_t outputs, taps;
    const int32_t *positions; /* [outputs, taps]; clamped to the input's extent */
    const float *weights;     /* [outputs, taps], or NULL with one tap */
} rn_resize_table;

/* Resamples any number of distinct axes, two to a node. Copies the tables. */
rn_value *rn_resize(rn_builder *b, rn_value *x, const rn_resize_table *tables, int count);

#endif
