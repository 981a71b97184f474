/* order.c: cuts, prunes and sorts a model's graphs. */
#include "import/order.h"

#include <math.h>
#include <string.h>

enum { UNSEEN, OPEN, INDEXED, ORDERED }; /* a graph's `visit` */

typedef struct {
    const rn_source_graph *owner; /* that defines the value; NULL for constants */
    int producer;                 /* a node of the owner, or RN_ABSENT for one of its inputs */
    const rn_source_graph *captured_by;
} origin;

typedef struct {
    rn_model *model;
    origin *origins; /* by value */
    rn_arena scratch;
} ordering;

void rn_source_reads(const rn_source_node *node, void (*visit)(void *context, int value),
                     void *context)
{
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != RN_ABSENT)
            visit(context, node->inputs[i]);
    for (int i = 0; i < node->attr_count; i++)
        if (node->attrs[i].kind == RN_ATTR_GRAPH)
            for (int k = 0; k < node->attrs[i].graph->capture_count; k++)
                visit(context, node->attrs[i].graph->captures[k]);
}

static const char *value_name(const ordering *o, int value)
{
    return o->model->values[value].port.name;
}

static rn_status define(ordering *o, const rn_source_graph *graph, int value, int producer)
{
    if (value == RN_ABSENT)
        return RN_OK;
    if (o->origins[value].owner)
        return rn_fail(RN_ERR_MODEL, "tensor '%s' is defined twice", value_name(o, value));
    o->origins[value] = (origin){graph, producer};
    return RN_OK;
}

/* Records where every value of the graph and its subgraphs comes from. */
static rn_status index_graph(ordering *o, rn_source_graph *graph, int depth)
{
    if (graph->visit == INDEXED)
        return RN_OK;
    if (graph->visit == OPEN)
        return rn_fail(RN_ERR_UNSUPPORTED, "a subgraph or function calls itself");
    RN_TRY(rn_model_check_nesting(o->model, depth));

    graph->visit = OPEN;
    for (int i = 0; i < graph->input_count; i++)
        RN_TRY(define(o, graph, graph->inputs[i], RN_ABSENT));
    for (int i = 0; i < graph->node_count; i++) {
        const rn_source_node *node = &graph->nodes[i];
        for (int k = 0; k < node->output_count; k++)
            RN_TRY(define(o, graph, node->outputs[k], i));
        for (int k = 0; k < node->attr_count; k++)
            if (node->attrs[k].kind == RN_ATTR_GRAPH)
                RN_TRY(index_graph(o, node->attrs[k].graph, depth + 1));
    }
    graph->visit = INDEXED;
    return RN_OK;
}

/* ---- Sorting one graph ---- */

typedef enum { IDLE, NEEDED, ENTERED, PLACED } progress;

typedef struct {
    ordering *o;
    rn_source_graph *graph;
    uint8_t *progress; /* by node */
    int *stack;
    size_t depth;
    rn_status status;
} sorting;

static void push(sorting *s, int node)
{
    int *stack = rn_arena_grow(&s->o->scratch, s->stack, s->depth, sizeof(int));
    if (!stack) {
        s->status = RN_ERR_MEMORY;
        return;
    }
    s->stack = stack;
    s->stack[s->depth++] = node;
}

static void capture(sorting *s, int value)
{
    rn_source_graph *graph = s->graph;
    int *captures = rn_arena_grow(&s->o->model->arena, graph->captures,
                                  (size_t)graph->capture_count, sizeof(int));
    if (!captures) {
        s->status = RN_ERR_MEMORY;
        return;
    }
    graph->captures = captures;
    graph->captures[graph->capture_count++] = value;
    s->o->origins[value].captured_by = graph;
}

static void need_node(sorting *s, int node)
{
    if (s->progress[node] == IDLE) {
        s->progress[node] = NEEDED;
        push(s, node);
    }
}

static void need_value(void *context, int value)
{
    sorting *s = context;
    const origin *from = &s->o->origins[value];
    if (from->owner == s->graph) {
        s->o->model->values[value].is_read = true;
        if (from->producer != RN_ABSENT)
            need_node(s, from->producer);
    } else if (from->owner && from->captured_by != s->graph) {
        capture(s, value);
    }
}

static rn_status mark_needed(sorting *s)
{
    const rn_source_graph *graph = s->graph;
    for (int i = 0; i < graph->output_count; i++)
        need_value(s, graph->outputs[i]);
    for (int i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].has_effects)
            need_node(s, i);
    while (s->depth > 0)
        rn_source_reads(&graph->nodes[s->stack[--s->depth]], need_value, s);
    return s->status;
}

static void push_producer(void *context, int value)
{
    sorting *s = context;
    const origin *from = &s->o->origins[value];
    if (from->owner != s->graph || from->producer == RN_ABSENT)
        return;
    if (s->progress[from->producer] == ENTERED)
        s->status = rn_fail(RN_ERR_MODEL, "tensor '%s' depends on itself", value_name(s->o, value));
    else if (s->progress[from->producer] == NEEDED)
        push(s, from->producer);
}

/* Depth first from each node in the file's order, so a sorted graph keeps its order. */
static rn_status place_needed(sorting *s, rn_source_node *sorted, int *count)
{
    for (int root = 0; root < s->graph->node_count; root++) {
        if (s->progress[root] == NEEDED)
            push(s, root);
        while (s->depth > 0 && s->status == RN_OK) {
            int top = s->stack[s->depth - 1];
            if (s->progress[top] == NEEDED) {
                s->progress[top] = ENTERED;
                rn_source_reads(&s->graph->nodes[top], push_producer, s);
                continue;
            }
            if (s->progress[top] == ENTERED)
                sorted[(*count)++] = s->graph->nodes[top];
            s->progress[top] = PLACED;
            s->depth--;
        }
    }
    return s->status;
}

