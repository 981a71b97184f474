/* stepper.c: the plans and the device memory of a stream. */
#include "stream/stepper.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/machine.h"
#include "graph/fold.h"
#include "ops/ring.h"

/* So long before any stream's start that no frame of an idle row is real. */
#define IDLE_POSITION (-((int64_t)1 << 28))

#define TOLERATED_MOVES 4

static rn_site *site_of(const rn_stepper *stepper)
{
    return rn_main_site(stepper->engine);
}

static int output_count(const rn_stepper *stepper)
{
    return stepper->pulsed->graph.output_count - stepper->pulsed->ring_count;
}

size_t rn_ring_bytes(const rn_ring *ring)
{
    return (size_t)(ring->outer * ring->slots * ring->inner) * rn_type_size(ring->type);
}

/* ---- Memory ---- */

static bool has_frames(const rn_pulsed *pulsed, int input)
{
    return pulsed->ports[input].kind == RN_PORT_FEED && pulsed->inputs[input].axis >= 0;
}

static size_t place(const rn_stepper *stepper, size_t *end, int64_t rows, const rn_value *value)
{
    size_t offset = *end;
    *end += (size_t)rn_round_up(rows * rn_byte_size(value),
                                (int64_t)site_of(stepper)->device->alignment);
    return offset;
}

static rn_status lay_out(rn_stepper *stepper, rn_bucket *bucket, int64_t rows)
{
    const rn_pulsed *pulsed = stepper->pulsed;
    const rn_graph *step = &pulsed->graph;
    size_t count = (size_t)step->input_count + (size_t)step->output_count;
    *bucket = (rn_bucket){rows, .spans = RN_ARENA_NEW(&stepper->arena, rn_span, count),
                          .offsets = RN_ARENA_NEW(&stepper->arena, size_t, count)};
    if (!bucket->spans || !bucket->offsets)
        return RN_ERR_MEMORY;
    for (int timed = 0; timed < 2; timed++) {
        bucket->untimed_bytes = bucket->in_bytes;
        for (int i = 0; i < step->input_count; i++)
            if (pulsed->ports[i].kind != RN_PORT_RING && has_frames(pulsed, i) == timed)
                bucket->offsets[i] = place(stepper, &bucket->in_bytes, rows, step->inputs[i]);
    }
    for (int i = 0; i < output_count(stepper); i++)
        bucket->offsets[step->input_count + i] =
            place(stepper, &bucket->out_bytes, rows, step->outputs[i]);
    return RN_OK;
}

static rn_status make_mirror(rn_site *site, rn_mirror *mirror, size_t bytes)
{
    RN_TRY(rn_block_reserve(site, &mirror->block, bytes, 0));
    mirror->image = site->device->is_host ? mirror->block.handle : rn_alloc_aligned(bytes + 1);
    if (!mirror->image)
        return RN_ERR_MEMORY;
    memset(mirror->image, 0, bytes);
    return RN_OK;
}

static void free_mirror(rn_site *site, rn_mirror *mirror)
{
    if (mirror->image != mirror->block.handle)
        free(mirror->image);
    rn_block_free(site, &mirror->block);
}

static rn_status make_start(const rn_limits *limits, const rn_ring *ring, void *start)
{
    int64_t count = ring->outer * ring->slots * ring->inner;
    if (!ring->initial) {
#ifndef NDEBUG /* nothing real may depend on these, and tests would see it */
        for (int64_t i = 0; rn_type_is_float(ring->type) && i < count; i++)
            rn_store_float(ring->type, start, i, NAN);
#endif
        return RN_OK;
    }
    rn_folded initial;
    RN_TRY(rn_fold(limits, ring->initial, &initial));
    for (int64_t i = 0; i < count; i += rn_count(ring->initial))
        rn_convert(ring->type, rn_element(ring->type, start, i), ring->initial->type, initial.data,
                   rn_count(ring->initial));
    rn_folded_free(&initial);
    return RN_OK;
}

static rn_status make_rings(rn_stepper *stepper)
{
    const rn_pulsed *pulsed = stepper->pulsed;
    stepper->stores = RN_ARENA_NEW(&stepper->arena, rn_block, (size_t)pulsed->ring_count);
    stepper->starts = RN_ARENA_NEW(&stepper->arena, void *, (size_t)pulsed->ring_count);
    if (!stepper->stores || !stepper->starts)
        return RN_ERR_MEMORY;
    for (int i = 0; i < pulsed->ring_count; i++) {
        size_t bytes = rn_ring_bytes(&pulsed->rings[i]);
        if (bytes > SIZE_MAX / 2 / (size_t)stepper->lanes)
            return rn_out_of_memory();
        RN_TRY(rn_block_reserve(site_of(stepper), &stepper->stores[i],
                                bytes * (size_t)stepper->lanes, 0));
        if (!(stepper->starts[i] = rn_arena_alloc(&stepper->arena, bytes, 1)))
            return RN_ERR_MEMORY;
        RN_TRY(make_start(site_of(stepper)->limits, &pulsed->rings[i], stepper->starts[i]));
    }
    for (int lane = 0; lane < stepper->lanes; lane++)
        RN_TRY(rn_stepper_reset(stepper, lane));
    return RN_OK;
}

