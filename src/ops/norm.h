/* norm.h: normalises floats over a set of axes. Takes an epilogue, which holds any gain and bias.
 *
 *     d = centered ? x - mean(x) : x;    out = d / sqrt(mean(d * d) + epsilon)
 *
 * That is layer, instance and group norm, and without centring RMS norm. */
#ifndef RN_OPS_NORM_H
#define RN_OPS_NORM_H

#include "graph/builder.h"

typedef struct {
    rn_axes axes;
    bool centered;
    double epsilon;
} rn_norm_attrs;

extern const rn_op rn_op_norm;

rn_value *rn_norm(rn_builder *b, rn_value *x, const rn_norm_attrs *attrs);

#endif
