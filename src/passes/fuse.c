/* fuse.c: joins maps to each other, and to the epilogues of the nodes that feed them.
 *
 * Walking up from the outputs, a map joins a group if all of its readers are in that group, and
 * starts one otherwise. So chains and diamonds come together, and nothing is computed twice. A node
 * that takes an epilogue joins on the same terms, one to a group. Each group becomes one node. No
 * cycle can arise, since only the last result of a group is read from outside it. */
#include "ops/reshape.h"
#include "passes/match.h"
#include "passes/pass.h"
#include "passes/terms.h"

typedef struct member member;

typedef struct {
    member *first;       /* the maps, producers first */
    const rn_node *last; /* whose result is the group's */
    const rn_node *host; /* whose epilogue the maps become, or NULL */
    int term_count;      /* at most, besides those that read the operands and the host */
    int operand_count;
    const rn_value *operands[RN_MAX_FUSED_INPUTS]; /* read from memory */
} group;

/* One for each node. */
struct member {
    const rn_node *node;
    group *group;
    member *next;
    const rn_node *origin; /* a possible host: the node, or one that it stems from through maps */
    bool only_maps_read, is_slow;
    int term; /* of the map's result, while its group is being written */
};

typedef struct {
    rn_pass *pass;
    rn_builder *b;
    member *members;
} fusion;

static bool is_map(const rn_node *node)
{
    return node->op == &rn_op_map && !node->out[0]->constant && rn_count(node->out[0]) > 0;
}

static bool can_host(const rn_node *node)
{
    return node->op->takes_epilogue && node->expr.count == 0 && !node->out[0]->constant;
}

static bool becomes_term(const fusion *f, const rn_value *value)
{
    return value->constant && rn_count(value) == 1 && rn_is_known(f->b, value);
}

static rn_type_set types_in(const rn_node *node)
{
    rn_type_set types = rn_only_type(node->out[0]->type);
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && !node->in[i]->constant)
            types |= rn_only_type(node->in[i]->type);
    for (int t = 0; t < node->expr.count; t++)
        types |= rn_only_type(node->expr.terms[t].type);
    return types;
}

/* ---- Forming groups ---- */

static bool only_maps_read(const rn_value *value)
{
    for (int i = 0; i < value->user_count; i++)
        if (value->users[i]->op != &rn_op_map)
            return false;
    return !value->is_output;
}

/* Whether the map ends the requantisation of an integer sum. Back ends have a fast path for that
 * epilogue, so nothing is added to it. */
static bool requantizes(const member *m)
{
    rn_type type = m->node->out[0]->type;
    return m->origin && rn_type_is_integer(m->origin->out[0]->type) && rn_type_is_integer(type) &&
           rn_type_size(type) < rn_type_size(m->origin->out[0]->type);
}

static const rn_node *find_origin(const fusion *f, const rn_node *node)
{
    if (!is_map(node))
        return can_host(node) ? node : NULL;
    for (int i = 0; i < node->in_count; i++) {
        const rn_value *input = node->in[i];
        const member *from = input->producer ? &f->members[input->producer->id] : NULL;
        if (from && from->origin && !requantizes(from) &&
            rn_count(input) == rn_count(node->out[0]) && from->only_maps_read)
            return from->origin;
    }
    return NULL;
}

/* The group that holds every reader of `value`, or NULL. */
static group *group_of_readers(const fusion *f, const rn_value *value)
{
    if (value->is_output || value->user_count == 0)
        return NULL;
    group *g = f->members[value->users[0]->id].group;
    for (int i = 1; g && i < value->user_count; i++)
        if (f->members[value->users[i]->id].group != g)
            return NULL;
    return g;
}

static void remove_operand(group *g, const rn_value *value)
{
    for (int i = 0; i < g->operand_count; i++)
        if (g->operands[i] == value)
            g->operands[i] = g->operands[--g->operand_count];
}

