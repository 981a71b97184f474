/* lanes.c: moves frames between the lanes' queues and their steps. */
#include "stream/lanes.h"

#include <inttypes.h>
#include <string.h>

/* At first a lane has room for this many frames, if all lanes together stay within this size. */
#define USUAL_BACKLOG 4096
#define USUAL_BYTES (16 << 20)

static const rn_terminal *terminal_at(const rn_lanes *lanes, int queue)
{
    return queue < lanes->input_count ? &lanes->pulsed->inputs[queue]
                                      : &lanes->pulsed->outputs[queue - lanes->input_count];
}

static const rn_terminal *pacer_of(const rn_lanes *lanes)
{
    return &lanes->pulsed->inputs[lanes->pulsed->timeline.source.pacer];
}

static const char *input_name(const rn_lanes *lanes, int input)
{
    const rn_model *model = lanes->pulsed->timeline.source.model;
    return model->values[model->main.inputs[input]].port.name;
}

/* ---- Life cycle ---- */

static rn_frame_queue queue_for(const rn_terminal *terminal, rn_site *site)
{
    int64_t outer =
        terminal->axis < 0 ? 1 : rn_shape_product(&terminal->value->shape, 0, terminal->axis);
    int64_t frames = outer * rn_terminal_frames(terminal);
    return (rn_frame_queue){outer, frames > 0 ? rn_byte_size(terminal->value) / frames : 0,
                            .site = site};
}

rn_status rn_lanes_reserve(rn_lanes *lanes, int lane, int64_t frames)
{
    int64_t units = rn_ceil_div(frames, pacer_of(lanes)->rate) + lanes->pulsed->units;
    for (int i = 0; i < lanes->input_count + lanes->output_count; i++) {
        const rn_terminal *terminal = terminal_at(lanes, i);
        int64_t room = 1;
        if (terminal->axis >= 0 && !rn_checked_mul(units, terminal->rate, &room))
            return rn_out_of_memory();
        RN_TRY(rn_frame_queue_reserve(&lanes->lanes[lane].queues[i], room));
    }
    lanes->may_advance = true;
    return RN_OK;
}

static int64_t usual_backlog(const rn_lanes *lanes)
{
    int64_t pulse = rn_terminal_frames(pacer_of(lanes)), step_bytes = 1;
    for (int i = 0; i < lanes->input_count + lanes->output_count; i++)
        step_bytes += rn_byte_size(terminal_at(lanes, i)->value);
    return rn_max_i64(pulse,
                      rn_min_i64(USUAL_BACKLOG, USUAL_BYTES / lanes->count / step_bytes * pulse));
}

static void rewind_lane(rn_lanes *lanes, rn_lane *lane)
{
    *lane = (rn_lane){RN_LANE_OPEN, -rn_round_up(lanes->pulsed->lead, lanes->pulsed->units),
                      .queues = lane->queues};
    for (int i = 0; i < lanes->input_count + lanes->output_count; i++)
        lane->queues[i].count = lane->queues[i].memory.first = 0;
}

rn_status rn_lanes_start(rn_lanes *lanes, rn_engine *engine, rn_pulsed *pulsed, int count)
{
    const rn_graph *probe = &pulsed->timeline.first;
    *lanes =
        (rn_lanes){pulsed, .input_count = probe->input_count, .output_count = probe->output_count};
    RN_TRY(rn_stepper_start(&lanes->stepper, engine, pulsed, count));
    rn_arena *arena = &lanes->stepper.arena;
    size_t ports = (size_t)lanes->input_count + (size_t)lanes->output_count;
    rn_frame_queue *queues = RN_ARENA_NEW(arena, rn_frame_queue, ports * (size_t)count);
    lanes->lanes = RN_ARENA_NEW(arena, rn_lane, (size_t)count);
    lanes->chosen = RN_ARENA_NEW(arena, int, (size_t)count);
    lanes->rows = RN_ARENA_NEW(arena, int64_t, (size_t)count);
    lanes->lengths =
        RN_ARENA_NEW(arena, int64_t, (size_t)probe->value_count + (size_t)probe->input_count);
    if (!queues || !lanes->lanes || !lanes->chosen || !lanes->rows || !lanes->lengths)
        return RN_ERR_MEMORY;

    lanes->count = count;
    for (int lane = 0; lane < count; lane++) {
        lanes->lanes[lane].queues = queues;
        for (size_t i = 0; i < ports; i++)
            *queues++ = queue_for(terminal_at(lanes, (int)i), rn_main_site(engine));
        rewind_lane(lanes, &lanes->lanes[lane]);
    }
    for (int lane = 0; lane < count; lane++)
        RN_TRY(rn_lanes_reserve(lanes, lane, usual_backlog(lanes)));
    return RN_OK;
}

