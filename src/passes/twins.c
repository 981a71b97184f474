/* twins.c: a hash table of nodes. It forgets some when it is crowded, so its time is bounded. */
#include "passes/twins.h"

#include <string.h>

#include "ops/copy.h"
#include "passes/match.h"
#include "passes/terms.h"

#define MAX_PROBES 8

struct rn_twin_slot {
    uint32_t hash;
    int node; /* the node's id plus 1; 0 in a free slot */
};

rn_twins rn_twins_new(rn_pass *pass)
{
    size_t size = 64;
    while (size < 3 * (size_t)pass->b->graph->node_count)
        size *= 2;
    return (rn_twins){pass, RN_SCRATCH(pass, struct rn_twin_slot, size), (uint32_t)(size - 1)};
}

/* Lowering makes a new value for each literal number, so those compare by content. */
static bool is_literal(const rn_value *value)
{
    return value->constant && !value->producer && !value->from_shape && rn_count(value) == 1;
}

static uint64_t mix(uint64_t hash, int64_t number)
{
    return (hash + (uint64_t)number + 1) * 0x9E3779B97F4A7C15u;
}

static uint32_t hash_node(const rn_node *node)
{
    uint64_t hash = mix((uint64_t)node->op->name[0], node->op->name[2]);
    for (int i = 0; i < node->in_count; i++) {
        const rn_value *input = node->in[i];
        if (input)
            hash = mix(hash, is_literal(input) ? -1 - *(const uint8_t *)input->data : input->id);
    }
    if (node->expr.count > 0)
        hash = mix(hash, node->expr.terms[node->expr.count - 1].op);
    if (node->op == &rn_op_copy) { /* a split reads one value many times */
        const rn_copy_attrs *copy = node->attrs;
        for (int k = 0; k < copy->shape.rank; k++)
            hash = mix(hash, copy->start[k]);
    }
    return (uint32_t)(hash >> 32);
}

static bool same_input(const rn_value *x, const rn_value *y)
{
    return x == y || (x && y && is_literal(x) && is_literal(y) && rn_same_form(x, y) &&
                      memcmp(x->data, y->data, rn_type_size(x->type)) == 0);
}

static bool same_expression(const rn_expr *x, const rn_expr *y)
{
    for (int t = 0; t < x->count && t < y->count; t++)
        if (!rn_same_term(&x->terms[t], &y->terms[t]))
            return false;
    return x->count == y->count;
}

/* Equal attributes may differ in their padding and unused entries; their descriptions do not. A
 * view's attributes are the form of its result, which has been compared. */
static bool same_attributes(rn_pass *pass, const rn_node *x, const rn_node *y)
{
    if (!x->op->describe || x->op->is_view || memcmp(x->attrs, y->attrs, x->op->attrs_size) == 0)
        return true;
    const rn_node *nodes[] = {x, y};
    for (int i = 0; i < 2; i++) {
        rn_text_clear(&pass->texts[i]);
        x->op->describe(nodes[i], &pass->texts[i]);
        rn_check(pass->b, rn_text_status(&pass->texts[i]));
    }
    return strcmp(rn_text_string(&pass->texts[0]), rn_text_string(&pass->texts[1])) == 0;
}

static bool are_twins(rn_pass *pass, const rn_node *x, const rn_node *y)
{
    if (x->op != y->op || x->in_count != y->in_count || !rn_same_form(x->out[0], y->out[0]))
        return false;
    for (int i = 0; i < x->in_count; i++)
        if (!same_input(x->in[i], y->in[i]))
            return false;
    return x->out[0]->from_shape == y->out[0]->from_shape && same_expression(&x->expr, &y->expr) &&
           same_attributes(pass, x, y);
}

rn_value *rn_find_twin(rn_twins *twins, const rn_node *node)
{
    uint32_t hash = hash_node(node);
    struct rn_twin_slot *slot = NULL;
    for (uint32_t probe = 0; probe < MAX_PROBES; probe++) {
        slot = &twins->slots[(hash + probe) & twins->mask];
        if (slot->node == 0)
            break;
        if (slot->hash != hash)
            continue;
        const rn_node *other = twins->pass->b->graph->nodes[slot->node - 1];
        rn_value *result = other->out[0];
        if ((result->user_count > 0 || result->is_output) && are_twins(twins->pass, node, other))
            return result;
    }
    *slot = (struct rn_twin_slot){hash, node->id + 1};
    return NULL;
}
