/* edit.c: tidying, copying and checking whole graphs. */
#include "graph/edit.h"

#include <stdlib.h>
#include <string.h>

#include "graph/walk.h"

/* A constant that has been evaluated, and is no larger than this, is copied as its numbers. */
#define LITERAL_BYTES 4096

static rn_value *follow_replacements(rn_value *value)
{
    rn_value *end = value;
    while (end && end->replacement)
        end = end->replacement;
    while (value != end) { /* shorten the chain for the next reader */
        rn_value *next = value->replacement;
        value->replacement = end;
        value = next;
    }
    return end;
}

typedef enum { UNSEEN, NEEDED, PLACED } progress;

typedef struct {
    uint8_t *progress; /* by node id */
    rn_node **order;
    int count;
} sorting;

static bool is_needed(void *context, const rn_value *value)
{
    return !value->producer || ((sorting *)context)->progress[value->producer->id] >= NEEDED;
}

static rn_status mark_needed(void *context, rn_value *value)
{
    ((sorting *)context)->progress[value->producer->id] = NEEDED;
    return RN_OK;
}

static bool is_placed(void *context, const rn_value *value)
{
    return !value->producer || ((sorting *)context)->progress[value->producer->id] == PLACED;
}

static rn_status place(void *context, rn_value *value)
{
    sorting *s = context;
    s->progress[value->producer->id] = PLACED;
    s->order[s->count++] = value->producer;
    return RN_OK;
}

static rn_status sort_nodes(rn_graph *graph, rn_arena *scratch)
{
    sorting s = {.progress = RN_ARENA_NEW(scratch, uint8_t, (size_t)graph->node_count),
                 .order = RN_ARENA_NEW(scratch, rn_node *, (size_t)graph->node_count)};
    if (!s.progress || !s.order)
        return RN_ERR_MEMORY;
    for (int i = 0; i < graph->output_count; i++)
        RN_TRY(rn_walk(graph->outputs[i], &(rn_visitor){is_needed, mark_needed, &s}, scratch));
    for (int i = 0; i < graph->node_count; i++)
        if (s.progress[i] == NEEDED)
            RN_TRY(rn_walk(graph->nodes[i]->out[0], &(rn_visitor){is_placed, place, &s}, scratch));

    graph->node_count = s.count;
    for (int i = 0; i < s.count; i++) {
        graph->nodes[i] = s.order[i];
        graph->nodes[i]->id = i;
        rn_node_mark_constants(graph->nodes[i]);
    }
    return RN_OK;
}

static void forget_users(rn_value *const *values, int count)
{
    for (int i = 0; i < count; i++) {
        if (values[i]) {
            values[i]->users = NULL;
            values[i]->user_count = 0;
            values[i]->is_output = false;
        }
    }
}

static size_t count_users(const rn_graph *graph)
{
    size_t total = 0;
    for (int i = 0; i < graph->node_count; i++) {
        const rn_node *node = graph->nodes[i];
        total += (size_t)node->in_count;
        for (int k = 0; k < node->in_count; k++)
            if (node->in[k])
                node->in[k]->user_count++;
    }
    return total;
}

/* All lists of users share one array, which the next tidying reuses. */
static void list_users(rn_builder *b)
{
    rn_graph *graph = b->graph;
    size_t total = count_users(graph);
    if (total > graph->user_capacity) {
        graph->user_lists = RN_NEW(b, rn_node *, (int64_t)total);
        graph->user_capacity = total;
    }
    rn_node **unused = graph->user_lists;
    for (int i = 0; i < graph->node_count; i++) {
        rn_node *node = graph->nodes[i];
        for (int k = 0; k < node->in_count; k++) {
            rn_value *value = node->in[k];
            if (!value)
                continue;
            if (!value->users) {
                value->users = unused;
                unused += value->user_count;
                value->user_count = 0;
            }
            value->users[value->user_count++] = node;
        }
    }
}

static void redirect(rn_value **values, int count)
{
    for (int i = 0; i < count; i++)
        values[i] = follow_replacements(values[i]);
    forget_users(values, count);
}

void rn_graph_tidy(rn_builder *b)
{
    rn_graph *graph = b->graph;
    forget_users(graph->inputs, graph->input_count);
    redirect(graph->outputs, graph->output_count);
    for (int i = 0; i < graph->node_count; i++) {
        rn_node *node = graph->nodes[i];
        redirect(node->in, node->in_count);
        forget_users(node->out, node->out_count);
    }

    rn_arena scratch = {0};
    rn_status status = sort_nodes(graph, &scratch);
    rn_arena_free(&scratch);
    rn_check(b, status);

    list_users(b);
    for (int i = 0; i < graph->output_count; i++)
        graph->outputs[i]->is_output = true;
}

