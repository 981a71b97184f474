/* fold.h: evaluates constants with the reference kernels, and names them for caches. */
#ifndef RN_GRAPH_FOLD_H
#define RN_GRAPH_FOLD_H

#include "graph/graph.h"

/* The aligned elements of a constant, which stay with the graph. For small values. */
rn_status rn_fold_keep(rn_graph *graph, rn_value *value, const void **data);

/* The elements of a constant for a short while. For weights, which are packed and then dropped. */
typedef struct {
    const void *data; /* aligned */
    void *owned;
} rn_folded;

/* Fails if all that it computes on the way would pass the limit on memory. */
rn_status rn_fold(const rn_limits *limits, const rn_value *value, rn_folded *out);

void rn_folded_free(rn_folded *folded); /* accepts a zeroed one */

/* Lets the system drop the mapped pages that a constant was folded from. */
void rn_fold_release_sources(const rn_value *value);

/* Stands for a constant's type, shape and content without evaluating it: equal sources under an
 * equal recipe give equal keys, in any graph. */
rn_status rn_fold_key(rn_value *value, rn_hash *key);

#endif
