/* cells.c: builds one trip of a loop on stand-ins, and matches it with the cells of recurrent.h.
 *
 * Every value of a cell is a matrix with a row for each sequence, whatever axes of extent 1 it has
 * besides. A gate may be any sum of scanned inputs, invariant values and one product with the
 * state, or a range of such a sum's columns. */
#include "import/cells.h"

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/recurrent.h"
#include "ops/reshape.h"

enum { MOST_STATES = 2, MOST_GATES = 4, MOST_TERMS = 16 };

typedef struct {
    rn_builder *b;
    const rn_loop *loop;
    rn_value *index, **in, **out; /* of the trip */
    bool *varies;                 /* by value: it depends on the index or a state */
    int known_values;             /* ...for those below this */
    rn_value *hidden;             /* the stand-in for h */
    int64_t trips, rows, width;
    int terms; /* of the gate that is being taken apart */
} trip;

/* inputs + h weights^T */
typedef struct {
    rn_value *inputs;  /* [trips or 1, rows or 1, columns], or NULL */
    int64_t first;     /* the gate's columns of those start here */
    rn_value *weights; /* [width, width] */
} share;

typedef struct {
    share own;
    rn_value *reset; /* what the reset gate's sigmoid reads */
    bool may_reset;  /* it is a GRU's last gate */
    bool resets_product;
    share product; /* the share that is reset, if so */
} gate;

/* ---- Reading formulas ---- */

static int64_t columns_of(const rn_value *x)
{
    return x->shape.rank > 0 ? rn_dim(x, -1) : 1;
}

/* The copy that makes x, if it only takes a range of columns. */
static const rn_node *column_range(const rn_value *x)
{
    const rn_node *copy = rn_made_by(x, &rn_op_copy);
    const rn_copy_attrs *attrs = copy ? copy->attrs : NULL;
    for (int axis = 0, last = x->shape.rank - 1; attrs && axis <= last; axis++)
        if (attrs->axis[axis] != axis || attrs->step[axis] != 1 ||
            (axis < last && rn_dim(x, axis) != rn_dim(copy->in[0], axis)))
            return NULL;
    return x->shape.rank > 0 ? copy : NULL;
}

/* The same matrix, before any nodes that left it as it was. Accepts NULL. */
static rn_value *bare(rn_value *x)
{
    while (x && (rn_made_by(x, &rn_op_reshape) || column_range(x))) {
        rn_value *source = x->producer->in[0];
        if (source->type != x->type || columns_of(source) != columns_of(x))
            break;
        x = source;
    }
    return x;
}

/* Operand number `side` if x is that operation, else NULL. Accepts NULL. */
static rn_value *operand(rn_value *x, rn_expr_op op, int side)
{
    x = bare(x);
    return x && rn_map_operation(x->producer) == op ? bare(x->producer->in[side]) : NULL;
}

/* If x is sigmoid(g) * y: y, and g. Otherwise NULL. */
static rn_value *gated(rn_value *x, rn_value **g)
{
    for (int side = 0; side < 2; side++)
        if ((*g = operand(operand(x, RN_EXPR_MUL, side), RN_EXPR_SIGMOID, 0)))
            return operand(x, RN_EXPR_MUL, 1 - side);
    return NULL;
}

static bool is_number(rn_builder *b, rn_value *x, double number)
{
    return x && x->constant && rn_count(x) == 1 && rn_read_float(b, x) == number;
}

/* ---- Gates ---- */

static bool varies(const trip *t, const rn_value *x)
{
    return x->id < t->known_values && t->varies[x->id];
}

static rn_value *inputs_of(const trip *t, const share *s)
{
    return s->inputs ? rn_slice(t->b, s->inputs, 2, s->first, t->width) : NULL;
}

/* `x` holds `trips` matrices. Terms that lie alike are added whole, so that gates share the sum. */
static void add_input(const trip *t, share *s, rn_value *x, int64_t trips, int64_t first)
{
    x = rn_reshape(t->b, x, RN_SHAPE(trips, rn_count(x) / trips / columns_of(x), columns_of(x)));
    if (s->inputs && (s->first != first || columns_of(s->inputs) != columns_of(x))) {
        s->inputs = inputs_of(t, s);
        x = rn_slice(t->b, x, 2, first, t->width);
        first = 0;
    }
    s->inputs = s->inputs ? rn_add(t->b, s->inputs, x) : x;
    s->first = first;
}

