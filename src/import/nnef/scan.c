/* scan.c: tract's scan. */
#include "import/nnef/expand.h"

#include <inttypes.h>
#include <string.h>

#include "import/cells.h"
#include "ops/copy.h"
#include "ops/indexing.h"
#include "ops/reshape.h"

typedef rn_nnef_term term;

/* The parameters of tract_core_scan. All but the first are arrays of tuples. */
enum { BODY, SCANNED, FULL, STATES, OUTPUTS, SKIP };

/* The items of those tuples. Each starts with a name in the body. */
enum { NAME, TENSOR, KIND = 1, NEXT = 2, AXIS = 2, STEP };

static const term *item(const term *arguments, int list, int index, int field)
{
    return &arguments[list].items[index].items[field];
}

/* Early files give an output no step. */
static int64_t step_of(const term *arguments, int list, int index)
{
    return arguments[list].items[index].count > STEP ? item(arguments, list, index, STEP)->integer
                                                     : 1;
}

/* ---- Loading ---- */

/* `kinds` has a letter for each item: a string, an integer, or anything. */
static void check_tuples(rn_nnef_expander *e, const term *list, const char *what, const char *kinds,
                         int least)
{
    bool fits = list->kind == RN_NNEF_ARRAY;
    for (int i = 0; fits && i < list->count; i++) {
        const term *tuple = &list->items[i];
        fits =
            rn_nnef_is_list(tuple) && tuple->count >= least && tuple->count <= (int)strlen(kinds);
        for (int k = 0; fits && k < tuple->count; k++)
            fits = kinds[k] == '?' ||
                   tuple->items[k].kind == (kinds[k] == 's' ? RN_NNEF_STRING : RN_NNEF_INTEGER);
    }
    rn_require(e->b, fits, "the scan's '%s' is malformed", what);
}

/* Tract quotes its own names, and turns them into identifiers by replacing what cannot stay. */
static bool is_named(const term *quoted, const rn_nnef_name *name)
{
    const char *given = quoted->string, *spelled = name->text;
    spelled += strlen(spelled) == strlen(given) + 1 && *spelled == '_';
    for (; *given && *spelled; given++, spelled++) {
        bool is_plain =
            (*given >= '0' && *given <= '9') || ((*given | 32) >= 'a' && (*given | 32) <= 'z');
        if (*given != *spelled && (is_plain || *spelled != '_'))
            return false;
    }
    return *given == *spelled;
}

static int position_among(rn_nnef_expander *e, const rn_nnef_syntax *names, const term *quoted)
{
    int position = 0;
    for (; names && !is_named(quoted, names->name); names = names->next)
        position++;
    rn_nnef_spend(e, (int64_t)position * (1 + quoted->count / 16));
    rn_require(e->b, names, "the scan's body has no '%s'", quoted->string);
    return position;
}

/* The body's inputs are the states and then the scanned tensors. It captures the full ones. */
static term *bind_body(rn_nnef_expander *e, const rn_nnef_fragment *body, const term *arguments)
{
    rn_source_graph *graph = e->graph;
    graph->inputs =
        RN_NNEF_KEEP(e->reader, int, arguments[STATES].count + arguments[SCANNED].count);
    term *bound;
    rn_nnef_new_array(e, body->parameter_count, &bound);
    bool *is_bound = RN_NEW(e->b, bool, body->parameter_count);
    for (const int *list = (const int[]){STATES, SCANNED, FULL, BODY}; *list != BODY; list++) {
        for (int i = 0; i < arguments[*list].count; i++) {
            int position = position_among(e, body->parameters, item(arguments, *list, i, NAME));
            is_bound[position] = true;
            bound[position] = *item(arguments, *list, i, TENSOR);
            if (*list == FULL)
                continue;
            bound[position] = rn_nnef_tensor_term(rn_nnef_new_value(e));
            graph->inputs[graph->input_count++] = bound[position].tensor;
        }
    }
    for (int i = 0; i < body->parameter_count; i++)
        rn_require(e->b, is_bound[i], "parameter %d of the scan's body gets no argument", i + 1);
    return bound;
}

/* Its outputs are the next states, and then one for each of the scan's. */
static void expand_body(rn_nnef_expander *e, const rn_nnef_fragment *body, const term *arguments)
{
    term results = rn_nnef_invoke(e, body, bind_body(e, body, arguments), RN_F32);
    const term *each = body->result_count == 1 ? &results : results.items;
    int states = arguments[STATES].count, count = states + arguments[OUTPUTS].count;
    e->graph->outputs = RN_NNEF_KEEP(e->reader, int, count);
    e->graph->output_count = count;
    for (int i = 0; i < count; i++) {
        const term *name = i < states ? item(arguments, STATES, i, NEXT)
                                      : item(arguments, OUTPUTS, i - states, NAME);
        e->graph->outputs[i] = rn_nnef_value_of(e, each[position_among(e, body->results, name)]);
    }
}