static bool add_operand(group *g, const rn_value *value)
{
    for (int i = 0; i < g->operand_count; i++)
        if (g->operands[i] == value)
            return true;
    if (g->operand_count + (g->host ? g->host->in_count : 0) >= RN_MAX_FUSED_INPUTS)
        return false;
    g->operands[g->operand_count++] = value;
    return true;
}

/* Integers and floats that are narrower than the types that arithmetic has are rounded as they are
 * stored, and an expression has to do the same. For 16-bit floats more precision does no harm. */
static bool rounds_when_stored(rn_type type)
{
    return type != rn_compute_type(type) && type != RN_F16 && type != RN_BF16;
}

/* Adds a map to a group unless that would outgrow the limits. */
static bool add_map(fusion *f, group *g, const rn_node *map)
{
    group grown = *g;
    remove_operand(&grown, map->out[0]);
    grown.term_count += rounds_when_stored(map->out[0]->type);
    for (int t = 0; t < map->expr.count; t++) {
        const rn_term *term = &map->expr.terms[t];
        if (term->op != RN_EXPR_INPUT || becomes_term(f, map->in[term->input]))
            grown.term_count++;
        else if (!add_operand(&grown, map->in[term->input]))
            return false;
    }
    /* One term is kept for a host's result, and one for rn_terms_finish. */
    if (grown.term_count + grown.operand_count + 2 > RN_EXPR_MAX_TERMS)
        return false;

    member *m = &f->members[map->id];
    m->group = g;
    m->next = g->first;
    *g = grown;
    g->first = m;
    return true;
}

/* Whether a map is worth repeating for each element that it is broadcast to: it is one cheap
 * operation, and would otherwise be a step of its own. */
static bool is_worth_repeating(const rn_node *map)
{
    for (int i = 0; i < map->in_count; i++)
        if (rn_invites_fusion(map->in[i]))
            return false;
    rn_expr_op op = rn_map_operation(map);
    return op == RN_EXPR_ADD || op == RN_EXPR_SUB || op == RN_EXPR_MUL || op == RN_EXPR_NEG ||
           op == RN_EXPR_NOT;
}

static bool should_join(const member *m, const group *g)
{
    if (rn_count(m->node->out[0]) != rn_count(g->last->out[0]))
        return is_worth_repeating(m->node);
    /* A chain that may outgrow one expression is best cut at bytes, which are cheap to store. */
    if (rn_type_bits(m->node->out[0]->type) == 8 && rn_type_is_integer(m->node->out[0]->type) &&
        g->term_count > RN_EXPR_MAX_TERMS / 2)
        return false;
    /* If the group has a host already, the map had better go to its own. */
    return !requantizes(m) && !(g->host && m->origin);
}

static bool is_slow(const fusion *f, const group *g)
{
    return f->members[g->last->id].is_slow;
}

static void place_map(fusion *f, const rn_node *map)
{
    group *g = group_of_readers(f, map->out[0]);
    const member *m = &f->members[map->id];
    if (g && m->is_slow == is_slow(f, g) && should_join(m, g) && add_map(f, g, map))
        return;
    g = RN_SCRATCH(f->pass, group, 1);
    g->last = map;
    add_map(f, g, map); /* a map that is too large by itself stays as it is */
}

/* Of several possible hosts this takes the latest, whose other operands are ready when it runs. */
static void place_host(fusion *f, const rn_node *node)
{
    group *g = group_of_readers(f, node->out[0]);
    if (!g || g->host || !rn_shape_equal(&node->out[0]->shape, &g->last->out[0]->shape) ||
        g->operand_count - 1 + node->in_count > RN_MAX_FUSED_INPUTS ||
        (is_slow(f, g) && !f->members[node->id].is_slow))
        return;
    remove_operand(g, node->out[0]);
    g->host = node;
}

/* ---- Writing a group as one node ---- */

typedef struct {
    const fusion *f;
    const group *group;
    rn_terms terms;
    rn_value *in[RN_MAX_FUSED_INPUTS];
    int in_count, own_count;
} writer;

