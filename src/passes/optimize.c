/* optimize.c: the order of the passes. */
#include "ops/quantize.h"
#include "passes/attention.h"
#include "passes/rewrite.h"

/* A change of layout may open the way for another, but seldom more than once. */
#define MAX_LAYOUT_ROUNDS 4

static const rn_rule *const simplifying[] = {
    rn_movement_rules,
    rn_arithmetic_rules,
    rn_recognition_rules,
    rn_quantization_rules,
    rn_product_rules,
    rn_table_rules,
    NULL,
};

/* Once a reshape is out of the way, a product may be able to absorb more. */
static const rn_rule *const before_fusion[] = {
    rn_host_rules, /* first, so that a GPU can skip them */
    rn_attention_rules,
    rn_movement_rules,
    rn_stride_rules,
    rn_quantization_rules,
    rn_product_rules,
    rn_fusion_rules,
    NULL,
};

static const rn_rule *const expanding[] = {
    rn_fusion_rules, rn_expansion_rules, rn_movement_rules, rn_arithmetic_rules, NULL,
};

typedef struct {
    rn_pass pass;
    const rn_pass_options *options;
} job;

static bool has_quantization(const rn_graph *graph)
{
    for (int n = 0; n < graph->node_count; n++) {
        const rn_node *node = graph->nodes[n];
        if ((node->op == &rn_op_quantize || node->op == &rn_op_dequantize) &&
            !node->out[0]->constant)
            return true;
    }
    return false;
}

static void run_passes(rn_builder *b, void *context)
{
    job *j = context;
    rn_pass *pass = &j->pass;
    rn_join_causal_convs(pass);
    if (j->options->for_host) /* before and after simplifying, which hides some forms */
        rn_fuse_attention(b);
    else
        rn_spell_out_attention(b, j->options->storage);
    rn_rewrite(pass, simplifying);
    rn_fold_delta_inputs(pass);
    if (j->options->for_host && rn_fuse_attention(b))
        rn_rewrite(pass, simplifying);
    for (int round = 0; round < MAX_LAYOUT_ROUNDS && rn_choose_layouts(pass); round++)
        rn_rewrite(pass, simplifying);
    rn_rewrite(pass, j->options->for_host ? before_fusion : before_fusion + 1);
    if (has_quantization(b->graph))
        rn_rewrite(pass, expanding);
    rn_fuse(pass, j->options->slow_types);
    rn_choose_storage(pass, j->options->storage);
}

rn_status rn_optimize(rn_graph *graph, const rn_pass_options *options)
{
    rn_builder b = {.graph = graph};
    job j = {.pass = {.b = &b}, .options = options};
    rn_status status = rn_build(&b, run_passes, &j);
    rn_arena_free(&j.pass.scratch);
    rn_text_free(&j.pass.texts[0]);
    rn_text_free(&j.pass.texts[1]);
    return status;
}