/* Subgraphs that call each other twice describe any number of nodes in a few bytes. Of a
 * node's several subgraphs, only one need ever run. */
static rn_status count_expanded(const rn_model *model, rn_source_graph *graph)
{
    graph->expanded_count = graph->node_count;
    for (int i = 0; i < graph->node_count; i++) {
        const rn_source_node *node = &graph->nodes[i];
        double largest = 0;
        for (int k = 0; k < node->attr_count; k++)
            if (node->attrs[k].kind == RN_ATTR_GRAPH)
                largest = fmax(largest, node->attrs[k].graph->expanded_count);
        graph->expanded_count += largest;
    }
    return rn_model_check_nodes(model, graph->expanded_count);
}

static rn_status order_graph(ordering *o, rn_source_graph *graph)
{
    if (graph->visit == ORDERED)
        return RN_OK;
    graph->visit = ORDERED;
    for (int i = 0; i < graph->node_count; i++) {
        rn_source_node *node = &graph->nodes[i];
        for (int k = 0; k < node->attr_count; k++) {
            if (node->attrs[k].kind == RN_ATTR_GRAPH) {
                RN_TRY(order_graph(o, node->attrs[k].graph));
                node->has_effects |= node->attrs[k].graph->has_effects;
            }
        }
        graph->has_effects |= node->has_effects;
    }

    size_t node_count = (size_t)graph->node_count;
    sorting s = {o, graph, RN_ARENA_NEW(&o->scratch, uint8_t, node_count)};
    rn_source_node *sorted = RN_ARENA_NEW(&o->scratch, rn_source_node, node_count);
    if (!s.progress || !sorted)
        return RN_ERR_MEMORY;
    int count = 0;
    RN_TRY(mark_needed(&s));
    RN_TRY(place_needed(&s, sorted, &count));
    for (int i = 0; i < count; i++)
        graph->nodes[i] = sorted[i];
    graph->node_count = count;
    return count_expanded(o->model, graph);
}

/* ---- The caller's cuts ---- */

static rn_status find_tensor(const ordering *o, const char *option, const char *name, int *value)
{
    const rn_model *model = o->model;
    for (*value = 0; *value < model->value_count; ++*value) {
        const rn_source_graph *owner = o->origins[*value].owner;
        bool in_main = owner == &model->main || (!owner && model->values[*value].stored);
        if (in_main && strcmp(value_name(o, *value), name) == 0)
            return RN_OK;
    }
    return rn_fail(RN_ERR_ARGUMENT, "option '%s': the model has no tensor '%s'", option, name);
}

static bool contains(const int *values, int count, int value)
{
    for (int i = 0; i < count; i++)
        if (values[i] == value)
            return true;
    return false;
}

static rn_status find_tensors(const ordering *o, const char *option, const char *const *names,
                              size_t count, int *values)
{
    for (int i = 0; i < (int)count; i++) {
        RN_TRY(find_tensor(o, option, names[i], &values[i]));
        if (contains(values, i, values[i]))
            return rn_fail(RN_ERR_ARGUMENT, "option '%s' names '%s' twice", option, names[i]);
    }
    return RN_OK;
}

/* Makes `value` an input: its producer, if needed for another output, no longer sets it. */
static rn_status detach(ordering *o, int value)
{
    origin *from = &o->origins[value];
    if (from->owner && from->producer != RN_ABSENT) {
        rn_source_node *node = &o->model->main.nodes[from->producer];
        int *outputs = rn_arena_copy(&o->model->arena, node->outputs,
                                     (size_t)node->output_count * sizeof(int));
        if (!outputs)
            return RN_ERR_MEMORY;
        for (int i = 0; i < node->output_count; i++)
            if (outputs[i] == value)
                outputs[i] = RN_ABSENT;
        node->outputs = outputs;
    }
    *from = (origin){&o->model->main, RN_ABSENT};
    return RN_OK;
}

static rn_status order_model(ordering *o, const rn_load_options *options)
{
    rn_model *model = o->model;
    rn_source_graph *main = &model->main;
    o->origins = RN_ARENA_NEW(&o->scratch, origin, (size_t)model->value_count);
    int *inputs =
        RN_ARENA_NEW(&model->arena, int, options->input_count + (size_t)main->input_count);
    int *outputs = RN_ARENA_NEW(&model->arena, int, options->output_count);
    if (!o->origins || !inputs || !outputs)
        return RN_ERR_MEMORY;

    RN_TRY(index_graph(o, main, 0));
    RN_TRY(find_tensors(o, "inputs", options->inputs, options->input_count, inputs));
    RN_TRY(find_tensors(o, "outputs", options->outputs, options->output_count, outputs));
    for (size_t i = 0; i < options->input_count; i++)
        RN_TRY(detach(o, inputs[i]));
    if (options->output_count > 0) {
        main->outputs = outputs;
        main->output_count = (int)options->output_count;
    }
    RN_TRY(order_graph(o, main));

    /* The file's own inputs follow the caller's, where they are still needed. */
    if (options->input_count > 0 || model->drops_unread_inputs) {
        int chosen = (int)options->input_count, count = chosen;
        for (int i = 0; i < main->input_count; i++)
            if (model->values[main->inputs[i]].is_read &&
                !contains(inputs, chosen, main->inputs[i]))
                inputs[count++] = main->inputs[i];
        main->inputs = inputs;
        main->input_count = count;
    }
    return RN_OK;
}

rn_status rn_model_order(rn_model *model, const rn_load_options *options)
{
    ordering o = {.model = model};
    rn_status status = order_model(&o, options);
    rn_arena_free(&o.scratch);
    return status;
}