term rn_nnef_expand_scan(rn_nnef_expander *e, const rn_nnef_fragment *callee, const term *arguments)
{
    check_tuples(e, &arguments[SCANNED], "scan", "s?ii", 4);
    check_tuples(e, &arguments[FULL], "full", "s?", 2);
    check_tuples(e, &arguments[STATES], "state", "s?s", 3);
    check_tuples(e, &arguments[OUTPUTS], "output", "ssii", 3);
    const term *name = &arguments[BODY];
    rn_require(e->b,
               name->kind == RN_NNEF_STRING && arguments[SCANNED].count > 0 &&
                   arguments[OUTPUTS].count > 0,
               "a scan needs a body's name, something to scan, and an output");
    const rn_nnef_fragment *body =
        rn_nnef_intern(e->reader, name->string, (size_t)name->count)->fragment;
    rn_require(e->b, body && body->has_body, "there is no fragment '%s'", name->string);

    rn_attr *attr = RN_NNEF_KEEP(e->reader, rn_attr, 1);
    *attr =
        (rn_attr){"body", RN_ATTR_GRAPH, 1, .graph = RN_NNEF_KEEP(e->reader, rn_source_graph, 1)};
    rn_source_graph *outer = e->graph;
    e->graph = attr->graph;
    expand_body(e, body, arguments);
    e->graph = outer;

    rn_nnef_fragment *primitive = RN_NEW(e->b, rn_nnef_fragment, 1);
    *primitive = *callee;
    primitive->op = rn_nnef_find_op("_scan");
    rn_source_node *node = rn_nnef_emit(e, primitive, arguments, RN_F32, arguments[OUTPUTS].count);
    node->attrs = attr;
    node->attr_count = 1;
    return node->output_count == 1 ? rn_nnef_tensor_term(node->outputs[0])
                                   : rn_nnef_results(e, node);
}

/* ---- Lowering ---- */

static const term *arguments_of(const rn_source_node *node)
{
    return ((const rn_nnef_invocation *)node->detail)->arguments;
}

static bool is_full(const term *arguments, int output)
{
    return strcmp(item(arguments, OUTPUTS, output, KIND)->string, "last") != 0;
}

/* The state whose last value an output is; -1 if the output must be collected. */
static int state_behind(const rn_source_node *node, int output)
{
    const term *arguments = arguments_of(node);
    const int *results = node->attrs[0].graph->outputs;
    int states = arguments[STATES].count;
    for (int i = 0; i < states && !is_full(arguments, output); i++)
        if (results[i] == results[states + output])
            return i;
    return -1;
}

/* A trip takes |step| positions at once. */
static int64_t chunk_of(rn_builder *b, int64_t step)
{
    rn_require(b, step != 0 && step > -INT32_MAX && step < INT32_MAX, "a step is %" PRId64, step);
    return step < 0 ? -step : step;
}

static int axis_of(rn_builder *b, const term *arguments, int list, int index, int rank)
{
    return rn_check_axis(b, item(arguments, list, index, AXIS)->integer, rank);
}

/* A scanned input has its trips along the first axis. Unless a trip takes one position, the axis
 * that they came from is still there. */
static rn_value *trips_first(rn_builder *b, rn_value *x, int axis, int64_t chunk)
{
    if (chunk > 1) {
        if (rn_dim(x, axis) % chunk != 0)
            rn_refuse(b, "steps of %" PRId64 " do not divide %" PRId64, chunk, rn_dim(x, axis));
        rn_shape shape = rn_unsqueeze(b, x, rn_axis(axis))->shape;
        shape.dims[axis] = rn_dim(x, axis) / chunk;
        shape.dims[axis + 1] = chunk;
        x = rn_reshape(b, x, shape);
    }
    return rn_move_axis(b, x, axis, 0);
}

static void scan_trip(rn_builder *b, const rn_source_node *node, rn_value *index,
                      rn_value *const *in, rn_value **out)
{
    const term *arguments = arguments_of(node);
    const rn_source_graph *body = node->attrs[0].graph;
    int states = arguments[STATES].count;
    rn_value **inputs = RN_NEW(b, rn_value *, body->input_count);
    for (int i = 0; i < body->input_count; i++) {
        inputs[i] = i < states ? in[i] : rn_take(b, in[i], index, 0);
        if (i >= states && chunk_of(b, step_of(arguments, SCANNED, i - states)) == 1) {
            int axis = axis_of(b, arguments, SCANNED, i - states, in[i]->shape.rank);
            inputs[i] = rn_unsqueeze(b, inputs[i], rn_axis(axis));
        }
    }
    rn_value **results = RN_NEW(b, rn_value *, body->output_count);
    rn_lower_graph(b, body, inputs, results);
    for (int i = 0, count = 0; i < body->output_count; i++)
        if (i < states || state_behind(node, i - states) < 0)
            out[1 + count++] = results[i];
}

