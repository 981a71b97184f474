/* overwrite.h: a cache of any type, with a run of positions along one axis replaced.
 *
 * Inputs: the cache; the update, of the same shape but along `axis`; and `starts`, an RN_I32 or
 * RN_I64 vector with the run's first position. It has one entry, or if `axis` is not the first, one
 * for each position on the first axis. A run that does not fit fails with RN_ERR_ARGUMENT.
 *
 * The result may be longer than the cache, whose end is then filled with zeros first. One of the
 * same shape and type may be the cache's own bytes, and then costs only the update. */
#ifndef RN_OPS_OVERWRITE_H
#define RN_OPS_OVERWRITE_H

#include "graph/builder.h"

typedef struct {
    int axis;
    int64_t extent; /* of the result along it */
} rn_overwrite_attrs;

extern const rn_op rn_op_overwrite;

/* `starts` may have any shape. */
rn_value *rn_overwrite(rn_builder *b, rn_value *cache, rn_value *update, rn_value *starts, int axis,
                       int64_t extent);

#endif