void rn_lanes_free(rn_lanes *lanes)
{
    for (int lane = 0; lane < lanes->count; lane++)
        for (int i = 0; i < lanes->input_count + lanes->output_count; i++)
            rn_frame_queue_free(&lanes->lanes[lane].queues[i]);
    rn_stepper_free(&lanes->stepper);
    *lanes = (rn_lanes){0};
}

rn_status rn_lanes_reset(rn_lanes *lanes, int lane)
{
    rewind_lane(lanes, &lanes->lanes[lane]);
    rn_status status = rn_stepper_reset(&lanes->stepper, lane);
    if (status != RN_OK)
        lanes->lanes[lane].phase = RN_LANE_BROKEN;
    return status;
}

/* ---- Pushing and pulling ---- */

static int64_t frames_pushed(const rn_lanes *lanes, const rn_lane *lane, int input)
{
    return rn_max_i64(lane->position, 0) * lanes->pulsed->inputs[input].rate +
           lane->queues[input].count;
}

rn_status rn_lanes_check_sound(const rn_lanes *lanes, int lane)
{
    if (lanes->lanes[lane].phase == RN_LANE_BROKEN)
        return rn_fail(RN_ERR_ARGUMENT, "lane %d was in a step that failed; reset it first", lane);
    return RN_OK;
}

rn_status rn_lanes_admit(const rn_lanes *lanes, int lane, int input, int64_t frames)
{
    const rn_lane *l = &lanes->lanes[lane];
    RN_TRY(rn_lanes_check_sound(lanes, lane));
    if (l->phase == RN_LANE_FLUSHED)
        return rn_fail(RN_ERR_ARGUMENT, "lane %d has been flushed; reset it first", lane);
    int64_t most = lanes->pulsed->most_frames;
    if (most > 0 && input == lanes->pulsed->timeline.source.pacer &&
        frames > most - frames_pushed(lanes, l, input))
        return rn_fail(RN_ERR_ARGUMENT, "lane %d would pass its capacity of %" PRId64 " frames",
                       lane, most);
    return RN_OK;
}

rn_status rn_lanes_push(rn_lanes *lanes, int lane, int input, const void *data, int64_t frames)
{
    RN_TRY(rn_lanes_admit(lanes, lane, input, frames));
    const rn_terminal *terminal = &lanes->pulsed->inputs[input];
    rn_frame_queue *queue = &lanes->lanes[lane].queues[input];
    if (terminal->is_initial && queue->count > 0)
        return RN_OK;
    if (terminal->axis < 0)
        queue->count = 0;
    if (frames > rn_frame_queue_room(queue))
        return rn_fail(RN_ERR_ARGUMENT,
                       "lane %d has room for %" PRId64 " more frames of '%s', not %" PRId64
                       "; pull every output first, or reserve more",
                       lane, rn_frame_queue_room(queue), input_name(lanes, input), frames);
    rn_frame_queue_put(queue, (rn_frame_run){(char *)data, frames}, frames);
    lanes->may_advance = true;
    return RN_OK;
}

int64_t rn_lanes_pull(rn_lanes *lanes, int lane, int output, void *data, int64_t room)
{
    rn_frame_queue *queue = &lanes->lanes[lane].queues[lanes->input_count + output];
    int64_t count = rn_min_i64(queue->count, room);
    lanes->may_advance |=
        rn_frame_queue_room(queue) < rn_terminal_frames(&lanes->pulsed->outputs[output]);
    rn_frame_queue_take(queue, (rn_frame_run){data, room}, count);
    return count;
}

/* ---- Steps ---- */

static int missing_still(const rn_lanes *lanes, int lane)
{
    const rn_source *source = &lanes->pulsed->timeline.source;
    for (int i = 0; i < lanes->input_count; i++)
        if (source->feeds[i].axis < 0 && source->feeds[i].type != RN_TYPE_UNKNOWN &&
            lanes->lanes[lane].queues[i].count == 0)
            return i;
    return -1;
}