rn_status rn_stepper_reset(rn_stepper *stepper, int lane)
{
    for (int i = 0; i < stepper->pulsed->ring_count; i++) {
        size_t bytes = rn_ring_bytes(&stepper->pulsed->rings[i]);
        RN_TRY(rn_site_upload(site_of(stepper),
                              (rn_span){stepper->stores[i].handle, (size_t)lane * bytes},
                              stepper->starts[i], bytes));
    }
    return RN_OK;
}

/* ---- Plans ---- */

static size_t span_bytes(const rn_stepper *stepper)
{
    const rn_graph *step = &stepper->pulsed->graph;
    return ((size_t)step->input_count + (size_t)step->output_count) * sizeof(rn_span);
}

static void use_own_memory(rn_stepper *stepper, const rn_bucket *bucket)
{
    const rn_pulsed *pulsed = stepper->pulsed;
    int inputs = pulsed->graph.input_count, outputs = output_count(stepper);
    for (int i = 0; i < inputs; i++)
        stepper->places[i] = pulsed->ports[i].kind == RN_PORT_RING
                                 ? (rn_span){stepper->stores[pulsed->ports[i].index].handle}
                                 : (rn_span){stepper->in.block.handle, bucket->offsets[i]};
    for (int i = 0; i < pulsed->graph.output_count; i++)
        stepper->places[inputs + i] =
            i < outputs ? (rn_span){stepper->out.block.handle, bucket->offsets[inputs + i]}
                        : (rn_span){stepper->stores[i - outputs].handle};
}

static rn_status build_plan(rn_stepper *stepper, rn_bucket *bucket)
{
    rn_graph graph = {.arena.limits = site_of(stepper)->limits};
    rn_status status = rn_batch(stepper->pulsed, bucket->rows, &graph);
    if (status == RN_OK)
        status = rn_plan_new(stepper->engine, &graph, &bucket->plan);
    rn_graph_free(&graph);
    return status;
}

static rn_status run_idle(rn_stepper *stepper, int64_t rows)
{
    RN_TRY(rn_stepper_begin(stepper, rows));
    RN_TRY(rn_stepper_send(stepper, true));
    RN_TRY(rn_stepper_run(stepper));
    return rn_stepper_finish(stepper, false);
}

rn_status rn_stepper_start(rn_stepper *stepper, rn_engine *engine, const rn_pulsed *pulsed,
                           int64_t lanes)
{
    *stepper = (rn_stepper){.engine = engine, .pulsed = pulsed, .lanes = lanes, .bucket_count = 1};
    for (int64_t rows = 1; rows < lanes; rows *= 2)
        stepper->bucket_count++;
    stepper->buckets = RN_ARENA_NEW(&stepper->arena, rn_bucket, (size_t)stepper->bucket_count);
    stepper->moments = RN_ARENA_NEW(&stepper->arena, rn_moment, (size_t)lanes);
    stepper->places = rn_arena_alloc(&stepper->arena, 1, span_bytes(stepper));
    if (!stepper->buckets || !stepper->moments || !stepper->places)
        return RN_ERR_MEMORY;
    for (int i = 0; i < stepper->bucket_count; i++)
        RN_TRY(lay_out(stepper, &stepper->buckets[i], rn_min_i64((int64_t)1 << i, lanes)));

    const rn_bucket *largest = &stepper->buckets[stepper->bucket_count - 1];
    RN_TRY(make_mirror(site_of(stepper), &stepper->in, largest->in_bytes));
    RN_TRY(make_mirror(site_of(stepper), &stepper->out, largest->out_bytes));
    RN_TRY(make_rings(stepper));
    for (int i = 0; site_of(stepper)->device->is_host && i < stepper->bucket_count - 1; i++)
        RN_TRY(run_idle(stepper, stepper->buckets[i].rows));
    return run_idle(stepper, lanes);
}

void rn_stepper_free(rn_stepper *stepper)
{
    if (!stepper->engine)
        return;
    rn_site *site = site_of(stepper);
    (void)rn_site_wait(site); /* nobody is left to hear of a failure */
    for (int i = 0; stepper->buckets && i < stepper->bucket_count; i++)
        rn_plan_free(stepper->buckets[i].plan);
    for (int i = 0; stepper->stores && i < stepper->pulsed->ring_count; i++)
        rn_block_free(site, &stepper->stores[i]);
    free_mirror(site, &stepper->in);
    free_mirror(site, &stepper->out);
    rn_arena_free(&stepper->arena);
    *stepper = (rn_stepper){0};
}

/* ---- A step ---- */

rn_status rn_stepper_begin(rn_stepper *stepper, int64_t count)
{
    rn_bucket *bucket = stepper->buckets;
    while (bucket->rows < count)
        bucket++;
    stepper->bucket = bucket;
    stepper->rows_taken = 0;
    for (int64_t row = 0; row < bucket->rows; row++)
        stepper->moments[row] = (rn_moment){-1, IDLE_POSITION};
    use_own_memory(stepper, bucket);
    return bucket->plan ? RN_OK : build_plan(stepper, bucket);
}