static bool add_product(const trip *t, gate *g, share *s, const rn_node *matmul, int64_t first)
{
    const rn_matmul_attrs *attrs = matmul->attrs;
    rn_value *left = bare(matmul->in[0]), *weights = matmul->in[1], *reset;
    if (g->may_reset && !g->reset && gated(left, &reset) == t->hidden) {
        g->reset = reset;
        left = t->hidden;
    }
    rn_shape matrix = RN_SHAPE(rn_dim(weights, -2), rn_dim(weights, -1));
    if (left != t->hidden || attrs->transpose_a || matmul->in[2] || s->weights ||
        varies(t, weights) || rn_count(weights) != rn_shape_count(&matrix))
        return false;
    weights = rn_move_axis(t->b, rn_reshape(t->b, weights, matrix), !attrs->transpose_b, 0);
    s->weights = rn_slice(t->b, weights, 0, first, t->width);
    return true;
}

/* Adds the columns of x from `first` on to a share of the gate. */
static bool add_terms(trip *t, gate *g, share *s, rn_value *x, int64_t first)
{
    x = bare(x);
    int64_t columns = columns_of(x);
    if (++t->terms > MOST_TERMS || x->type != t->hidden->type || first + t->width > columns ||
        (rn_count(x) != columns && rn_count(x) != columns * t->rows))
        return false;
    if (!varies(t, x)) {
        add_input(t, s, x, 1, first);
        return true;
    }
    const rn_node *node = x->producer;
    if (rn_made_by(x, &rn_op_gather)) {
        bool is_scanned = node->in[1] == t->index && !varies(t, node->in[0]) && x->shape.rank > 0 &&
                          ((const rn_gather_attrs *)node->attrs)->axis == 0 &&
                          rn_dim(node->in[0], 0) == t->trips;
        if (is_scanned)
            add_input(t, s, node->in[0], t->trips, first);
        return is_scanned;
    }
    if (rn_made_by(x, &rn_op_matmul))
        return add_product(t, g, s, node, first);
    if (column_range(x))
        return add_terms(t, g, s, node->in[0],
                         first + ((const rn_copy_attrs *)node->attrs)->start[x->shape.rank - 1]);
    if (rn_map_operation(node) == RN_EXPR_ADD)
        return add_terms(t, g, s, node->in[0], first) && add_terms(t, g, s, node->in[1], first);

    if (!g->may_reset || g->reset || columns != t->width)
        return false;
    rn_value *product = gated(x, &g->reset);
    g->resets_product = true;
    return product && add_terms(t, g, &g->product, product, 0);
}

static bool take_apart(trip *t, gate *g, rn_value *x)
{
    t->terms = 0;
    if (!x || columns_of(x) != t->width || !add_terms(t, g, &g->own, x, 0))
        return false;
    if (!g->resets_product)
        return g->own.weights && (g->reset || !g->may_reset);
    rn_value *bias = inputs_of(t, &g->product);
    return g->product.weights && !g->own.weights && (!bias || rn_count(bias) == t->width);
}

/* ---- Cells. Each sets what its gates' activations read, in the operator's order. ---- */

static bool is_lstm(rn_value *next_h, rn_value *c, rn_value *next_c, rn_value **sums)
{
    if (operand(gated(next_h, &sums[3]), RN_EXPR_TANH, 0) != next_c)
        return false;
    int side = gated(operand(next_c, RN_EXPR_ADD, 1), &sums[1]) == c;
    sums[2] = operand(gated(operand(next_c, RN_EXPR_ADD, 1 - side), &sums[0]), RN_EXPR_TANH, 0);
    return gated(operand(next_c, RN_EXPR_ADD, side), &sums[1]) == c;
}

