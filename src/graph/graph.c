/* graph.c: facts about nodes, and the text form of a graph. */
#include "graph/graph.h"

#include "base/limits.h"

void rn_graph_free(rn_graph *graph)
{
    rn_arena_free(&graph->arena);
    *graph = (rn_graph){0};
}

void rn_hash_add_form(rn_hash *hash, const rn_value *value)
{
    rn_hash_add_int(hash, value->type);
    rn_hash_add(hash, value->shape.dims, (size_t)value->shape.rank * sizeof value->shape.dims[0]);
}

void rn_node_mark_constants(rn_node *node)
{
    bool constant = true, from_shape = false;
    for (int i = 0; i < node->in_count; i++) {
        if (node->in[i]) {
            constant &= node->in[i]->constant;
            from_shape |= node->in[i]->from_shape;
        }
    }
    for (int i = 0; i < node->out_count; i++) {
        node->out[i]->constant = constant;
        node->out[i]->from_shape |= constant && from_shape;
    }
}

bool rn_node_has_work(const rn_node *node)
{
    for (int i = 0; i < node->out_count; i++)
        if (rn_count(node->out[i]) > 0)
            return true;
    return false;
}

double rn_node_flops(const rn_node *node)
{
    return node->op->flops ? node->op->flops(node) : (double)rn_count(node->out[0]);
}

rn_status rn_node_check_work(const rn_limits *limits, const rn_node *node)
{
    double work = (node->op->reference_work ? node->op->reference_work : rn_node_flops)(node);
    if (rn_limit_check(limits, RN_LIMIT_WORK, work, "it takes") == RN_OK)
        return RN_OK;
    return rn_fail_within(RN_ERR_UNSUPPORTED, "%s '%s'", node->op->name,
                          node->name ? node->name : "");
}

void rn_node_describe(const rn_node *node, rn_text *text)
{
    rn_text_add(text, node->op->name);
    if (node->op->describe) {
        rn_text_add(text, " ");
        node->op->describe(node, text);
    }
    if (node->expr.count > 0) {
        rn_text_add(text, " { ");
        rn_expr_describe(&node->expr, text);
        rn_text_add(text, " }");
    }
}

/* Variables print as %N and constants as $N. */
static void dump_values(rn_value *const *values, int count, bool with_types, rn_text *text)
{
    for (int i = 0; i < count; i++) {
        const rn_value *value = values[i];
        rn_text_add(text, i ? ", " : "");
        if (!value) {
            rn_text_add(text, "-");
            continue;
        }
        rn_text_printf(text, "%c%d", value->constant ? '$' : '%', value->id);
        if (with_types || (value->constant && !value->producer))
            rn_text_printf(text, ":%s%s", rn_type_name(value->type),
                           rn_shape_text(&value->shape).text);
    }
}

void rn_graph_dump(const rn_graph *graph, rn_text *text)
{
    rn_text_add(text, "inputs ");
    dump_values(graph->inputs, graph->input_count, true, text);
    for (int i = 0; i < graph->node_count; i++) {
        const rn_node *node = graph->nodes[i];
        rn_text_add(text, "\n");
        dump_values(node->out, node->out_count, true, text);
        rn_text_add(text, " = ");
        rn_node_describe(node, text);
        rn_text_add(text, " (");
        dump_values(node->in, node->in_count, false, text);
        rn_text_printf(text, ")  # %s", node->name ? node->name : "");
    }
    rn_text_add(text, "\noutputs ");
    dump_values(graph->outputs, graph->output_count, false, text);
    rn_text_add(text, "\n");
}
