/* iota.h: the constant vector 0, 1, 2, ... It has no inputs. */
#ifndef RN_OPS_IOTA_H
#define RN_OPS_IOTA_H

#include "graph/builder.h"

typedef struct {
    rn_type type;
    int64_t count;
} rn_iota_attrs;

extern const rn_op rn_op_iota;

/* The result is marked from_shape. */
rn_value *rn_iota(rn_builder *b, rn_type type, int64_t count);

/* Each element's index along `axis` of `shape`, with extent 1 on the other axes. */
rn_value *rn_axis_index(rn_builder *b, rn_type type, const rn_shape *shape, int axis);

#endif
