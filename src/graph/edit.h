/* edit.h: operations on a whole graph. */
#ifndef RN_GRAPH_EDIT_H
#define RN_GRAPH_EDIT_H

#include "graph/builder.h"

/* Follows replacements, drops the nodes that no output needs, puts the rest in dependency order
 * (keeping the present order where it can), and recomputes users and is_output. Linear time. */
void rn_graph_tidy(rn_builder *b);

/* Copies `value`, and the nodes that it depends on, from another graph into b's. `copies` is
 * indexed by the other graph's value ids: it records what has been copied, and copying stops at the
 * entries that the caller has filled in, which must cover the graph inputs that are reached. */
rn_value *rn_graph_import(rn_builder *b, const rn_value *value, rn_value **copies);

/* Checks a tidy graph's order and runs every shape rule again. It finds our own bugs. */
rn_status rn_graph_verify(const rn_graph *graph);

#endif
