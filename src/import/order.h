/* order.h: turns a parser's nodes into ones that can be lowered front to back. */
#ifndef RN_IMPORT_ORDER_H
#define RN_IMPORT_ORDER_H

#include "import/model.h"

/* Subgraphs nest at most this deep, which bounds the stack that lowering needs. */
#define RN_MAX_NESTING 64

/* Applies the caller's cuts; then, in every graph, drops the nodes that are not needed, sorts the
 * rest by dependency and finds the captures. Refuses cycles, and values with two producers. */
rn_status rn_model_order(rn_model *model, const rn_load_options *options);

/* Calls visit for each value that a node reads, itself or through its subgraphs. */
void rn_source_reads(const rn_source_node *node, void (*visit)(void *context, int value),
                     void *context);

#endif
