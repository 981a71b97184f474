/* reduce.h: combines the elements along a set of axes, which stay with extent 1. Takes an epilogue.
 *
 * The result has the input's type, in which integers wrap; on bools MAX is "any" and MIN is "all".
 * Over no elements the result is the identity: 0, 1, or the type's extreme (infinite for floats),
 * and NaN for a float MEAN. MIN and MAX propagate NaN. */
#ifndef RN_OPS_REDUCE_H
#define RN_OPS_REDUCE_H

#include "graph/builder.h"

typedef enum {
    RN_REDUCE_SUM,
    RN_REDUCE_MEAN, /* integers are summed in 64 bits, and the quotient truncates */
    RN_REDUCE_PRODUCT,
    RN_REDUCE_MIN,
    RN_REDUCE_MAX,
    RN_REDUCE_ARG_MIN, /* over one non-empty axis; gives RN_I32; NaN beats any number */
    RN_REDUCE_ARG_MAX,
} rn_reduce_kind;

typedef struct {
    rn_reduce_kind kind;
    rn_axes axes;
    bool last_wins; /* among equal elements, for ARG_* */
} rn_reduce_attrs;

extern const rn_op rn_op_reduce;

rn_value *rn_reduce(rn_builder *b, rn_value *x, rn_reduce_kind kind, rn_axes axes);
rn_value *rn_arg_reduce(rn_builder *b, rn_value *x, rn_reduce_kind kind, int axis, bool last_wins);

#endif
