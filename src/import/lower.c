/* lower.c: walks a source graph and has the format lower each node. */
#include "import/lowering.h"
#include "ops/unpack.h"

#include "import/order.h"

#define NODES_BETWEEN_POLLS 16

void rn_lowering_start(rn_lowering *lowering)
{
    lowering->b.graph->arena.limits = &lowering->model->limits;
    lowering->copies = 1;
    lowering->bindings = RN_NEW(&lowering->b, rn_value *, lowering->model->value_count);
    lowering->state = RN_NEW(&lowering->b, rn_value *, lowering->model->state_count);
}

void rn_lowering_count(rn_lowering *lowering)
{
    rn_builder *b = &lowering->b;
    if (++lowering->nodes_lowered % NODES_BETWEEN_POLLS == 0)
        rn_check(b, rn_poll(&lowering->cancellation));
    rn_check(b, rn_limit_check(&lowering->model->limits, RN_LIMIT_NODES,
                               (double)lowering->nodes_lowered, "the model's loops unroll to"));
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
    rn_lowering_count(lowering);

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
    rn_check(b, rn_model_check_nesting(lowering->model, lowering->depth));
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

bool rn_state_has_capacity(rn_builder *b)
{
    return rn_lowering_of(b)->has_capacity;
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

struct rn_last_read {
    const rn_source_graph *owner;
    int position; /* of the owner's last node that reads the value; past them all for an output */
};

typedef struct {
    struct rn_last_read *all, now;
} read_search;

static void note_read(void *context, int number)
{
    const read_search *search = context;
    if (search->all[number].owner == search->now.owner)
        search->all[number] = search->now;
}

static void note_values(const read_search *search, const int *numbers, int count)
{
    for (int i = 0; i < count; i++)
        if (numbers[i] != RN_ABSENT)
            search->all[numbers[i]] = (struct rn_last_read){search->now.owner, -1};
}

static void find_last_reads(rn_lowering *lowering, const rn_source_graph *graph)
{
    if (!lowering->last_reads)
        lowering->last_reads =
            RN_NEW(&lowering->b, struct rn_last_read, lowering->model->value_count);
    read_search search = {lowering->last_reads, {graph}};
    note_values(&search, graph->inputs, graph->input_count);
    for (; search.now.position < graph->node_count; search.now.position++) {
        const rn_source_node *node = &graph->nodes[search.now.position];
        rn_source_reads(node, note_read, &search);
        note_values(&search, node->outputs, node->output_count);
    }
    for (int i = 0; i < graph->output_count; i++)
        note_read(&search, graph->outputs[i]);
}

static void visit_bindings(const live_search *search, const int *numbers, int count, int position)
{
    for (int i = 0; i < count; i++)
        if (numbers[i] != RN_ABSENT &&
            search->lowering->last_reads[numbers[i]].position >= position)
            visit_values(search, &search->lowering->bindings[numbers[i]], 1);
}

/* The graph's inputs count as the results of a node before the first. */
static void visit_graph(const live_search *search, rn_hold *hold)
{
    const rn_source_graph *graph = hold->graph;
    if (hold->visited == 0) {
        find_last_reads(search->lowering, graph);
        visit_bindings(search, graph->inputs, graph->input_count, hold->position);
        hold->visited++;
    }
    for (; hold->visited <= hold->position; hold->visited++) {
        const rn_source_node *node = &graph->nodes[hold->visited - 1];
        visit_bindings(search, node->outputs, node->output_count, hold->position);
    }
}

void rn_lowering_live(rn_lowering *lowering, void (*visit)(void *context, rn_value *value),
                      void *context)
{
    live_search search = {lowering, visit, context};
    visit_values(&search, lowering->state, lowering->model->state_count);
    for (rn_hold *hold = lowering->holds; hold; hold = hold->outer) {
        if (hold->graph)
            visit_graph(&search, hold);
        else if (hold->count > 0)
            visit_values(&search, hold->values + hold->visited, hold->count - hold->visited);
        if (hold->only_grows)
            hold->visited = hold->count;
    }
}
