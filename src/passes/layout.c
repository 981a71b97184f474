/* layout.c: changes the order of axes where that saves copies.
 *
 * Each transpose suggests an order for the tensors on either side of it. That order is spread to
 * all the nodes around that can work in it, which makes a region. Turning the region cancels some
 * transposes at its border and needs new ones elsewhere, so the part of it that is turned is the
 * one with the least cost, and none if nothing is gained.
 *
 * No node or value is looked at more than a few times, so the time is linear but for a sort. The
 * costs only steer: a node that is turned gets transposes on all sides, and is right in any case.
 */
#include <stdlib.h>

#include "ops/copy.h"
#include "ops/matmul.h"
#include "ops/reshape.h"
#include "passes/match.h"
#include "passes/pass.h"
#include "passes/permute.h"

/* How many regions may try to take in one node or value. */
#define MAX_TRIES 4

/* Work is counted in elements copied. Starting a step is worth this many. */
#define STEP_WORK 4096

/* A gain that decides only between otherwise equal choices. */
#define TIE_BREAK 1

typedef struct {
    int64_t copies, work;
} cost;

typedef enum {
    SOURCE_FIXED,   /* the new order takes a new transpose */
    SOURCE_AT_HAND, /* such a transpose is there for another reader */
    SOURCE_ABSORBS, /* a copy that could as well write the new order */
    SOURCE_CANCELS, /* a copy from the new order */
} source_kind;

/* A value in or at the border of a region. */
typedef struct edge {
    rn_value *value;
    rn_order order;
    int region, tries;
    struct edge *next;

    source_kind source;
    cost source_saving; /* if nothing needs the old order any more */
    cost reader_saving; /* if it is made in the new order */
    bool turned;        /* whether it is */
    int old_readers;    /* that need the old order; copies read any */
    int new_readers;
} edge;

typedef struct {
    rn_node *node;
    rn_order in, out;
    int region, tries;
    bool taken; /* turned; or, for a copy, changed by a region next to it */
    bool cancelled;
} member;

typedef struct {
    rn_pass *pass;
    edge **edges;     /* by value; from the latest region that reached it */
    member **members; /* by node */

    int region;
    edge *first_edge, *last_edge;
    member **region_members;
    int region_size;
    cost total; /* of the turns so far, against none */
} search;

static member *member_of(search *s, rn_node *node)
{
    if (!s->members[node->id]) {
        s->members[node->id] = RN_SCRATCH(s->pass, member, 1);
        s->members[node->id]->node = node;
    }
    return s->members[node->id];
}

/* Whether the node is a copy that can take on any change of order at no further cost. */
static bool absorbs(const search *s, const rn_node *node)
{
    if (!node || node->op != &rn_op_copy || node->out[0]->constant || rn_count(node->out[0]) == 0)
        return false;
    return rn_copy_permutes(node) && !(s->members[node->id] && s->members[node->id]->cancelled);
}

/* ---- Costs ---- */

static cost add(cost x, cost y)
{
    return (cost){x.copies + y.copies, x.work + y.work};
}

static cost negate(cost x)
{
    return (cost){-x.copies, -x.work};
}

static cost copy_cost(const rn_value *value)
{
    return (cost){1, rn_count(value) + STEP_WORK};
}

/* What is saved when a copy no longer has to permute. */
static cost cancel_saving(const search *s, const rn_node *copy)
{
    if (s->members[copy->id] && s->members[copy->id]->taken)
        return (cost){0};
    return rn_is_transpose(copy) ? copy_cost(copy->out[0]) : (cost){0, TIE_BREAK};
}

static bool reader_cancels(const edge *e, const rn_node *copy)
{
    rn_order order = rn_copy_order(copy);
    return rn_orders_agree(&order, &e->order, &e->value->shape);
}

