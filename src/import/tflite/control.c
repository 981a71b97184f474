/* control.c: operators that run subgraphs, and resource variables. */
#include "import/tflite/operators.h"

/* Runs a subgraph on the node's inputs from `first` on. */
static rn_value *call(rn_builder *b, const rn_tfl_node *n, const char *name, int first)
{
    const rn_source_node *node = n->source;
    for (int i = first; i < node->input_count; i++)
        rn_tfl_required(b, n, i);
    rn_lower_graph(b, rn_tf_subgraph(b, node, name, node->input_count - first, node->output_count),
                   n->in + first, n->out);
    return n->out[0];
}

static rn_value *lower_if(rn_builder *b, const rn_tfl_node *n)
{
    return call(b, n, rn_read_int(b, n->in[0]) ? "then" : "else", 1);
}

static rn_value *lower_composite(rn_builder *b, const rn_tfl_node *n)
{
    return call(b, n, "decomposition", 0);
}

/* ---- State ---- */

/* The slot only records that the subgraph has run. */
static rn_value *lower_call_once(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_state_get(b, n->detail->slot)) {
        rn_lower_graph(b, rn_tf_subgraph(b, n->source, "initializer", 0, 0), NULL, NULL);
        rn_state_set(b, n->detail->slot, rn_scalar_int(b, RN_BOOL, true));
    }
    return NULL;
}

static rn_value *lower_var_handle(rn_builder *b, const rn_tfl_node *n)
{
    return rn_scalar_int(b, RN_I32, n->detail->slot);
}

static int slot_of(rn_builder *b, rn_value *handle)
{
    rn_require(b, handle->type == RN_I32, "the first input must be a resource");
    return (int)rn_read_int(b, handle);
}

static rn_value *lower_read_variable(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *value = rn_state_get(b, slot_of(b, n->in[0]));
    rn_require(b, value, "the variable is read before anything is assigned to it");
    return value;
}

static rn_value *lower_assign_variable(rn_builder *b, const rn_tfl_node *n)
{
    rn_state_set(b, slot_of(b, n->in[0]), n->in[1]);
    return NULL;
}

const rn_tfl_operator rn_tfl_control_operators[] = {
    {"IF", lower_if, 1, RN_TFL_OPTIONS({"then", RN_TFL_GRAPH, 0}, {"else", RN_TFL_GRAPH, 1})},
    {"WHILE", rn_tfl_inherited, RN_TFL_ALL,
     RN_TFL_OPTIONS({"cond", RN_TFL_GRAPH, 0}, {"body", RN_TFL_GRAPH, 1}),
     .inherited = rn_tf_while},
    {"STABLEHLO_COMPOSITE", lower_composite, 0, RN_TFL_OPTIONS({"decomposition", RN_TFL_GRAPH, 1})},
    {"CALL_ONCE", lower_call_once, 0, RN_TFL_OPTIONS({"initializer", RN_TFL_GRAPH, 0}),
     .has_effects = true, .has_slot = true},
    {"VAR_HANDLE", lower_var_handle, 0,
     RN_TFL_OPTIONS({"container", RN_TFL_STRING, 0}, {"shared_name", RN_TFL_STRING, 1}),
     .has_slot = true},
    {"READ_VARIABLE", lower_read_variable, 1, .has_effects = true},
    {"ASSIGN_VARIABLE", lower_assign_variable, 2, .has_effects = true},
    {0},
};
