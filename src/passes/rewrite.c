/* rewrite.c: the sweep that applies rules and keeps count of each value's readers meanwhile. */
#include "passes/rewrite.h"

#include <assert.h>
#include <string.h>

#include "ops/map.h"
#include "passes/twins.h"

typedef struct {
    rn_node **nodes;
    size_t count, capacity;
} node_stack;

/* The rules for one operator, in order. */
typedef struct rule_list {
    const rn_rule *rule;
    struct rule_list *next_rule, *next_op;
} rule_list;

typedef struct {
    rn_pass *pass;
    rule_list *rules;
    rn_twins twins;
    node_stack pending; /* made by rules and not yet visited */
    node_stack dying;   /* no longer read, but still counted as readers */
    int first_new;      /* the id of the first node made during the sweep */
    bool edited;
} sweep;

static void push(sweep *s, node_stack *stack, rn_node *node)
{
    if (stack->count == stack->capacity) {
        stack->capacity = 2 * stack->capacity + 32;
        rn_node **larger = RN_SCRATCH(s->pass, rn_node *, stack->capacity);
        if (stack->count)
            memcpy(larger, stack->nodes, stack->count * sizeof *larger);
        stack->nodes = larger;
    }
    stack->nodes[stack->count++] = node;
}

static bool is_live(const rn_node *node)
{
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i]->user_count > 0 || node->out[i]->is_output)
            return true;
    return false;
}

/* Takes the dying nodes off their inputs' counts, and so on upwards. */
static void bury(sweep *s)
{
    while (s->dying.count > 0) {
        const rn_node *node = s->dying.nodes[--s->dying.count];
        for (int i = 0; i < node->in_count; i++) {
            rn_value *input = rn_current(node->in[i]);
            if (input && --input->user_count == 0 && input->producer && !is_live(input->producer))
                push(s, &s->dying, input->producer);
        }
    }
}

static void replace(sweep *s, rn_node *node, rn_value *replacement)
{
    rn_value *old = node->out[0];
    assert(replacement->type == old->type && rn_shape_equal(&replacement->shape, &old->shape));
    if (old->from_shape && replacement->producer && replacement->producer->id >= s->first_new)
        replacement->from_shape = true;
    old->replacement = replacement;
    replacement->user_count += old->user_count;
    replacement->is_output |= old->is_output;
    old->user_count = 0;
    old->is_output = false;
    push(s, &s->dying, node);
    s->edited = true;
}

/* Counts the nodes from `first` on as readers, and queues them so that the earliest is next. */
static void adopt_new_nodes(sweep *s, int first)
{
    const rn_graph *graph = s->pass->b->graph;
    for (int n = graph->node_count - 1; n >= first; n--) {
        rn_node *node = graph->nodes[n];
        s->edited = true;
        if (!is_live(node))
            continue;
        for (int i = 0; i < node->in_count; i++)
            if (node->in[i])
                node->in[i]->user_count++;
        push(s, &s->pending, node);
    }
}

static rule_list **rules_for(rule_list **list, const rn_op *op)
{
    while (*list && (*list)->rule->op != op)
        list = &(*list)->next_op;
    return list;
}

static void add_rule(sweep *s, const rn_rule *rule)
{
    rule_list **end = rules_for(&s->rules, rule->op);
    while (*end)
        end = &(*end)->next_rule;
    *end = RN_SCRATCH(s->pass, rule_list, 1);
    (*end)->rule = rule;
}

static rn_value *apply_rules(sweep *s, const rn_node *node)
{
    bool has_epilogue = node->expr.count > 0 && node->op != &rn_op_map;
    if (has_epilogue || rn_count(node->out[0]) == 0)
        return NULL;

    for (const rule_list *each = *rules_for(&s->rules, node->op); each; each = each->next_rule) {
        const rn_rule *rule = each->rule;
        if ((node->out[0]->constant && !rule->on_constants) ||
            (rule->once && node->id >= s->first_new))
            continue;
        rn_value *replacement = rule->apply(s->pass->b, node);
        if (replacement)
            return replacement;
    }
    return NULL;
}

static void visit(sweep *s, rn_node *node)
{
    if (!is_live(node))
        return;
    for (int i = 0; i < node->in_count; i++)
        node->in[i] = rn_current(node->in[i]);
    if (node->out_count != 1)
        return;

    rn_builder *b = s->pass->b;
    b->name = node->name;
    int first = b->graph->node_count;
    rn_value *replacement = apply_rules(s, node);
    if (!replacement)
        replacement = rn_find_twin(&s->twins, node);
    if (replacement)
        replace(s, node, replacement);
    adopt_new_nodes(s, first);
    bury(s);
}

void rn_rewrite(rn_pass *pass, const rn_rule *const *families)
{
    const rn_graph *graph = pass->b->graph;
    sweep s = {.pass = pass, .twins = rn_twins_new(pass)};
    for (const rn_rule *const *family = families; *family; family++)
        for (const rn_rule *rule = *family; rule->op; rule++)
            add_rule(&s, rule);

    s.first_new = graph->node_count;
    for (int n = 0; n < s.first_new; n++) {
        visit(&s, graph->nodes[n]);
        while (s.pending.count > 0)
            visit(&s, s.pending.nodes[--s.pending.count]);
    }
    if (s.edited)
        rn_finish_edits(pass);
}
