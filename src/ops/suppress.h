/* suppress.h: greedy non-maximum suppression.
 *
 * Inputs, all RN_F32: boxes [batch, count, 4] as two opposite corners (y, x, y, x) in either order;
 * scores [batch, classes, count]; the overlap limit; the score limit (one element each).
 *
 * For each batch and class, boxes are taken by falling score, the lower index first among equals. A
 * box is dropped if its intersection over union with a taken one is above the overlap limit. A box
 * without area overlaps nothing.
 *
 * Outputs, RN_I32: the indices taken [batch, classes, capacity], padded with -1; their number
 * [batch, classes]. */
#ifndef RN_OPS_SUPPRESS_H
#define RN_OPS_SUPPRESS_H

#include "graph/builder.h"

typedef struct {
    int64_t capacity;
    bool limit_passes; /* whether a score equal to the score limit is a candidate */
} rn_suppress_attrs;

extern const rn_op rn_op_suppress;

rn_node *rn_suppress(rn_builder *b, rn_value *boxes, rn_value *scores, rn_value *overlap_limit,
                     rn_value *score_limit, const rn_suppress_attrs *attrs);

#endif