/* n + z * (h - n), or (1 - z) * n + z * h. The reset gate is found inside n. */
static bool is_gru(const trip *t, rn_value *next_h, rn_value **sums)
{
    for (int side = 0; side < 2; side++) {
        rn_value *kept = gated(operand(next_h, RN_EXPR_ADD, side), &sums[0]);
        rn_value *rest = operand(next_h, RN_EXPR_ADD, 1 - side), *fresh = NULL;
        if (operand(kept, RN_EXPR_SUB, 0) == t->hidden && operand(kept, RN_EXPR_SUB, 1) == rest)
            fresh = rest;
        for (int k = 0; k < 2 && kept == t->hidden; k++) {
            rn_value *complement = operand(rest, RN_EXPR_MUL, k);
            if (is_number(t->b, operand(complement, RN_EXPR_SUB, 0), 1) &&
                operand(operand(complement, RN_EXPR_SUB, 1), RN_EXPR_SIGMOID, 0) == sums[0])
                fresh = operand(rest, RN_EXPR_MUL, 1 - k);
        }
        if ((sums[2] = operand(fresh, RN_EXPR_TANH, 0)))
            return true;
    }
    return false;
}

/* `h` is the number of the state that is taken for it. */
static bool find_cell(const trip *t, int h, rn_cell *cell, rn_value **sums)
{
    rn_value *next_h = bare(t->out[1 + h]);
    *cell = RN_CELL_LSTM;
    if (t->loop->carried_count == 2)
        return is_lstm(next_h, t->in[1 - h], bare(t->out[2 - h]), sums);
    *cell = RN_CELL_TANH;
    if ((sums[0] = operand(next_h, RN_EXPR_TANH, 0)))
        return true;
    *cell = RN_CELL_RELU;
    sums[0] = operand(next_h, RN_EXPR_MAX, 0);
    if (is_number(t->b, operand(next_h, RN_EXPR_MAX, 1), 0))
        return true;
    *cell = RN_CELL_GRU;
    return is_gru(t, next_h, sums);
}

static bool find_gates(trip *t, rn_cell cell, rn_value **sums, gate *gates)
{
    gates[2].may_reset = cell == RN_CELL_GRU;
    for (int i = rn_cell_gates(cell) - 1; i >= 0; i--)
        if (!take_apart(t, &gates[i], cell == RN_CELL_GRU && i == 1 ? gates[2].reset : sums[i]))
            return false;
    return true;
}

static const rn_node *emit_cell(const trip *t, int h, const gate *gates, rn_recurrent_attrs attrs)
{
    rn_builder *b = t->b;
    rn_shape state = RN_SHAPE(t->rows, t->width), all = RN_SHAPE(t->trips, t->rows, t->width);
    rn_value *inputs[MOST_GATES], *weights[MOST_GATES], *in[RN_RECURRENT_INPUT_COUNT] = {0};
    int count = rn_cell_gates(attrs.cell);
    for (int i = 0; i < count; i++) {
        const gate *g = &gates[i];
        inputs[i] = rn_broadcast(
            b, g->own.inputs ? inputs_of(t, &g->own) : rn_scalar(b, t->hidden->type, 0), all);
        weights[i] = g->resets_product ? g->product.weights : g->own.weights;
        attrs.linear_before_reset |= g->resets_product;
        if (g->product.inputs)
            in[RN_RECURRENT_RESET_BIAS] =
                rn_reshape(b, inputs_of(t, &g->product), RN_SHAPE(t->width));
    }
    in[RN_RECURRENT_GATES] = rn_concat(b, inputs, count, 2);
    in[RN_RECURRENT_WEIGHTS] = rn_concat(b, weights, count, 0);
    in[RN_RECURRENT_HIDDEN] = rn_reshape(b, t->loop->in[h], state);
    if (attrs.cell == RN_CELL_LSTM)
        in[RN_RECURRENT_CELL] = rn_reshape(b, t->loop->in[1 - h], state);
    return rn_recurrent(b, in, &attrs);
}

/* ---- The loop ---- */

/* Whether the states are float matrices that keep their form, and only h is collected. */
static bool has_cell_form(const trip *t, int h)
{
    int states = t->loop->carried_count;
    for (int i = 0; i < states + t->loop->collected_count; i++) {
        const rn_value *next = t->out[1 + i], *state = t->in[i < states ? i : h];
        if (i >= states ? bare(t->out[1 + i]) != bare(t->out[1 + h])
                        : next->type != state->type || !rn_shape_equal(&next->shape, &state->shape))
            return false;
        if (columns_of(state) != t->width || rn_count(state) != t->rows * t->width)
            return false;
    }
    return rn_compute_type(t->hidden->type) == RN_F32;
}

