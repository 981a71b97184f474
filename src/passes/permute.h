/* permute.h: makes a node do its work on tensors whose axes are in another order. */
#ifndef RN_PASSES_PERMUTE_H
#define RN_PASSES_PERMUTE_H

#include "passes/axes.h"

/* Whether the node can work in other orders. A reshape can only in those that pass through it, and
 * a matmul in those that keep the last axis last. */
bool rn_can_permute(const rn_node *node);

/* How many of the node's first inputs follow its order. The others are tables and the like. */
int rn_permuted_input_count(const rn_node *node);

/* The axes that a reduce, softmax or norm combines; none for other nodes. */
rn_axes rn_combined_axes(const rn_node *node);

/* The node's result in the order `out`, computed from its inputs in the order `in`. Only for a
 * reshape do the two differ. */
rn_value *rn_permute_node(rn_builder *b, const rn_node *node, const rn_order *in,
                          const rn_order *out);

#endif
