/* order.h: turns a parser's nodes into ones that can be lowered front to back. */
#ifndef RN_IMPORT_ORDER_H
#define RN_IMPORT_ORDER_H

#include "import/model.h"

/* Applies the caller's cuts; then, in every graph, drops the nodes that are not needed, sorts the
 * rest by dependency and finds the captures. Refuses cycles, values with two producers, and
 * graphs past the limits on nesting and nodes. */
rn_status rn_model_order(rn_model *model, const rn_load_options *options);

/* Calls visit for each value that a node reads, itself or through its subgraphs. */
void rn_source_reads(const rn_source_node *node, void (*visit)(void *context, int value),
                     void *context);

#endif
