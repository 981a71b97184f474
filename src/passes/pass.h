/* pass.h: what the passes share. Each of them takes a tidy graph and leaves a tidy one. */
#ifndef RN_PASSES_PASS_H
#define RN_PASSES_PASS_H

#include "graph/builder.h"
#include "passes/passes.h"

typedef struct {
    rn_builder *b;
    rn_arena scratch; /* for side tables, which the plan should not keep */
    rn_text texts[2]; /* for comparing descriptions of nodes */
} rn_pass;

/* Zeroed memory that lasts until rn_optimize returns. */
void *rn_scratch(rn_pass *pass, size_t count, size_t size);
#define RN_SCRATCH(pass, type, count) ((type *)rn_scratch(pass, (size_t)(count), sizeof(type)))

/* Tidies the graph after a pass's edits, and in debug builds verifies it. */
void rn_finish_edits(rn_pass *pass);

/* The value that stands for `value` now. Accepts NULL. */
static inline rn_value *rn_current(rn_value *value)
{
    while (value && value->replacement)
        value = value->replacement;
    return value;
}

/* Makes one operator of each causal conv that rn_causal_conv has spelled out. No rule may have run.
 */
void rn_join_causal_convs(rn_pass *pass);

/* Folds what prepares a gated delta node's inputs into the node. */
void rn_fold_delta_inputs(rn_pass *pass);

/* Changes the order of axes where that saves copies; false if it found nothing. It surrounds the
 * nodes that it changes with transposes, and leaves cancelling them to the rules of movement.c. */
bool rn_choose_layouts(rn_pass *pass);

/* Joins maps to each other, and to the epilogues of the nodes that feed them. */
void rn_fuse(rn_pass *pass, rn_type_set slow_types);

/* Changes the types in which float tensors are stored. No rule may run afterwards. */
void rn_choose_storage(rn_pass *pass, rn_storage storage);

#endif