static bool lower_with_hidden(trip *t, int h, bool reverse, rn_value **out)
{
    t->hidden = t->in[h];
    t->width = columns_of(t->hidden);
    t->rows = t->width > 0 ? rn_count(t->hidden) / t->width : 0;
    rn_recurrent_attrs attrs = {.reverse = reverse};
    rn_value *sums[MOST_GATES] = {0};
    gate gates[MOST_GATES] = {0};
    if (t->rows == 0 || !has_cell_form(t, h) || !find_cell(t, h, &attrs.cell, sums) ||
        !find_gates(t, attrs.cell, sums, gates))
        return false;

    const rn_node *node = emit_cell(t, h, gates, attrs);
    int states = t->loop->carried_count;
    for (int i = 0; i < states + t->loop->collected_count; i++) {
        rn_shape shape = i < states ? RN_SCALAR_SHAPE : RN_SHAPE(t->trips);
        for (int axis = 0; axis < t->out[1 + i]->shape.rank; axis++)
            rn_push_dim(t->b, &shape, rn_dim(t->out[1 + i], axis));
        out[i] = rn_reshape(t->b, node->out[i >= states ? 0 : i == h ? 1 : 2], shape);
    }
    return true;
}

static void make_trip(rn_builder *b, void *context)
{
    trip *t = context;
    t->loop->body(b, t->loop->node, t->index, t->in, t->out);
}

/* Nothing can be run on stand-ins, so a body that would have to fails. */
static bool build_on_stand_ins(trip *t)
{
    rn_builder *b = t->b;
    const rn_loop *loop = t->loop;
    int first_node = b->graph->node_count, in_count = loop->carried_count + loop->invariant_count;
    t->index = rn_new_value(b, RN_I64, RN_SCALAR_SHAPE);
    t->in = RN_NEW(b, rn_value *, in_count);
    t->out = RN_NEW(b, rn_value *, 1 + loop->carried_count + loop->collected_count);
    for (int i = 0; i < in_count; i++)
        t->in[i] = i < loop->carried_count ? rn_new_value(b, loop->in[i]->type, loop->in[i]->shape)
                                           : loop->in[i];
    const void *(*resolve)(rn_builder *, rn_value *) = b->resolve;
    b->resolve = NULL;
    rn_status status = rn_build(b, make_trip, t);
    b->resolve = resolve;
    if (status != RN_OK || t->out[0])
        return false;

    t->known_values = b->graph->value_count;
    t->varies = RN_NEW(b, bool, t->known_values);
    t->varies[t->index->id] = true;
    for (int i = 0; i < loop->carried_count; i++)
        t->varies[t->in[i]->id] = true;
    for (int i = first_node; i < b->graph->node_count; i++) {
        const rn_node *node = b->graph->nodes[i];
        for (int k = 0; k < node->in_count; k++)
            for (int j = 0; j < node->out_count && node->in[k] && varies(t, node->in[k]); j++)
                t->varies[node->out[j]->id] = true;
    }
    return true;
}

static bool has_inner_graph(const rn_source_node *node)
{
    for (int i = 0; i < node->attr_count; i++) {
        const rn_source_graph *graph =
            node->attrs[i].kind == RN_ATTR_GRAPH ? node->attrs[i].graph : NULL;
        for (int k = 0; graph && k < graph->node_count; k++)
            for (int j = 0; j < graph->nodes[k].attr_count; j++)
                if (graph->nodes[k].attrs[j].kind == RN_ATTR_GRAPH)
                    return true;
    }
    return false;
}

bool rn_lower_cell(rn_builder *b, const rn_loop *loop, bool reverse, rn_value **out)
{
    if (loop->carried_count < 1 || loop->carried_count > MOST_STATES || loop->enter ||
        loop->node->has_effects || has_inner_graph(loop->node))
        return false;
    trip t = {b, loop, .trips = rn_read_int(b, loop->limit)};
    if (t.trips < 1 || !build_on_stand_ins(&t))
        return false;
    for (int h = 0; h < loop->carried_count; h++)
        if (lower_with_hidden(&t, h, reverse, out))
            return true;
    return false;
}
