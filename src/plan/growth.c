/* growth.c: finds the lengths that one graph can serve, and runs that graph. */
#include "plan/growth.h"

#include <stdlib.h>
#include <string.h>

#include "graph/edit.h"
#include "passes/lengths.h"
#include "plan/stage.h"

/* A GPU's kernel for attention over a cache is made for few queries. A longer prompt is better off
 * with a plan of its own, and tiled products. */
#define MAX_GPU_GROWTH 16

/* An argument or a result. */
typedef struct {
    rn_argument_kind kind;
    rn_array base; /* its form at the base length */
    int axis;      /* that grows with the length, or -1 */
    bool is_state;
    rn_array padded, actual; /* as the plan and as the caller see it in this run */
    rn_block block;          /* of an argument that the caller gives dense */
} port;

struct rn_growth {
    rn_arena arena; /* holds the arrays below */
    rn_program_spec source;
    port *in, *out;
    int pacer;                       /* the state whose extent is the length */
    int64_t base, shortest, longest; /* lengths */

    rn_graph graph; /* the padded one */
    rn_program *program;
    rn_argument *arguments, *results;
    rn_array *targets;
    int32_t length;
    rn_array length_array;
    rn_block length_block;
};

size_t rn_bytes_with_room(const rn_array *array, rn_room room)
{
    rn_array padded = *array;
    if (room.extent)
        padded.shape.dims[room.axis] = room.extent;
    return rn_array_bytes(&padded);
}

rn_status rn_copy_between_rooms(rn_site *site, rn_span to, rn_room to_room, const rn_array *from,
                                rn_room from_room)
{
    int axis = to_room.extent ? to_room.axis : from_room.extent ? from_room.axis : 0;
    size_t rows = (size_t)rn_shape_product(&from->shape, 0, axis);
    rn_span source = from->span;
    for (size_t row = 0; row < rows; row++) {
        RN_TRY(rn_site_copy(site, to, source, rn_array_bytes(from) / rows));
        to.offset += rn_bytes_with_room(from, to_room) / rows;
        source.offset += rn_bytes_with_room(from, from_room) / rows;
    }
    return RN_OK;
}

int rn_grown_axis(const rn_shape *before, const rn_shape *after)
{
    for (int k = 0; k < after->rank && before->rank == after->rank; k++)
        if (after->dims[k] > before->dims[k])
            return k;
    return -1;
}

static rn_array form_at(const rn_growth *g, const port *p, int64_t length)
{
    rn_array form = p->base;
    if (p->axis >= 0)
        form.shape.dims[p->axis] += length - g->base;
    return form;
}

/* ---- Finding the range ---- */

/* The caller frees the sample's graph, whatever the outcome. */
static rn_status take_sample(rn_growth *g, int64_t length, rn_sample *sample)
{
    for (int i = 0; i < g->source.in_count; i++) {
        port *p = &g->in[i];
        p->actual = form_at(g, p, length);
        if (p->axis >= 0 &&
            (p->actual.shape.dims[p->axis] < 1 || !rn_shape_is_valid(&p->actual.shape)))
            return rn_fail(RN_ERR_UNSUPPORTED, "an input cannot have that length");
        g->arguments[i] =
            p->kind == RN_ARGUMENT_TENSOR ? rn_tensor_argument(&p->actual) : (rn_argument){0};
    }
    sample->length = length;
    RN_TRY(rn_lower_whole(&g->source, g->arguments, &sample->graph));
    return rn_sample_finish(sample);
}

static bool holds_at(rn_growth *g, rn_trend *trend, int64_t length)
{
    if (length == trend->base.length || length == trend->next.length)
        return true;
    rn_sample sample = {0};
    bool holds =
        take_sample(g, length, &sample) == RN_OK && rn_trend_check(trend, &sample) == RN_OK;
    rn_graph_free(&sample.graph);
    return holds;
}

/* The farthest length from `good` towards `limit` at which the trend holds. It mostly holds to the
 * limit or all but there, where a slice that takes everything may vanish from the graph. */
static int64_t reach(rn_growth *g, rn_trend *trend, int64_t good, int64_t limit)
{
    int64_t step = limit > good ? 1 : -1;
    for (int tries = 0; good != limit; tries++) {
        int64_t length = tries < 2 ? limit : limit - (limit - good) / 2;
        if (holds_at(g, trend, length))
            good = length;
        else
            limit = length - step;
    }
    return good;
}

