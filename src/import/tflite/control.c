/* control.c: operators that run subgraphs, and resource variables. */
#include "import/tflite/operators.h"

static const rn_source_graph *subgraph(rn_builder *b, const rn_source_node *node, const char *name,
                                       int input_count, int output_count)
{
    const rn_source_graph *graph = rn_attr_required(b, node, name, RN_ATTR_GRAPH)->graph;
    rn_require(b, graph->input_count == input_count && graph->output_count == output_count,
               "subgraph '%s' has %d inputs and %d outputs, not %d and %d", name,
               graph->input_count, graph->output_count, input_count, output_count);
    return graph;
}

/* Runs a subgraph on the node's inputs from `first` on. */
static rn_value *call(rn_builder *b, const rn_tfl_node *n, const char *name, int first)
{
    const rn_source_node *node = n->source;
    for (int i = first; i < node->input_count; i++)
        rn_tfl_required(b, n, i);
    rn_lower_graph(b, subgraph(b, node, name, node->input_count - first, node->output_count),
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

/* ---- Loops ---- */

/* A WHILE threads everything through its body, weights included. What the body hands back
 * untouched is invariant, and so stays a constant if it was one. */
typedef struct {
    const rn_source_graph *condition, *body;
    int count, carried_count;
    int *places; /* of each operand among the carried, and then the invariant, values */
} while_loop;

static while_loop read_while(rn_builder *b, const rn_source_node *node)
{
    int count = node->input_count;
    rn_require(b, node->output_count == count, "a loop of %d inputs cannot have %d outputs", count,
               node->output_count);
    while_loop w = {subgraph(b, node, "condition", count, 1),
                    subgraph(b, node, "body", count, count), count, 0, RN_NEW(b, int, count)};
    int invariant_count = 0;
    for (int i = 0; i < count; i++) {
        bool invariant = w.body->inputs[i] == w.body->outputs[i];
        w.places[i] = invariant ? count - ++invariant_count : w.carried_count++;
    }
    return w;
}

static void make_trip(rn_builder *b, const rn_source_node *node, rn_value *index,
                      rn_value *const *in, rn_value **out)
{
    (void)index;
    while_loop w = read_while(b, node);
    rn_value **before = RN_NEW(b, rn_value *, w.count), **after = RN_NEW(b, rn_value *, w.count);
    for (int i = 0; i < w.count; i++)
        before[i] = in[w.places[i]];
    rn_lower_graph(b, w.body, before, after);
    rn_lower_graph(b, w.condition, after, &out[0]);
    for (int i = 0; i < w.count; i++)
        if (w.places[i] < w.carried_count)
            out[1 + w.places[i]] = after[i];
}

static rn_value *lower_while(rn_builder *b, const rn_tfl_node *n)
{
    while_loop w = read_while(b, n->source);
    rn_value **in = RN_NEW(b, rn_value *, w.count), **out = RN_NEW(b, rn_value *, w.count);
    for (int i = 0; i < w.count; i++)
        in[w.places[i]] = n->in[i];
    rn_loop loop = {n->source, make_trip, .in = in, .carried_count = w.carried_count,
                    .invariant_count = w.count - w.carried_count};
    rn_lower_graph(b, w.condition, n->in, &loop.enter);
    rn_lower_loop(b, &loop, out);
    for (int i = 0; i < w.count; i++)
        n->out[i] = w.places[i] < w.carried_count ? out[w.places[i]] : n->in[i];
    return n->out[0];
}

/* ---- State ---- */

/* The slot only records that the subgraph has run. */
static rn_value *lower_call_once(rn_builder *b, const rn_tfl_node *n)
{
    if (!rn_state_get(b, n->detail->slot)) {
        rn_lower_graph(b, subgraph(b, n->source, "initializer", 0, 0), NULL, NULL);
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
    {"WHILE", lower_while, RN_TFL_ALL,
     RN_TFL_OPTIONS({"condition", RN_TFL_GRAPH, 0}, {"body", RN_TFL_GRAPH, 1})},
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
