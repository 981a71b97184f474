/* cumulative.h: running sums or products along one axis, in the input's type. */
#ifndef RN_OPS_CUMULATIVE_H
#define RN_OPS_CUMULATIVE_H

#include "graph/builder.h"

typedef struct {
    int axis;
    bool product;
    bool exclusive; /* an element's own value is left out */
    bool reverse;
} rn_cumulative_attrs;

extern const rn_op rn_op_cumulative;

rn_value *rn_cumulative(rn_builder *b, rn_value *x, const rn_cumulative_attrs *attrs);

#endif