/* Marks the state that grows, and returns by how much; 0 if it does not grow in one way. */
static int64_t find_growing_state(rn_growth *g, const rn_graph *graph, const int *sources)
{
    int64_t growth = 0;
    for (int i = 0; i < g->source.out_count; i++) {
        if (sources[i] < 0)
            continue;
        port *state = &g->in[sources[i]];
        const rn_shape *before = &state->base.shape, *after = &graph->outputs[i]->shape;
        state->is_state = true;
        int axis = state->axis = rn_grown_axis(before, after);
        if (axis < 0)
            continue;
        if (growth && growth != after->dims[axis] - before->dims[axis])
            return 0;
        growth = after->dims[axis] - before->dims[axis];
        if (before->dims[axis] > g->base) {
            g->base = before->dims[axis];
            g->pacer = sources[i];
        }
    }
    return growth;
}

/* An input that is as long as the state will be, such as a mask, is taken to grow with it. If that
 * is a coincidence, the samples show it or the next run is not served. */
static void find_growing_inputs(rn_growth *g, int64_t growth)
{
    for (port *p = g->in; p < g->in + g->source.in_count; p++) {
        int last = p->base.shape.rank - 1;
        if (!p->is_state && last >= 0 && p->base.shape.dims[last] == g->base + growth)
            p->axis = last;
    }
}

static rn_status describe_results(rn_growth *g, const rn_trend *trend)
{
    for (int i = 0; i < g->source.out_count; i++) {
        const rn_value *value = trend->base.graph.outputs[i];
        port *p = &g->out[i];
        *p = (port){RN_ARGUMENT_TENSOR, {value->type, value->shape}, -1};
        for (int k = 0; k < value->shape.rank; k++) {
            int64_t slope = rn_slope(trend, value, k);
            if (slope != 0 && (slope != 1 || p->axis >= 0))
                return rn_fail(RN_ERR_UNSUPPORTED, "an output grows faster than the state");
            p->axis = slope ? k : p->axis;
        }
    }
    return RN_OK;
}

static rn_status make_graph(rn_growth *g, rn_trend *trend, const int *sources, int64_t capacity)
{
    RN_TRY(take_sample(g, 0, &trend->base)); /* no axis is known to grow yet */
    int64_t growth = find_growing_state(g, &trend->base.graph, sources);
    if (growth == 0 || g->base == 0 || g->base + growth > capacity)
        return rn_fail(RN_ERR_UNSUPPORTED, "the state does not grow within its capacity");
    if (growth > MAX_GPU_GROWTH && !rn_main_site(g->source.engine)->device->is_host)
        return rn_fail(RN_ERR_UNSUPPORTED, "the state grows by too much at once");
    trend->base.length = g->base;
    find_growing_inputs(g, growth);
    RN_TRY(take_sample(g, g->base + 1, &trend->next));
    RN_TRY(rn_trend_start(trend));
    RN_TRY(describe_results(g, trend));

    g->longest = reach(g, trend, g->base, capacity - growth);
    g->shortest = reach(g, trend, g->base, 1);
    if (g->longest - g->shortest < 2)
        return rn_fail(RN_ERR_UNSUPPORTED, "the graph changes with every length");
    return rn_trend_pad(trend, g->longest, capacity, &g->graph);
}

/* ---- The padded program ---- */

static void import_graph(rn_lowering *lowering, const void *context, rn_value *const *in,
                         rn_value **out)
{
    const rn_growth *g = context;
    rn_value **copies = RN_NEW(&lowering->b, rn_value *, g->graph.value_count);
    for (int i = 0, next = 0; i <= g->source.in_count; i++)
        if (!rn_is_nothing(in[i]))
            copies[g->graph.inputs[next++]->id] = in[i];
    for (int i = 0; i < g->graph.output_count; i++)
        out[i] = rn_graph_import(&lowering->b, g->graph.outputs[i], copies);
}

static rn_status make_program(rn_growth *g)
{
    int count = g->source.in_count;
    for (int i = 0, next = 0; i < count; i++) {
        port *p = &g->in[i];
        if (p->kind == RN_ARGUMENT_TENSOR) {
            p->padded = (rn_array){p->base.type, g->graph.inputs[next++]->shape};
            g->arguments[i] = rn_tensor_argument(&p->padded);
        }
    }
    for (int i = 0; i < g->source.out_count; i++)
        g->out[i].padded.shape = g->graph.outputs[i]->shape;
    RN_TRY(rn_block_reserve(rn_main_site(g->source.engine), &g->length_block, sizeof g->length, 0));
    g->length_array = (rn_array){RN_I32, RN_SCALAR_SHAPE, {g->length_block.handle}};
    g->arguments[count] = rn_tensor_argument(&g->length_array);

    rn_program_spec spec = g->source;
    spec.body = import_graph;
    spec.context = g;
    spec.in_count++;
    spec.check = NULL;
    return rn_program_new(&spec, &g->program);
}

