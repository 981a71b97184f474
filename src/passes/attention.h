/* attention.h: moves between attention as one node and attention spelled out. Each function takes a
 * tidy graph, leaves a tidy one, and returns whether it changed anything. */
#ifndef RN_PASSES_ATTENTION_H
#define RN_PASSES_ATTENTION_H

#include "passes/rewrite.h"

/* Finds matmul, softmax and matmul. It needs no other pass to have run, and merges no nodes, so
 * graphs that are alike but for their extents stay so. */
bool rn_fuse_attention(rn_builder *b);

/* For GPUs, whose tiled products beat one portable kernel unless there is a single query, and whose
 * matrix units take the spelled-out form. */
bool rn_spell_out_attention(rn_builder *b, rn_storage storage);

extern const rn_rule rn_attention_rules[];

#endif
