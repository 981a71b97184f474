/* lower.c: walks a source graph and has the format lower each node. */
#include "import/lowering.h"
#include "ops/unpack.h"

#include "import/order.h"

void rn_lowering_start(rn_lowering *lowering)
{
    lowering->bindings = RN_NEW(&lowering->b, rn_value *, lowering->model->value_count);
    lowering->state = RN_NEW(&lowering->b, rn_value *, lowering->model->state_count);
}

const rn_model *rn_lowered_model(rn_builder *b)
{
    return rn_lowering_of(b)->model;
}

static bool is_mapped(const rn_model *model, const void *data)
{
    for (size_t i = 0; i < model->mapping_count; i++)
        if ((uintptr_t)data - (uintptr_t)model->mappings[i].data < model->mappings[i].size)
            return true;
    return false;
}

rn_value *rn_model_constant(rn_builder *b, const rn_source_tensor *tensor)
{
    const rn_model *model = rn_lowered_model(b);
    rn_hash key = {0};
    rn_hash_add_int(&key, (int64_t)model->serial);
    rn_hash_add_int(&key, (int64_t)(uintptr_t)tensor->data);
    rn_type type = tensor->type;
    rn_shape shape = tensor->shape;
    if (tensor->packed) {
        shape = RN_SHAPE(rn_ceil_div(rn_shape_count(&shape), 8 / rn_type_bits(type)));
        type = RN_U8;
    }
    rn_value *value = rn_borrowed(b, type, shape, tensor->data, key);
    value->mapped = value->borrowed && is_mapped(model, tensor->data);
    return tensor->packed ? rn_unpack(b, value, tensor->type, tensor->shape) : value;
}

static rn_value *look_up(rn_lowering *lowering, int number)
{
    const rn_source_value *source = &lowering->model->values[number];
    const rn_format *format = lowering->model->format;
    if (!lowering->bindings[number] && source->stored)
        lowering->bindings[number] = rn_model_constant(&lowering->b, source->stored);

    rn_value *value = lowering->bindings[number];
    if (!value && format->materialise)
        value = format->materialise(&lowering->b, source);
    rn_require(&lowering->b, value, "tensor '%s' is read, but nothing provides it",
               source->port.name);
    return value;
}

/* Room for a node's inputs or outputs: `usual`, of RN_LOWER_SLOTS entries, unless it has more. */
static rn_value **slots_for(rn_builder *b, int count, rn_value **usual)
{
    return count < RN_LOWER_SLOTS ? usual : RN_NEW(b, rn_value *, count + 1);
}

static void lower_node(rn_lowering *lowering, const rn_source_node *node)
{
    rn_builder *b = &lowering->b;
    if (node->problem)
        rn_refuse(b, "%s", node->problem);
    b->name = node->name;

    rn_value *usual_in[RN_LOWER_SLOTS] = {0}, *usual_out[RN_LOWER_SLOTS] = {0};
    rn_value **in = slots_for(b, node->input_count, usual_in);
    rn_value **out = slots_for(b, node->output_count, usual_out);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != RN_ABSENT)
            in[i] = look_up(lowering, node->inputs[i]);

    lowering->model->format->lower(b, node, in, out);

    for (int i = 0; i < node->output_count; i++) {
        if (node->outputs[i] == RN_ABSENT)
            continue;
        rn_require(b, out[i], "the operator has no output number %d", i);
        lowering->bindings[node->outputs[i]] = out[i];
    }
}

static void lower_nodes(rn_builder *b, void *context)
{
    rn_hold *hold = context;
    for (; hold->position < hold->graph->node_count; hold->position++)
        lower_node(rn_lowering_of(b), &hold->graph->nodes[hold->position]);
}

/* A subgraph may be lowered again, and must not look as if it still held this call's values. */
static void unbind(rn_lowering *lowering, const rn_source_graph *graph)
{
    for (int i = 0; i < graph->node_count; i++)
        for (int k = 0; k < graph->nodes[i].output_count; k++)
            if (graph->nodes[i].outputs[k] != RN_ABSENT)
                lowering->bindings[graph->nodes[i].outputs[k]] = NULL;
}

void rn_lower_graph(rn_builder *b, const rn_source_graph *graph, rn_value *const *in,
                    rn_value **out)
{
    rn_lowering *lowering = rn_lowering_of(b);
    if (lowering->depth > RN_MAX_NESTING)
        rn_refuse(b, "subgraphs nest more than %d deep", RN_MAX_NESTING);
    for (int i = 0; i < graph->input_count; i++)
        if (graph->inputs[i] != RN_ABSENT)
            lowering->bindings[graph->inputs[i]] = in[i];

    const char *name = b->name;
    rn_hold hold = {.graph = graph, .outer = lowering->holds};
    lowering->holds = &hold;
    lowering->depth++;
    rn_status status = rn_build(b, lower_nodes, &hold);
    lowering->depth--;
    lowering->holds = hold.outer;
    b->name = name;
    if (status != RN_OK) {
        const rn_source_node *node = &graph->nodes[hold.position];
        rn_reraise(b, rn_fail_within(status, "%s '%s'", node->op, node->name));
    }

    for (int i = 0; i < graph->output_count; i++)
        out[i] = look_up(lowering, graph->outputs[i]);
    unbind(lowering, graph);
}

static rn_value **state_slot(rn_builder *b, int slot)
{
    rn_lowering *lowering = rn_lowering_of(b);
    rn_require(b, slot >= 0 && slot < lowering->model->state_count, "there is no variable %d",
               slot);
    return &lowering->state[slot];
}

rn_value *rn_state_get(rn_builder *b, int slot)
{
    return *state_slot(b, slot);
}

void rn_state_set(rn_builder *b, int slot, rn_value *value)
{
    *state_slot(b, slot) = value;
}

typedef struct {
    rn_lowering *lowering;
    void (*visit)(void *context, rn_value *value);
    void *context;
} live_search;

static void visit_values(const live_search *search, rn_value *const *values, int count)
{
    for (int i = 0; i < count; i++) {
        if (!values[i] || rn_is_nothing(values[i]))
            continue;
        if (rn_is_sequence(values[i]))
            visit_values(search, values[i]->producer->in, values[i]->producer->in_count);
        else
            search->visit(search->context, values[i]);
    }
}

static void visit_binding(void *context, int number)
{
    const live_search *search = context;
    visit_values(search, &search->lowering->bindings[number], 1);
}

void rn_lowering_live(rn_lowering *lowering, void (*visit)(void *context, rn_value *value),
                      void *context)
{
    live_search search = {lowering, visit, context};
    visit_values(&search, lowering->state, lowering->model->state_count);
    for (const rn_hold *hold = lowering->holds; hold; hold = hold->outer) {
        visit_values(&search, hold->values, hold->count);
        if (!hold->graph)
            continue;
        for (int i = hold->position; i < hold->graph->node_count; i++)
            rn_source_reads(&hold->graph->nodes[i], visit_binding, &search);
        for (int i = 0; i < hold->graph->output_count; i++)
            visit_binding(&search, hold->graph->outputs[i]);
    }
}