static rn_status build(rn_growth *g, const rn_argument *in, const int *sources, int64_t capacity)
{
    size_t in_count = (size_t)g->source.in_count, out_count = (size_t)g->source.out_count;
    g->in = RN_ARENA_NEW(&g->arena, port, in_count);
    g->out = RN_ARENA_NEW(&g->arena, port, out_count);
    g->arguments = RN_ARENA_NEW(&g->arena, rn_argument, in_count + 1);
    g->results = RN_ARENA_NEW(&g->arena, rn_argument, out_count);
    g->targets = RN_ARENA_NEW(&g->arena, rn_array, out_count);
    if (!g->in || !g->out || !g->arguments || !g->results || !g->targets)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < in_count; i++) {
        if (in[i].kind == RN_ARGUMENT_SEQUENCE)
            return rn_fail(RN_ERR_UNSUPPORTED, "an input is a sequence");
        g->in[i] = (port){in[i].kind, in[i].count ? *in[i].arrays : (rn_array){0}, -1};
    }

    rn_trend trend = {0};
    rn_status status = make_graph(g, &trend, sources, capacity);
    rn_graph_free(&trend.base.graph);
    rn_graph_free(&trend.next.graph);
    return status == RN_OK ? make_program(g) : status;
}

rn_status rn_growth_new(const rn_program *program, const rn_argument *in, const int *sources,
                        int64_t capacity, rn_growth **out)
{
    if (!(*out = calloc(1, sizeof **out)))
        return rn_out_of_memory();
    (*out)->source = program->spec;
    rn_status status = build(*out, in, sources, capacity);
    if (status != RN_OK) {
        rn_growth_free(*out);
        *out = NULL;
    }
    return status;
}

void rn_growth_free(rn_growth *g)
{
    if (!g)
        return;
    rn_site *site = rn_main_site(g->source.engine);
    rn_program_free(g->program);
    for (int i = 0; g->in && i < g->source.in_count; i++)
        rn_block_free(site, &g->in[i].block);
    rn_block_free(site, &g->length_block);
    rn_graph_free(&g->graph);
    rn_arena_free(&g->arena);
    free(g);
}

/* ---- Running ---- */

static int64_t length_of(const rn_growth *g, const rn_argument *in)
{
    return in[g->pacer].count == 1 ? in[g->pacer].arrays->shape.dims[g->in[g->pacer].axis] : 0;
}

bool rn_growth_serves(const rn_growth *g, const rn_argument *in)
{
    int64_t length = length_of(g, in);
    bool serves = length >= g->shortest && length <= g->longest;
    for (int i = 0; serves && i < g->source.in_count; i++) {
        rn_array form = form_at(g, &g->in[i], length);
        serves = in[i].kind == g->in[i].kind && (!in[i].count || rn_same_form(in[i].arrays, &form));
    }
    return serves;
}

static rn_room room_of(const port *p)
{
    return p->axis < 0 ? (rn_room){0} : (rn_room){p->axis, p->padded.shape.dims[p->axis]};
}

rn_room rn_growth_argument_room(const rn_growth *g, int argument)
{
    return g->in[argument].is_state ? room_of(&g->in[argument]) : (rn_room){0};
}

rn_room rn_growth_result_room(const rn_growth *g, int result)
{
    return room_of(&g->out[result]);
}

static rn_status place_argument(rn_site *site, port *p, const rn_array *given)
{
    p->padded.span = given->span;
    if (p->axis < 0 || p->is_state)
        return RN_OK;
    RN_TRY(rn_block_reserve(site, &p->block, rn_array_bytes(&p->padded), 0));
    p->padded.span = (rn_span){p->block.handle};
    return rn_copy_between_rooms(site, p->padded.span, room_of(p), given, (rn_room){0});
}

rn_status rn_growth_run(rn_growth *g, const rn_argument *in, const rn_array *targets,
                        const rn_argument **out)
{
    rn_site *site = rn_main_site(g->source.engine);
    g->length = (int32_t)length_of(g, in);
    RN_TRY(rn_site_upload(site, g->length_array.span, &g->length, sizeof g->length));
    for (int i = 0; i < g->source.in_count; i++)
        if (in[i].count)
            RN_TRY(place_argument(site, &g->in[i], in[i].arrays));
    for (int i = 0; i < g->source.out_count; i++)
        g->targets[i] = g->out[i].axis < 0 ? targets[i] : (rn_array){RN_TYPE_UNKNOWN};

    const rn_argument *padded;
    RN_TRY(rn_program_run(g->program, g->arguments, g->targets, &padded));
    for (int i = 0; i < g->source.out_count; i++) {
        port *p = &g->out[i];
        p->actual = form_at(g, p, g->length);
        p->actual.span = padded[i].arrays->span;
        g->results[i] = rn_tensor_argument(&p->actual);
    }
    *out = g->results;
    return RN_OK;
}

const rn_program *rn_growth_program(const rn_growth *g)
{
    return g->program;
}
