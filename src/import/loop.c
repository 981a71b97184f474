/* loop.c: lowers a loop, by unrolling it or by handing its body over to be run repeatedly. */
#include <string.h>

#include "import/lowering.h"
#include "ops/concat.h"
#include "ops/copy.h"

/* Up to here, unrolling wins: trips fuse and fold, and the device never waits for the host. */
#define SHORT_LOOP_TRIPS 16

/* Short loops within each other multiply. */
#define MOST_COPIES 64

static int result_count(const rn_loop *loop)
{
    return loop->carried_count + loop->collected_count;
}

static bool is_tensor(const rn_value *value)
{
    return !rn_is_sequence(value) && !rn_is_nothing(value);
}

/* Sets out[0] to the condition, and the rest to the results. */
static void make_trip(rn_builder *b, const rn_loop *loop, rn_value *index, rn_value *const *in,
                      rn_value **out)
{
    memset(out, 0, (size_t)(1 + result_count(loop)) * sizeof(rn_value *));
    loop->body(b, loop->node, index, in, out);
    for (int i = 0; i < result_count(loop); i++)
        rn_require(b, out[1 + i] && (i < loop->carried_count || is_tensor(out[1 + i])),
                   "result %d of the loop's body is missing or is no tensor", i);
    rn_require(b, !out[0] || (is_tensor(out[0]) && rn_count(out[0]) == 1),
               "the loop's condition is not one value");
}

typedef struct {
    const rn_loop *loop;
    rn_value **out;
} probe;

static void make_first_trip(rn_builder *b, void *context)
{
    const probe *p = context;
    make_trip(b, p->loop, rn_scalar_int(b, RN_I64, 0), p->loop->in, p->out);
}

/* After no trip, the collected results are empty, but still have the shape that a trip would give
 * them. That trip is built only for its shapes, and must not run anything or touch the state. */
static void collect_nothing(rn_lowering *lowering, const rn_loop *loop, rn_value **collected)
{
    rn_builder *b = &lowering->b;
    rn_lowering trial = *lowering;
    trial.b.resolve = NULL;
    trial.repeat = NULL;
    trial.state = RN_NEW(b, rn_value *, lowering->model->state_count);
    memcpy(trial.state, lowering->state, (size_t)lowering->model->state_count * sizeof(rn_value *));

    probe p = {loop, RN_NEW(b, rn_value *, 1 + result_count(loop))};
    rn_status status = rn_build(&trial.b, make_first_trip, &p);
    lowering->nodes_lowered = trial.nodes_lowered;
    if (status == RN_ERR_MEMORY || status == RN_ERR_CANCELLED)
        rn_reraise(b, status);
    for (int i = 0; i < loop->collected_count; i++) {
        const rn_value *one = status == RN_OK ? p.out[1 + loop->carried_count + i] : NULL;
        rn_shape shape = RN_SHAPE(0);
        for (int axis = 0; one && axis < one->shape.rank; axis++)
            rn_push_dim(b, &shape, one->shape.dims[axis]);
        collected[i] = rn_constant(b, one ? one->type : RN_F32, shape, NULL);
    }
}

/* `history` holds every trip's collected values, trip after trip. */
static void stack_history(rn_builder *b, const rn_loop *loop, rn_value *const *history, int trips,
                          rn_value **collected)
{
    rn_value **parts = RN_NEW(b, rn_value *, trips);
    for (int i = 0; i < loop->collected_count; i++) {
        for (int trip = 0; trip < trips; trip++)
            parts[trip] = history[trip * loop->collected_count + i];
        collected[i] = rn_stack(b, parts, trips, 0);
    }
}

/* Returns whether it made a trip. */
static bool unroll(rn_lowering *lowering, const rn_loop *loop, rn_value **out)
{
    rn_builder *b = &lowering->b;
    int in_count = loop->carried_count + loop->invariant_count;
    rn_value **in = RN_NEW(b, rn_value *, in_count);
    rn_value **results = RN_NEW(b, rn_value *, 1 + result_count(loop));
    for (int i = 0; i < in_count; i++)
        in[i] = loop->in[i];

    /* In the arena, not on the stack: a raise leaves them linked until rn_lower_graph unlinks. */
    rn_hold *current = RN_NEW(b, rn_hold, 1), *history = RN_NEW(b, rn_hold, 1);
    *current = (rn_hold){.values = in, .count = in_count, .outer = lowering->holds};
    *history = (rn_hold){.only_grows = true, .outer = current};
    lowering->holds = history;

    int64_t limit = loop->limit ? rn_read_int(b, loop->limit) : INT64_MAX;
    int64_t copies = lowering->copies;
    if (limit > 0 && limit <= SHORT_LOOP_TRIPS)
        lowering->copies = rn_min_i64(copies * limit, MOST_COPIES);
    int trips = 0;
    for (rn_value *go = loop->enter; trips < limit && (!go || rn_read_int(b, go)); trips++) {
        rn_lowering_count(lowering);
        make_trip(b, loop, rn_scalar_int(b, RN_I64, trips), in, results);
        go = results[0];
        memcpy(in, results + 1, (size_t)loop->carried_count * sizeof(rn_value *));
        for (int i = 0; i < loop->collected_count; i++) {
            history->values =
                rn_grow(b, history->values, (size_t)history->count, sizeof(rn_value *));
            history->values[history->count++] = results[1 + loop->carried_count + i];
        }
    }
    lowering->holds = current->outer;
    lowering->copies = copies;

    memcpy(out, in, (size_t)loop->carried_count * sizeof(rn_value *));
    if (trips > 0)
        stack_history(b, loop, history->values, trips, out + loop->carried_count);
    return trips > 0;
}