rn_status rn_lanes_check_stills(const rn_lanes *lanes, int lane)
{
    int input = missing_still(lanes, lane);
    return input < 0 ? RN_OK
                     : rn_fail(RN_ERR_ARGUMENT, "input '%s' of lane %d is missing",
                               input_name(lanes, input), lane);
}

static rn_frame_run input_row(const rn_lanes *lanes, int input, int64_t row)
{
    return (rn_frame_run){lanes->stepper.in.image + rn_stepper_input(&lanes->stepper, input, row),
                          rn_terminal_frames(&lanes->pulsed->inputs[input])};
}

static rn_status begin_step(rn_lanes *lanes, const int *chosen, int count, const int64_t *lengths)
{
    RN_TRY(rn_stepper_begin(&lanes->stepper, count));
    for (int i = 0; i < count; i++) {
        const rn_lane *lane = &lanes->lanes[chosen[i]];
        lanes->rows[i] =
            rn_stepper_add(&lanes->stepper, (rn_moment){chosen[i], lane->position, lengths});
        for (int input = 0; input < lanes->input_count; input++) {
            const rn_frame_queue *queue = &lane->queues[input];
            if (lanes->pulsed->inputs[input].axis < 0)
                rn_move_frames(queue, input_row(lanes, input, lanes->rows[i]), queue->memory,
                               queue->count);
        }
    }
    return RN_OK;
}

static rn_status end_step(rn_lanes *lanes, const int *chosen, int count, rn_status status)
{
    for (int i = 0; i < count; i++) {
        rn_lane *lane = &lanes->lanes[chosen[i]];
        lane->position += lanes->pulsed->units;
        if (status != RN_OK)
            lane->phase = RN_LANE_BROKEN;
    }
    return status;
}

/* Before the start and past the end a row gets junk. With assertions, its floats are NaN. */
static void take_frames(rn_lanes *lanes, rn_lane *lane, int64_t row)
{
    for (int input = 0; input < lanes->input_count; input++) {
        const rn_terminal *terminal = &lanes->pulsed->inputs[input];
        if (terminal->axis < 0)
            continue;
        rn_frame_run to = input_row(lanes, input, row);
        int64_t count = lane->position < 0 ? 0 : rn_min_i64(lane->queues[input].count, to.length);
        int junk = 0;
#ifndef NDEBUG
        junk = rn_type_is_float(terminal->value->type) ? 0xFF : 0;
#endif
        if (count < to.length)
            memset(to.data, junk, (size_t)rn_byte_size(terminal->value));
        rn_frame_queue_take(&lane->queues[input], to, count);
    }
}

static void give_frames(rn_lanes *lanes, rn_lane *lane, int64_t row, const int64_t *lengths)
{
    for (int output = 0; output < lanes->output_count; output++) {
        const rn_terminal *terminal = &lanes->pulsed->outputs[output];
        int64_t count = rn_terminal_frames(terminal);
        int64_t first = lane->position * terminal->rate - terminal->delay;
        int64_t start = rn_clamp_i64(-first, 0, count);
        int64_t end =
            lengths ? rn_clamp_i64(lengths[terminal->clock] - first, start, count) : count;
        char *frames = lanes->stepper.out.image + rn_stepper_output(&lanes->stepper, output, row);
        rn_frame_queue_put(&lane->queues[lanes->input_count + output],
                           (rn_frame_run){frames, count, start}, end - start);
    }
}

static rn_status run_on_host_frames(rn_stepper *stepper)
{
    RN_TRY(rn_stepper_send(stepper, true));
    RN_TRY(rn_stepper_run(stepper));
    return rn_stepper_finish(stepper, true);
}

static rn_status step(rn_lanes *lanes, const int *chosen, int count, const int64_t *lengths)
{
    RN_TRY(begin_step(lanes, chosen, count, lengths));
    for (int i = 0; i < count; i++)
        take_frames(lanes, &lanes->lanes[chosen[i]], lanes->rows[i]);
    rn_status status = run_on_host_frames(&lanes->stepper);
    for (int i = 0; status == RN_OK && i < count; i++)
        give_frames(lanes, &lanes->lanes[chosen[i]], lanes->rows[i], lengths);
    return end_step(lanes, chosen, count, status);
}

