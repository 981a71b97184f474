/* softmax.h: softmax of floats along one axis. Takes an epilogue.
 *
 * The maximum is subtracted first, so a row that is all minus infinity gives NaN. */
#ifndef RN_OPS_SOFTMAX_H
#define RN_OPS_SOFTMAX_H

#include "graph/builder.h"

typedef struct {
    int axis;
    bool log; /* gives the logarithm of the softmax */
} rn_softmax_attrs;

extern const rn_op rn_op_softmax;

rn_value *rn_softmax(rn_builder *b, rn_value *x, int axis, bool log);

#endif