static void price_source(const search *s, edge *e)
{
    const rn_node *copy = e->value->producer;
    if (!absorbs(s, copy))
        return;
    rn_order forth = rn_copy_order(copy), back = rn_order_inverse(&forth);
    if (!rn_orders_agree(&back, &e->order, &e->value->shape)) {
        e->source = e->source == SOURCE_FIXED ? SOURCE_ABSORBS : e->source;
        return;
    }
    e->source = rn_is_transpose(copy) ? SOURCE_CANCELS : SOURCE_ABSORBS;
    e->source_saving = cancel_saving(s, copy);
    bool prevents_fusion = rn_invites_fusion(rn_unshaped(copy->in[0])) &&
                           e->value->user_count > 0 && rn_is_elementwise(e->value->users[0]);
    if (prevents_fusion && e->source_saving.copies > 0)
        e->source_saving.work += TIE_BREAK;
}

static void price_edge(const search *s, edge *e)
{
    const rn_value *value = e->value;
    e->old_readers = value->is_output;
    for (int i = 0; i < value->user_count; i++) {
        const rn_node *reader = value->users[i];
        if (!absorbs(s, reader)) {
            e->old_readers++;
        } else if (reader_cancels(e, reader)) {
            e->reader_saving = add(e->reader_saving, cancel_saving(s, reader));
            e->source = rn_is_transpose(reader) ? SOURCE_AT_HAND : e->source;
        }
    }
    price_source(s, e);
}

static cost edge_cost(const edge *e)
{
    cost none = {0}, one_copy = copy_cost(e->value);
    if (e->turned)
        return add(e->old_readers > 0 ? one_copy : none, negate(e->reader_saving));
    if (e->new_readers == 0 || e->source == SOURCE_AT_HAND)
        return none;
    if (e->source == SOURCE_FIXED)
        return one_copy;
    if (e->old_readers == 0)
        return negate(e->source_saving);
    return e->source == SOURCE_CANCELS ? none : one_copy;
}

/* Whether the last axis, in this order or with NULL as it is, is one of `axes`. */
static bool ends_with(const rn_shape *shape, const rn_order *order, rn_axes axes)
{
    for (int k = shape->rank - 1; k >= 0; k--) {
        int axis = order ? order->axis[k] : k;
        if (shape->dims[axis] != 1)
            return rn_axes_has(axes, axis);
    }
    return false;
}

/* Whether a slice would read one block of its input, if both were in this order. */
static bool is_view_in(const rn_node *slice, const rn_order *order)
{
    const rn_copy_attrs *attrs = slice->attrs;
    bool inside_block = false;
    for (int k = 0; k < order->rank; k++) {
        int axis = order->axis[k];
        int64_t extent = attrs->shape.dims[axis];
        if ((inside_block && extent != rn_dim(slice->in[0], attrs->axis[axis])) ||
            (extent > 1 && attrs->step[axis] != 1))
            return false;
        inside_block |= extent > 1;
    }
    return true;
}

/* A slice may start or cease to be a view. Reductions run best along the last axis, and should not
 * leave it for nothing. */
static cost member_cost(const member *m)
{
    const rn_node *node = m->node;
    if (node->op == &rn_op_copy) {
        int copies = rn_is_view(node) - is_view_in(node, &m->out);
        return (cost){copies, copies * copy_cost(node->out[0]).work};
    }
    rn_axes axes = rn_combined_axes(node);
    if (!axes)
        return (cost){0};
    const rn_shape *shape = &node->in[0]->shape;
    int leaves = ends_with(shape, NULL, axes) - ends_with(shape, &m->in, axes);
    return (cost){0, leaves * 2 * TIE_BREAK};
}

/* ---- Spreading an order ---- */

static bool needs_edge(const rn_value *value, const rn_order *order)
{
    return !value->constant && rn_count(value) > 0 && rn_order_moves(order, &value->shape);
}

static edge *edge_in_region(const search *s, const rn_value *value)
{
    edge *e = s->edges[value->id];
    return e && e->region == s->region ? e : NULL;
}

