/* rewrite.h: applies rules, each of which is an equation on the result of one node.
 *
 * A sweep visits every node once, producers first, and the nodes that a rule makes right after it.
 * A rule therefore finds everything above its node already rewritten. It may look upwards as far as
 * it likes and may ask rn_used_once, which the sweep keeps true, but must not read `users`. */
#ifndef RN_PASSES_REWRITE_H
#define RN_PASSES_REWRITE_H

#include "passes/pass.h"

typedef struct {
    const rn_op *op;

    /* Returns a value of the same type and shape to replace the node's, or NULL. It changes no
     * existing node, and is not shown nodes that have an epilogue or an empty result. */
    rn_value *(*apply)(rn_builder *b, const rn_node *node);

    bool on_constants; /* most rules leave the recipes of constants alone */
    bool once; /* not for nodes made during the sweep: for a rule that could undo its own work */
} rn_rule;

/* Each family of rules ends with a zeroed one. */
extern const rn_rule rn_movement_rules[], rn_arithmetic_rules[], rn_recognition_rules[],
    rn_product_rules[], rn_quantization_rules[], rn_table_rules[];

/* These hide patterns from other rules, and so come late. The first merge copies across reshapes;
 * the second move reshapes out from between nodes that could fuse. */
extern const rn_rule rn_stride_rules[], rn_fusion_rules[];

/* For the CPU alone, and as late as those. */
extern const rn_rule rn_host_rules[];

/* Spells out the quantize and dequantize nodes that are left. */
extern const rn_rule rn_expansion_rules[];

/* One sweep, which also merges nodes that compute the same. `families` ends with NULL; the first
 * rule that applies to a node wins. */
void rn_rewrite(rn_pass *pass, const rn_rule *const *families);

#endif