typedef struct {
    rn_builder *b;
    rn_value **copies;
} importing;

static rn_value *copy_data(rn_builder *b, const rn_value *value)
{
    rn_value *copy = value->borrowed ? rn_new_value(b, value->type, value->shape)
                                     : rn_constant(b, value->type, value->shape, value->data);
    if (value->borrowed)
        copy->data = value->data;
    copy->constant = true;
    copy->from_shape = value->from_shape;
    copy->borrowed = value->borrowed;
    copy->mapped = value->mapped;
    copy->has_key = value->has_key;
    copy->key = value->key;
    return copy;
}

static bool is_copied(void *context, const rn_value *value)
{
    importing *im = context;
    if (!im->copies[value->id] && value->data &&
        (!value->producer || rn_byte_size(value) <= LITERAL_BYTES))
        im->copies[value->id] = copy_data(im->b, value);
    return im->copies[value->id];
}

static rn_status copy_producer(void *context, rn_value *value)
{
    importing *im = context;
    const rn_node *node = value->producer;
    if (!node)
        return rn_fail(RN_ERR_MODEL, "a subgraph reads a tensor that is not in its scope");

    rn_node *copy =
        rn_new_node(im->b, node->op, node->attrs, node->in, node->in_count, &node->expr);
    copy->name = node->name;
    copy->own_count = node->own_count;
    for (int i = 0; i < node->in_count; i++)
        copy->in[i] = node->in[i] ? im->copies[node->in[i]->id] : NULL;
    for (int i = 0; i < node->out_count; i++) {
        const rn_value *out = node->out[i];
        rn_add_output(im->b, copy, out->type, out->shape);
        copy->out[i]->from_shape = out->from_shape;
        if (!im->copies[out->id])
            im->copies[out->id] = copy->out[i];
    }
    rn_append_node(im->b, copy);
    return RN_OK;
}

rn_value *rn_graph_import(rn_builder *b, const rn_value *value, rn_value **copies)
{
    importing im = {b, copies};
    rn_check(b, rn_walk(value, &(rn_visitor){is_copied, copy_producer, &im}, &b->graph->arena));
    return copies[value->id];
}

static bool same_kind(rn_type a, rn_type b)
{
    return a == b || (rn_compute_type(a) == RN_F32 && rn_compute_type(b) == RN_F32);
}

static void check_order(rn_builder *b, const rn_graph *graph, const rn_node *node)
{
    for (int k = 0; k < node->in_count; k++) {
        const rn_node *from = node->in[k] ? node->in[k]->producer : NULL;
        rn_require(b, !from || (from->id < node->id && graph->nodes[from->id] == from),
                   "%s '%s' comes before its input %d", node->op->name,
                   node->name ? node->name : "", k);
    }
}

static void infer_again(rn_builder *b, const rn_node *node)
{
    const rn_node *again = node->expr.count > 0
                               ? rn_emit_fused(b, node->op, node->attrs, node->in, node->in_count,
                                               node->own_count, &node->expr, node->out[0]->type)
                               : rn_emit(b, node->op, node->attrs, node->in, node->in_count);
    bool same = again->out_count == node->out_count;
    for (int i = 0; same && i < node->out_count; i++)
        same = rn_shape_equal(&again->out[i]->shape, &node->out[i]->shape) &&
               same_kind(again->out[i]->type, node->out[i]->type);
    if (node->op->is_view)
        same = same && rn_byte_size(node->in[0]) == rn_byte_size(node->out[0]);
    rn_require(b, same, "the outputs of %s '%s' break its shape rule", node->op->name,
               node->name ? node->name : "");
}

/* Works on a copy, because shape rules add values and may fold constants. */
static void verify(rn_builder *b, void *context)
{
    const rn_graph *graph = context;
    for (int i = 0; i < graph->node_count; i++)
        check_order(b, graph, graph->nodes[i]);

    rn_value **copies = RN_NEW(b, rn_value *, graph->value_count);
    for (int i = 0; i < graph->input_count; i++)
        copies[graph->inputs[i]->id] = rn_input(b, graph->inputs[i]->type, graph->inputs[i]->shape);
    for (int i = 0; i < graph->output_count; i++)
        rn_graph_import(b, graph->outputs[i], copies);
    for (int i = 0, count = b->graph->node_count; i < count; i++)
        infer_again(b, b->graph->nodes[i]);
}

rn_status rn_graph_verify(const rn_graph *graph)
{
    rn_graph copy = {0};
    rn_status status = rn_build(&(rn_builder){.graph = &copy}, verify, (void *)graph);
    rn_graph_free(&copy);
    return status;
}