int64_t rn_stepper_add(rn_stepper *stepper, rn_moment moment)
{
    int64_t row = stepper->bucket->rows == stepper->lanes ? moment.lane : stepper->rows_taken++;
    stepper->moments[row] = moment;
    return row;
}

size_t rn_stepper_input(const rn_stepper *stepper, int index, int64_t row)
{
    return stepper->bucket->offsets[index] +
           (size_t)(row * rn_byte_size(stepper->pulsed->graph.inputs[index]));
}

size_t rn_stepper_output(const rn_stepper *stepper, int index, int64_t row)
{
    const rn_graph *step = &stepper->pulsed->graph;
    return stepper->bucket->offsets[step->input_count + index] +
           (size_t)(row * rn_byte_size(step->outputs[index]));
}

bool rn_stepper_borrow(rn_stepper *stepper, int index, bool is_input, rn_span span)
{
    if (stepper->bucket->moves > TOLERATED_MOVES)
        return false;
    stepper->places[is_input ? index : stepper->pulsed->graph.input_count + index] = span;
    return true;
}

/* Writes the rows from `first` to `end`, whose moments differ only in their lanes. */
static void write_signal(const rn_stepper *stepper, int input, int64_t first, int64_t end)
{
    const rn_signal *signal = &stepper->pulsed->ports[input].signal;
    char *rows = stepper->in.image + stepper->bucket->offsets[input];
    if (signal->kind == RN_SIGNAL_CURSOR) {
        rn_cursor cursor = rn_signal_cursor(signal, &stepper->moments[first]);
        for (int64_t row = first; row < end; row++) {
            cursor.lane = stepper->moments[row].lane;
            ((rn_cursor *)(void *)rows)[row] = cursor;
        }
        return;
    }
    int64_t bytes = rn_byte_size(stepper->pulsed->graph.inputs[input]);
    rn_signal_write(signal, &stepper->moments[first], rows + first * bytes);
    for (int64_t row = first + 1; row < end; row++)
        memcpy(rows + row * bytes, rows + first * bytes, (size_t)bytes);
}

static void write_rows(const rn_stepper *stepper, int64_t first, int64_t end)
{
    const rn_pulsed *pulsed = stepper->pulsed;
    bool are_idle = stepper->moments[first].lane < 0;
    for (int i = 0; i < pulsed->graph.input_count; i++) {
        if (pulsed->ports[i].kind == RN_PORT_SIGNAL)
            write_signal(stepper, i, first, end);
        else if (pulsed->ports[i].kind == RN_PORT_FEED && are_idle) /* lest it hold a bad index */
            memset(stepper->in.image + rn_stepper_input(stepper, i, first), 0,
                   (size_t)((end - first) * rn_byte_size(pulsed->graph.inputs[i])));
    }
}

static bool keep_pace(const rn_moment *a, const rn_moment *b)
{
    return a->position == b->position && a->lengths == b->lengths && (a->lane < 0) == (b->lane < 0);
}

rn_status rn_stepper_send(rn_stepper *stepper, bool with_frames)
{
    const rn_bucket *bucket = stepper->bucket;
    for (int64_t first = 0, end = 1; first < bucket->rows; first = end++) {
        while (end < bucket->rows && keep_pace(&stepper->moments[first], &stepper->moments[end]))
            end++;
        write_rows(stepper, first, end);
    }
    if (site_of(stepper)->device->is_host)
        return RN_OK;
    return rn_site_upload(site_of(stepper), (rn_span){stepper->in.block.handle}, stepper->in.image,
                          with_frames ? bucket->in_bytes : bucket->untimed_bytes);
}

/* Decaying states turn subnormal in silence, and those numbers are slow on many processors. */
rn_status rn_stepper_run(rn_stepper *stepper)
{
    rn_bucket *bucket = stepper->latest = stepper->bucket;
    if (memcmp(bucket->spans, stepper->places, span_bytes(stepper)) != 0) {
        memcpy(bucket->spans, stepper->places, span_bytes(stepper));
        bucket->moves++;
    }
    rn_float_mode callers = rn_get_float_mode();
    rn_set_float_mode(rn_flushing_float_mode());
    rn_status status = rn_plan_run(bucket->plan, bucket->spans,
                                   bucket->spans + stepper->pulsed->graph.input_count);
    rn_set_float_mode(callers);
    if (status != RN_OK)
        RN_TRY(rn_site_wait(site_of(stepper))); /* the queue may hold an earlier failure */
    return status;
}

rn_status rn_stepper_finish(rn_stepper *stepper, bool fetch)
{
    rn_site *site = site_of(stepper);
    if (fetch && !site->device->is_host)
        RN_TRY(rn_site_download(site, stepper->out.image, (rn_span){stepper->out.block.handle},
                                stepper->bucket->out_bytes));
    return rn_site_wait(site);
}