static int write_constant(writer *w, rn_value *value)
{
    rn_term term = {.op = RN_EXPR_CONSTANT, .type = rn_compute_type(value->type)};
    const void *data = rn_read(w->f->b, rn_unshaped(value));
    if (rn_type_is_float(value->type))
        term.real = rn_load_float(value->type, data, 0);
    else
        term.integer = rn_load_int(value->type, data, 0);
    return rn_terms_add(&w->terms, term);
}

static int write_operand(writer *w, rn_value *value)
{
    const rn_node *producer = value->producer;
    rn_type type = rn_compute_type(value->type);
    if (producer && w->f->members[producer->id].group == w->group)
        return w->f->members[producer->id].term;
    if (producer && producer == w->group->host)
        return rn_terms_add(&w->terms, (rn_term){.op = RN_EXPR_RESULT, .type = type});
    if (becomes_term(w->f, value))
        return write_constant(w, value);

    value = rn_current(value);
    int input = w->own_count;
    while (input < w->in_count && w->in[input] != value)
        input++;
    if (input == w->in_count)
        w->in[w->in_count++] = value;
    return rn_terms_add(&w->terms, (rn_term){.op = RN_EXPR_INPUT, .type = type, .input = input});
}

static int write_map(writer *w, const rn_node *map)
{
    int numbers[RN_EXPR_MAX_TERMS], result = 0;
    for (int t = 0; t < map->expr.count; t++) {
        rn_term term = map->expr.terms[t];
        for (int i = 0; i < rn_expr_arity(term.op); i++)
            term.args[i] = numbers[term.args[i]];
        result = numbers[t] = term.op == RN_EXPR_INPUT ? write_operand(w, map->in[term.input])
                                                       : rn_terms_add(&w->terms, term);
    }

    rn_type type = map->out[0]->type;
    if (map == w->group->last || !rounds_when_stored(type))
        return result;
    rn_term cast = {RN_EXPR_CAST, rn_compute_type(type), .args = {result}, .cast_to = type};
    return rn_terms_add(&w->terms, cast);
}

static rn_value *write_group(const fusion *f, const group *g)
{
    writer w;
    w.f = f;
    w.group = g;
    w.terms.count = 0;
    w.in_count = w.own_count = g->host ? g->host->in_count : 0;
    for (int i = 0; i < w.own_count; i++)
        w.in[i] = rn_current(g->host->in[i]);

    int result = 0;
    for (member *m = g->first; m; m = m->next)
        result = m->term = write_map(&w, m->node);
    rn_expr expr = rn_terms_finish(&w.terms, result);

    const rn_node *model = g->host ? g->host : g->last;
    const rn_value *old = g->last->out[0];
    f->b->name = model->name;
    rn_node *fused = rn_emit_fused(f->b, model->op, model->attrs, w.in, w.in_count, w.own_count,
                                   &expr, old->type);
    /* A constant that became a term may have been what raised the rank. */
    return rn_reshape(f->b, fused->out[0], old->shape);
}

void rn_fuse(rn_pass *pass, rn_type_set slow_types)
{
    const rn_graph *graph = pass->b->graph;
    int count = graph->node_count;
    fusion f = {pass, pass->b, RN_SCRATCH(pass, member, count)};
    for (int n = 0; n < count; n++) {
        f.members[n].node = graph->nodes[n];
        f.members[n].only_maps_read = only_maps_read(graph->nodes[n]->out[0]);
        f.members[n].is_slow = types_in(graph->nodes[n]) & slow_types;
        f.members[n].origin = find_origin(&f, graph->nodes[n]);
    }
    for (int n = count - 1; n >= 0; n--) {
        if (is_map(graph->nodes[n]))
            place_map(&f, graph->nodes[n]);
        else if (can_host(graph->nodes[n]))
            place_host(&f, graph->nodes[n]);
    }
    for (int n = 0; n < count; n++) {
        const group *g = f.members[n].group;
        if (g && g->last == f.members[n].node)
            g->last->out[0]->replacement = write_group(&f, g);
    }
    rn_finish_edits(pass);
}