/* Reads or binds the captures of the node's subgraphs, in one fixed order; returns how many. */
static int exchange_captures(rn_lowering *lowering, const rn_source_node *node,
                             rn_value **read_into, rn_value *const *bind_from)
{
    int count = 0;
    for (int i = 0; i < node->attr_count; i++) {
        if (node->attrs[i].kind != RN_ATTR_GRAPH)
            continue;
        const rn_source_graph *graph = node->attrs[i].graph;
        for (int k = 0; k < graph->capture_count; k++, count++) {
            if (read_into)
                read_into[count] = lowering->bindings[graph->captures[k]];
            if (bind_from)
                lowering->bindings[graph->captures[k]] = bind_from[count];
        }
    }
    return count;
}

static rn_repetition close_over_captures(rn_lowering *lowering, const rn_loop *loop)
{
    int own = loop->carried_count + loop->invariant_count;
    int captures = exchange_captures(lowering, loop->node, NULL, NULL);
    rn_value **in = RN_NEW(&lowering->b, rn_value *, own + captures);
    for (int i = 0; i < own; i++)
        in[i] = loop->in[i];
    exchange_captures(lowering, loop->node, in + own, NULL);

    rn_repetition repetition = {*loop, loop->invariant_count};
    repetition.loop.in = in;
    repetition.loop.invariant_count += captures;
    return repetition;
}

void rn_lower_trip(rn_lowering *lowering, const rn_repetition *repetition, rn_value *index,
                   rn_value *const *in, rn_value **out)
{
    const rn_loop *loop = &repetition->loop;
    lowering->b.name = loop->node->name;
    exchange_captures(lowering, loop->node, NULL,
                      in + loop->carried_count + repetition->own_invariant_count);
    make_trip(&lowering->b, loop, index, in, out);
    for (int i = 0; i < loop->carried_count; i++)
        rn_require(&lowering->b, is_tensor(out[1 + i]), "carried value %d stops being a tensor", i);
}

static bool should_unroll(rn_builder *b, const rn_loop *loop)
{
    if (loop->node->has_effects)
        return true;
    for (int i = 0; i < loop->carried_count + loop->invariant_count; i++)
        if (!is_tensor(loop->in[i]))
            return true;
    const rn_lowering *lowering = rn_lowering_of(b);
    int64_t short_trips =
        rn_min_i64(SHORT_LOOP_TRIPS, MOST_COPIES / (lowering->repeat ? lowering->copies : 1));
    return loop->limit && loop->limit->constant && rn_read_int(b, loop->limit) <= short_trips;
}

void rn_lower_loop(rn_builder *b, const rn_loop *loop, rn_value **out)
{
    rn_lowering *lowering = rn_lowering_of(b);
    for (int i = 0; i < loop->carried_count; i++)
        rn_require(b, loop->in[i], "carried value %d of the loop is missing", i);
    rn_require(b, !loop->limit || (is_tensor(loop->limit) && rn_count(loop->limit) == 1),
               "the loop's trip count is not one number");
    rn_require(b, !loop->enter || (is_tensor(loop->enter) && rn_count(loop->enter) == 1),
               "the loop's condition is not one value");

    rn_repetition repetition = close_over_captures(lowering, loop);
    bool made_trips;
    if (should_unroll(b, &repetition.loop))
        made_trips = unroll(lowering, loop, out);
    else if (lowering->repeat)
        made_trips = lowering->repeat(lowering, &repetition, out);
    else
        rn_refuse(b, "the results of a loop are needed before it can run");
    if (!made_trips && loop->collected_count > 0)
        collect_nothing(lowering, loop, out + loop->carried_count);
}