static bool can_reach(const search *s, const rn_value *value, const rn_order *order)
{
    const edge *e = s->edges[value->id];
    if (!e || !needs_edge(value, order))
        return true;
    return e->region == s->region ? rn_orders_agree(&e->order, order, &value->shape)
                                  : e->tries < MAX_TRIES;
}

static void reach(search *s, rn_value *value, const rn_order *order)
{
    if (!needs_edge(value, order) || edge_in_region(s, value))
        return;
    if (!s->edges[value->id])
        s->edges[value->id] = RN_SCRATCH(s->pass, edge, 1);
    edge *e = s->edges[value->id];
    *e = (edge){.value = value, .order = *order, .region = s->region, .tries = e->tries + 1};
    *(s->last_edge ? &s->last_edge->next : &s->first_edge) = e;
    s->last_edge = e;
}

/* Finds the orders on both sides of a node from the one on the side of `e`. */
static bool derive_orders(member *m, const edge *e)
{
    const rn_node *node = m->node;
    m->in = m->out = e->order;
    if (node->op != &rn_op_reshape) {
        int last = node->out[0]->shape.rank - 1;
        return e->order.rank == last + 1 &&
               (node->op != &rn_op_matmul || e->order.axis[last] == last);
    }
    bool forward = e->value == node->in[0];
    const rn_value *other = forward ? node->out[0] : node->in[0];
    return rn_order_through_reshape(&e->order, &e->value->shape, &other->shape,
                                    forward ? &m->out : &m->in);
}

/* Whether the node's order is tied to that of `value`, which a table or a matrix of weights is not.
 */
static bool follows(const rn_node *node, const rn_value *value)
{
    return rn_permuted_input_count(node) == node->in_count || value == node->in[0] ||
           value == node->out[0];
}

static void admit(search *s, rn_node *node, const edge *e)
{
    if (!node || (node->op == &rn_op_copy && rn_copy_permutes(node)) || !rn_can_permute(node) ||
        !follows(node, e->value))
        return;
    member *m = member_of(s, node);
    if (m->region == s->region || m->taken || m->tries == MAX_TRIES)
        return;
    m->region = s->region;
    m->tries++;

    int input_count = rn_permuted_input_count(node);
    if (!derive_orders(m, e) || !can_reach(s, node->out[0], &m->out))
        return;
    for (int i = 0; i < input_count; i++)
        if (!can_reach(s, node->in[i], &m->in))
            return;

    reach(s, node->out[0], &m->out);
    for (int i = 0; i < input_count; i++)
        reach(s, node->in[i], &m->in);
    s->region_members[s->region_size++] = m;
}

static void spread(search *s)
{
    for (const edge *e = s->first_edge; e; e = e->next) {
        if (e->order.rank != e->value->shape.rank)
            continue; /* an operand that its reader extends */
        admit(s, e->value->producer, e);
        for (int i = 0; i < e->value->user_count; i++)
            admit(s, e->value->users[i], e);
    }
}

/* ---- Choosing what to turn ---- */

/* Counts a node as turned (direction 1) or as it is (-1). */
static void count_turn(search *s, const member *m, int direction)
{
    int input_count = rn_permuted_input_count(m->node);
    for (int i = 0; i <= input_count; i++) {
        bool is_result = i == input_count;
        const rn_value *value = is_result ? m->node->out[0] : m->node->in[i];
        edge *e = edge_in_region(s, value);
        if (!e || !needs_edge(value, is_result ? &m->out : &m->in))
            continue;
        s->total = add(s->total, negate(edge_cost(e)));
        if (is_result) {
            e->turned = direction > 0;
        } else {
            e->new_readers += direction;
            e->old_readers -= direction;
        }
        s->total = add(s->total, edge_cost(e));
    }
    s->total = add(s->total, direction > 0 ? member_cost(m) : negate(member_cost(m)));
}