/* Joins the trips, which lie along the first axis, on the output's own axis. */
static rn_value *join_trips(rn_builder *b, rn_value *y, int axis)
{
    if (rn_dim(y, axis + 1) == 1)
        return rn_move_axis(b, rn_squeeze(b, y, rn_axis(axis + 1)), 0, axis);
    y = rn_move_axis(b, y, 0, axis);
    rn_shape shape = y->shape;
    shape.dims[axis] *= shape.dims[axis + 1];
    shape.dims[axis + 1] = 1;
    return rn_squeeze(b, rn_reshape(b, y, shape), rn_axis(axis + 1));
}

/* Whether all of the scanned inputs and full outputs have this step. */
static bool all_step(const term *arguments, int64_t step)
{
    bool all = true;
    for (int i = 0; i < arguments[SCANNED].count; i++)
        all &= step_of(arguments, SCANNED, i) == step;
    for (int i = 0; i < arguments[OUTPUTS].count; i++)
        all &= !is_full(arguments, i) || step_of(arguments, OUTPUTS, i) == step;
    return all;
}

static rn_loop describe_loop(const rn_nnef_call *c, rn_value **in)
{
    rn_builder *b = c->b;
    const term *arguments = c->invocation->arguments;
    int states = arguments[STATES].count, scanned = arguments[SCANNED].count;
    for (int i = 0; i < states; i++)
        in[i] = rn_nnef_to_tensor(c, item(arguments, STATES, i, TENSOR));
    for (int i = 0; i < scanned; i++) {
        rn_value *x = rn_nnef_to_tensor(c, item(arguments, SCANNED, i, TENSOR));
        in[states + i] = trips_first(b, x, axis_of(b, arguments, SCANNED, i, x->shape.rank),
                                     chunk_of(b, step_of(arguments, SCANNED, i)));
        rn_require(b, rn_dim(in[states + i], 0) == rn_dim(in[states], 0),
                   "the scanned inputs differ in length");
    }
    rn_value *trips = rn_from_shape(rn_scalar_int(b, RN_I64, rn_dim(in[states], 0)));
    rn_loop loop = {c->node, scan_trip, trips, NULL, in, states, scanned};
    for (int i = 0; i < arguments[OUTPUTS].count; i++)
        loop.collected_count += state_behind(c->node, i) < 0;
    return loop;
}

static rn_value *lower_scan(rn_builder *b, const rn_nnef_call *c)
{
    const term *arguments = c->invocation->arguments;
    if (rn_nnef_int(c, "skip") != 0)
        rn_refuse(b, "the scan was made for a pulsed model; export the model before pulsing it");
    int states = arguments[STATES].count;
    rn_value **in = RN_NEW(b, rn_value *, states + arguments[SCANNED].count);
    rn_value **results = RN_NEW(b, rn_value *, states + arguments[OUTPUTS].count);
    rn_loop loop = describe_loop(c, in);

    bool backwards = all_step(arguments, -1);
    bool is_cell =
        (backwards || all_step(arguments, 1)) && rn_lower_cell(b, &loop, backwards, results);
    for (int i = 0; i < loop.invariant_count && !is_cell; i++)
        if (step_of(arguments, SCANNED, i) < 0)
            in[states + i] = rn_flip(b, in[states + i], rn_axis(0));
    if (!is_cell)
        rn_lower_loop(b, &loop, results);

    rn_value **collected = results + states;
    for (int i = 0; i < arguments[OUTPUTS].count; i++) {
        int state = state_behind(c->node, i);
        rn_value *y = state >= 0 ? results[state] : *collected++;
        if (state < 0 && !is_full(arguments, i))
            y = rn_take(b, y, rn_scalar_int(b, RN_I64, is_cell && backwards ? 0 : -1), 0);
        if (is_full(arguments, i)) {
            y = !is_cell && step_of(arguments, OUTPUTS, i) < 0 ? rn_flip(b, y, rn_axis(0)) : y;
            y = join_trips(b, y, axis_of(b, arguments, OUTPUTS, i, y->shape.rank - 1));
        }
        c->out[i] = y;
    }
    return c->out[0];
}

const rn_nnef_op rn_nnef_scan_ops[] = {
    {"tract_core_scan(body, scan, full = [], state = [], output, skip = 0, "
     "reset_every_turn = false, external_state = false)",
     NULL, RN_NNEF_SCAN},
    {"_scan()", lower_scan},
    {0},
};