static bool is_ready(const rn_lanes *lanes, int lane)
{
    const rn_frame_queue *queues = lanes->lanes[lane].queues;
    for (int i = 0; i < lanes->input_count + lanes->output_count; i++) {
        const rn_terminal *terminal = terminal_at(lanes, i);
        int64_t has = i < lanes->input_count ? queues[i].count : rn_frame_queue_room(&queues[i]);
        if (terminal->axis >= 0 && has < rn_terminal_frames(terminal))
            return false;
    }
    return lanes->lanes[lane].phase == RN_LANE_OPEN && missing_still(lanes, lane) < 0;
}

rn_status rn_lanes_advance(rn_lanes *lanes)
{
    while (lanes->may_advance) {
        int count = 0;
        for (int lane = 0; lane < lanes->count; lane++)
            if (is_ready(lanes, lane))
                lanes->chosen[count++] = lane;
        lanes->may_advance = count > 0;
        if (count > 0)
            RN_TRY(step(lanes, lanes->chosen, count, NULL));
    }
    return RN_OK;
}

rn_status rn_lanes_begin(rn_lanes *lanes, int count)
{
    for (int i = 0; i < count; i++)
        while (lanes->lanes[lanes->chosen[i]].position < 0)
            RN_TRY(step(lanes, &lanes->chosen[i], 1, NULL));
    return begin_step(lanes, lanes->chosen, count, NULL);
}

rn_status rn_lanes_end(rn_lanes *lanes, int count, rn_status status)
{
    return end_step(lanes, lanes->chosen, count, status);
}

/* ---- Flushing ---- */

/* Lanes often end at one length, so the latest measurement is kept. */
static rn_status measure(rn_lanes *lanes, const rn_lane *lane)
{
    rn_timeline *timeline = &lanes->pulsed->timeline;
    int64_t *measured = lanes->lengths + timeline->first.value_count;
    bool is_known = true;
    for (int i = 0; i < lanes->input_count; i++) {
        int64_t length = lanes->pulsed->inputs[i].axis < 0 ? 0 : frames_pushed(lanes, lane, i);
        is_known &= measured[i] == length;
        measured[i] = length;
    }
    rn_status status = is_known ? RN_OK : rn_timeline_measure(timeline, measured, lanes->lengths);
    if (status == RN_OK)
        return RN_OK;
    int64_t length = measured[timeline->source.pacer];
    measured[timeline->source.pacer] = -1;
    return rn_fail_within(status, "a stream of this model cannot end after %" PRId64 " frames",
                          length);
}

/* Makes room for the rest of each output, and sets *end to the position after the last step. */
static rn_status reserve_rest(rn_lanes *lanes, rn_lane *lane, int64_t *end)
{
    *end = lane->position;
    for (int i = 0; i < lanes->output_count; i++) {
        const rn_terminal *terminal = &lanes->pulsed->outputs[i];
        rn_frame_queue *queue = &lane->queues[lanes->input_count + i];
        int64_t length = lanes->lengths[terminal->clock];
        int64_t rest = length - rn_max_i64(lane->position * terminal->rate - terminal->delay, 0);
        if (rest < 0)
            return rn_fail(RN_ERR_UNSUPPORTED,
                           "the model gives fewer frames at this length than the stream has given");
        RN_TRY(rn_frame_queue_reserve(queue, queue->count + rest));
        if (rest > 0)
            *end = rn_max_i64(*end, rn_ceil_div(length + terminal->delay, terminal->rate));
    }
    return RN_OK;
}

rn_status rn_lanes_flush(rn_lanes *lanes, int lane)
{
    rn_lane *l = &lanes->lanes[lane];
    if (l->phase == RN_LANE_FLUSHED)
        return RN_OK;
    int pacer = lanes->pulsed->timeline.source.pacer;
    RN_TRY(rn_lanes_admit(lanes, lane, pacer, 0));
    int64_t pushed = 0, end = l->position;
    for (int i = 0; i < lanes->input_count; i++)
        pushed += lanes->pulsed->inputs[i].axis < 0 ? 0 : frames_pushed(lanes, l, i);
    if (pushed > 0) {
        RN_TRY(rn_lanes_check_stills(lanes, lane));
        RN_TRY(measure(lanes, l));
        RN_TRY(reserve_rest(lanes, l, &end));
    }
    while (l->position < end)
        RN_TRY(step(lanes, &lane, 1, lanes->lengths));
    l->phase = RN_LANE_FLUSHED;
    return RN_OK;
}
