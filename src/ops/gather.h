/* gather.h: picks slices of a tensor of any type by index.
 *
 * Inputs: x [batch..., outer..., extent, inner...]; indices [batch..., picks...], RN_I32 or RN_I64.
 * The result is [batch..., outer..., picks..., inner...]. A negative index counts from the end. One
 * that is out of range fails the run with RN_ERR_ARGUMENT. */
#ifndef RN_OPS_GATHER_H
#define RN_OPS_GATHER_H

#include "graph/builder.h"

typedef struct {
    int axis;
    int batch_rank; /* leading axes that x and indices share; at most `axis` */
} rn_gather_attrs;

extern const rn_op rn_op_gather;

rn_value *rn_gather(rn_builder *b, rn_value *x, rn_value *indices, int axis, int batch_rank);

/* The failure of a run, for an index outside [-extent, extent). */
rn_status rn_bad_index(int64_t index, int64_t extent);

#endif