static bool is_gain(cost c)
{
    return c.copies <= 0 && c.work < 0;
}

/* Of `count` turned nodes, from `first` on by `step`, turns back as many as is best, and returns
 * their number. */
static int trim(search *s, int first, int step, int count)
{
    cost best = s->total;
    int best_count = 0;
    for (int i = 0; i < count; i++) {
        count_turn(s, s->region_members[first + i * step], -1);
        if (is_gain(s->total) && (!is_gain(best) || s->total.work < best.work)) {
            best = s->total;
            best_count = i + 1;
        }
    }
    for (int i = best_count; i < count; i++)
        count_turn(s, s->region_members[first + i * step], 1);
    return best_count;
}

/* Keeps the regions next to this one from counting on the same savings. */
static void claim_border(search *s)
{
    for (const edge *e = s->first_edge; e; e = e->next) {
        rn_value *value = e->value;
        if (!e->turned && e->new_readers > 0 && absorbs(s, value->producer)) {
            member *copy = member_of(s, value->producer);
            copy->taken = true;
            copy->cancelled = e->source == SOURCE_CANCELS;
        }
        for (int i = 0; e->turned && i < value->user_count; i++) {
            if (!absorbs(s, value->users[i]))
                continue;
            member *copy = member_of(s, value->users[i]);
            copy->taken = true;
            copy->cancelled = rn_is_transpose(copy->node) && reader_cancels(e, copy->node);
        }
    }
}

static void turn(search *s, member *m)
{
    rn_builder *b = s->pass->b;
    b->name = m->node->name;
    rn_order back = rn_order_inverse(&m->out);
    rn_value *turned = rn_permute_node(b, m->node, &m->in, &m->out);
    m->node->out[0]->replacement = rn_reorder(b, turned, &back);
    m->taken = true;
}

static int by_position(const void *x, const void *y)
{
    return (*(member *const *)x)->node->id - (*(member *const *)y)->node->id;
}

/* Tries `order` on the region around `seed`, and returns whether it turned any of it. */
static bool try_order(search *s, rn_value *seed, const rn_order *order)
{
    const edge *earlier = s->edges[seed->id];
    if (earlier &&
        (earlier->tries == MAX_TRIES || rn_orders_agree(&earlier->order, order, &seed->shape)))
        return false;

    s->region++;
    s->first_edge = s->last_edge = NULL;
    s->region_size = 0;
    s->total = (cost){0};
    reach(s, seed, order);
    spread(s);
    if (s->region_size == 0)
        return false;
    for (edge *e = s->first_edge; e; e = e->next)
        price_edge(s, e);

    int end = s->region_size;
    qsort(s->region_members, (size_t)end, sizeof(member *), by_position);
    for (int i = 0; i < end; i++)
        count_turn(s, s->region_members[i], 1);
    end -= trim(s, end - 1, -1, end);
    int first = trim(s, 0, 1, end);
    if (!is_gain(s->total))
        return false;

    claim_border(s);
    for (int i = first; i < end; i++)
        turn(s, s->region_members[i]);
    return true;
}

bool rn_choose_layouts(rn_pass *pass)
{
    const rn_graph *graph = pass->b->graph;
    int count = graph->node_count;
    search s = {.pass = pass,
                .edges = RN_SCRATCH(pass, edge *, graph->value_count),
                .members = RN_SCRATCH(pass, member *, count),
                .region_members = RN_SCRATCH(pass, member *, count)};
    bool edited = false;
    for (int n = 0; n < count; n++) {
        const rn_node *copy = graph->nodes[n];
        if (!absorbs(&s, copy))
            continue;
        rn_order forth = rn_copy_order(copy), back = rn_order_inverse(&forth);
        edited |= try_order(&s, copy->out[0], &back);
        edited |= try_order(&s, copy->in[0], &forth);
    }
    if (edited)
        rn_finish_edits(pass);
    return edited;
}
