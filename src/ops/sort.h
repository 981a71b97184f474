/* sort.h: the first `keep` elements of a stable sort along one axis. NaN is the largest number.
 *
 * Outputs: the values; their RN_I32 positions in the input. */
#ifndef RN_OPS_SORT_H
#define RN_OPS_SORT_H

#include "graph/builder.h"

typedef struct {
    int axis;
    int64_t keep;
    bool descending; /* equal elements still keep their order */
} rn_sort_attrs;

extern const rn_op rn_op_sort;

rn_node *rn_sort(rn_builder *b, rn_value *x, const rn_sort_attrs *attrs);

#endif
