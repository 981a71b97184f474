/* stream_io.c: the frames and the state that go in and out of a stream. */
#include <inttypes.h>
#include <string.h>

#include "api/stream.h"
#include "api/tensor.h"

#define NOT_STACKED (-1)

static rn_status check_lane(const rn_stream *stream, size_t lane)
{
    RN_REQUIRE_ARGUMENT(stream);
    if (lane >= stream->info.lanes)
        return rn_fail(RN_ERR_ARGUMENT, "there is no lane %zu; the stream has %zu", lane,
                       stream->info.lanes);
    return RN_OK;
}

static rn_status check_index(const rn_stream *stream, size_t lane, size_t index, bool is_input)
{
    RN_TRY(check_lane(stream, lane));
    int count = is_input ? stream->lanes.input_count : stream->lanes.output_count;
    if (index >= (size_t)count)
        return rn_fail(RN_ERR_ARGUMENT, "there is no %s number %zu; the model has %d",
                       is_input ? "input" : "output", index, count);
    return RN_OK;
}

/* The tensor has any number of frames, or else is one step's for `rows` lanes. */
static rn_status check_form(const rn_stream_port *port, const rn_view *view, int64_t rows)
{
    const rn_array *array = &view->array;
    if (array->type != port->type)
        return rn_fail(RN_ERR_ARGUMENT, "the type is %s, but the model has %s",
                       rn_type_name(array->type), rn_type_name(port->type));
    bool is_stacked = rows != NOT_STACKED, fits = array->shape.rank == port->rank + is_stacked;
    rn_shape wanted = {is_stacked, {rows}};
    for (int k = 0; k < port->rank && wanted.rank < RN_MAX_RANK; k++)
        wanted.dims[wanted.rank++] = k == port->axis && !is_stacked ? -1 : port->shape[k];
    for (int k = 0; fits && k < wanted.rank; k++)
        fits = wanted.dims[k] < 0 || wanted.dims[k] == array->shape.dims[k];
    if (!fits)
        return rn_fail(RN_ERR_ARGUMENT, "the shape is %s, but the stream has %s%s",
                       rn_shape_text(&array->shape).text, rn_shape_text(&wanted).text,
                       is_stacked ? "" : " (-1 is time; the option 'shapes' sets the others)");
    if (!view->dense)
        return rn_fail(RN_ERR_ARGUMENT, "a stream takes only contiguous tensors");
    if (view->on_device && !is_stacked)
        return rn_fail(RN_ERR_ARGUMENT, "only rn_stream_step takes device memory");
    return RN_OK;
}

static rn_status view_port(const rn_stream *stream, size_t index, bool is_input,
                           const rn_tensor *tensor, int64_t rows, rn_view *view)
{
    RN_REQUIRE_ARGUMENT(tensor);
    rn_status status = rn_view_of(tensor, view);
    if (status == RN_OK)
        status =
            check_form((is_input ? rn_stream_input : rn_stream_output)(stream, index), view, rows);
    if (status == RN_OK)
        return RN_OK;
    return rn_fail_within(
        status, "%s '%s'", is_input ? "input" : "output",
        (is_input ? rn_model_input : rn_model_output)(stream->model, index)->name);
}

/* ---- Through the queues ---- */

rn_status rn_stream_push(rn_stream *stream, size_t lane, size_t index, const rn_tensor *frames)
{
    RN_TRY(check_index(stream, lane, index, true));
    const rn_stream_port *port = rn_stream_input(stream, index);
    if (port->type == RN_TYPE_UNKNOWN)
        return RN_OK;
    rn_view view;
    RN_TRY(view_port(stream, index, true, frames, NOT_STACKED, &view));
    const void *data = frames->handle ? rn_host_pointer(view.array.span) : NULL;
    return rn_lanes_push(&stream->lanes, (int)lane, (int)index, data,
                         port->axis < 0 ? 1 : view.array.shape.dims[port->axis]);
}

rn_status rn_stream_backlog(const rn_stream *stream, size_t lane, size_t index, int64_t *count)
{
    RN_REQUIRE_ARGUMENT(count);
    *count = 0;
    RN_TRY(check_index(stream, lane, index, true));
    if (stream->ports[index].axis >= 0)
        *count = stream->lanes.lanes[lane].queues[index].count;
    return RN_OK;
}

rn_status rn_stream_ready(rn_stream *stream, size_t lane, size_t index, int64_t *count)
{
    RN_REQUIRE_ARGUMENT(count);
    *count = 0;
    RN_TRY(check_index(stream, lane, index, false));
    rn_lanes *lanes = &stream->lanes;
    const rn_lane *l = &lanes->lanes[lane];
    RN_TRY(rn_lanes_check_sound(lanes, (int)lane));
    if (l->phase == RN_LANE_OPEN && l->queues[stream->pulsed.timeline.source.pacer].count > 0)
        RN_TRY(rn_lanes_check_stills(lanes, (int)lane));
    RN_TRY(rn_lanes_advance(lanes));
    *count = l->queues[(size_t)lanes->input_count + index].count;
    return RN_OK;
}

rn_status rn_stream_pull(rn_stream *stream, size_t lane, size_t index, const rn_tensor *frames,
                         int64_t *count)
{
    RN_REQUIRE_ARGUMENT(count);
    *count = 0;
    RN_TRY(check_index(stream, lane, index, false));
    rn_view view;
    int64_t ready;
    RN_TRY(view_port(stream, index, false, frames, NOT_STACKED, &view));
    RN_TRY(rn_stream_ready(stream, lane, index, &ready));
    *count = rn_lanes_pull(&stream->lanes, (int)lane, (int)index,
                           frames->handle ? rn_host_pointer(view.array.span) : NULL,
                           view.array.shape.dims[rn_stream_output(stream, index)->axis]);
    return RN_OK;
}

rn_status rn_stream_flush(rn_stream *stream, size_t lane)
{
    RN_TRY(check_lane(stream, lane));
    return rn_lanes_flush(&stream->lanes, (int)lane);
}

rn_status rn_stream_reset(rn_stream *stream, size_t lane)
{
    RN_TRY(check_lane(stream, lane));
    return rn_lanes_reset(&stream->lanes, (int)lane);
}

rn_status rn_stream_reserve(rn_stream *stream, size_t lane, int64_t frames)
{
    RN_TRY(check_lane(stream, lane));
    if (frames < 0 || frames > RN_MAX_ELEMENTS)
        return rn_fail(RN_ERR_ARGUMENT, "cannot reserve %" PRId64 " frames", frames);
    return rn_lanes_reserve(&stream->lanes, (int)lane, frames);
}

/* ---- Past the queues ---- */

static bool has_queued_frames(const rn_stream *stream, size_t lane)
{
    const rn_lanes *lanes = &stream->lanes;
    for (int i = 0; i < lanes->input_count + lanes->output_count; i++)
        if (stream->ports[i].axis >= 0 && lanes->lanes[lane].queues[i].count > 0)
            return true;
    return false;
}

static rn_status choose_lanes(rn_stream *stream, const size_t *chosen, size_t count)
{
    rn_lanes *lanes = &stream->lanes;
    memset(stream->is_chosen, 0, stream->info.lanes);
    for (size_t i = 0; i < count; i++) {
        size_t lane = chosen[i];
        RN_TRY(check_lane(stream, lane));
        if (stream->is_chosen[lane]++)
            return rn_fail(RN_ERR_ARGUMENT, "lane %zu is named twice", lane);
        RN_TRY(rn_lanes_admit(lanes, (int)lane, stream->pulsed.timeline.source.pacer,
                              stream->info.pulse));
        RN_TRY(rn_lanes_check_stills(lanes, (int)lane));
        if (has_queued_frames(stream, lane))
            return rn_fail(RN_ERR_ARGUMENT, "lane %zu still has frames in its queues", lane);
        lanes->chosen[i] = (int)lane;
    }
    return RN_OK;
}

/* The caller's side of a step. Ports are numbered as in rn_stream: inputs, then outputs. */
typedef struct {
    rn_stream *stream;
    int count;
    const rn_tensor *inputs, *outputs;
} exchange;

static const rn_tensor *tensor_of(const exchange *e, int port)
{
    int inputs = e->stream->lanes.input_count;
    return port < inputs ? rn_tensor_at(e->inputs, (size_t)port)
                         : rn_tensor_at(e->outputs, (size_t)(port - inputs));
}

static rn_span span_of(const rn_tensor *tensor)
{
    return (rn_span){tensor->handle, tensor->offset};
}

static size_t row_bytes(const exchange *e, int port)
{
    const rn_stream_port *form = &e->stream->ports[port];
    size_t bytes = rn_type_size(form->type);
    for (int k = 0; k < form->rank; k++)
        bytes *= (size_t)form->shape[k];
    return form->axis < 0 ? 0 : bytes;
}

/* Whether a GPU's kernels can work on the port's tensor where it is. */
static bool is_usable(const exchange *e, int port)
{
    const rn_lanes *lanes = &e->stream->lanes;
    const rn_device *device = rn_main_site(&e->stream->engine)->device;
    size_t count = (size_t)e->count, bytes = count * row_bytes(e, port);
    rn_view view;
    bool usable = !device->is_host && bytes > 0 && e->count == lanes->stepper.bucket->rows &&
                  rn_view_of(tensor_of(e, port), &view) == RN_OK &&
                  rn_view_is_usable(&view, device);
    for (int i = 0; usable && i < e->count; i++)
        usable = lanes->rows[i] == i;
    for (int other = 0; usable && other < lanes->input_count + lanes->output_count; other++)
        usable = other == port || row_bytes(e, other) == 0 ||
                 !rn_spans_overlap(device, view.array.span, bytes, span_of(tensor_of(e, other)),
                                   count * row_bytes(e, other));
    return usable;
}

/* Returns whether the step works on the caller's tensor, so that there is nothing to move. */
static bool lend(const exchange *e, int port)
{
    rn_lanes *lanes = &e->stream->lanes;
    bool is_input = port < lanes->input_count;
    return is_usable(e, port) &&
           rn_stepper_borrow(&lanes->stepper, is_input ? port : port - lanes->input_count, is_input,
                             span_of(tensor_of(e, port)));
}

/* Copies a stacked tensor into the step or out of it, as many rows at a time as lie together. */
static rn_status move_rows(const exchange *e, int port)
{
    rn_stream *stream = e->stream;
    const rn_tensor *tensor = tensor_of(e, port);
    bool is_input = port < stream->lanes.input_count;
    int index = is_input ? port : port - stream->lanes.input_count, count = e->count;
    const rn_stepper *stepper = &stream->lanes.stepper;
    const int64_t *rows = stream->lanes.rows;
    rn_site *site = rn_main_site(&stream->engine);
    size_t (*offset_of)(const rn_stepper *, int, int64_t) =
        is_input ? rn_stepper_input : rn_stepper_output;
    size_t bytes = offset_of(stepper, index, 1) - offset_of(stepper, index, 0);
    for (int i = 0, run; bytes > 0 && i < count; i += run) {
        for (run = 1; i + run < count && rows[i + run] == rows[i] + run;)
            run++;
        rn_span own = {(is_input ? stepper->in : stepper->out).block.handle,
                       offset_of(stepper, index, rows[i])};
        rn_span callers = {tensor->handle, tensor->offset + (size_t)i * bytes};
        size_t size = (size_t)run * bytes;
        if (tensor->memory == RN_MEMORY_DEVICE)
            RN_TRY(rn_site_copy(site, is_input ? own : callers, is_input ? callers : own, size));
        else if (is_input)
            RN_TRY(rn_site_upload(site, own, rn_host_pointer(callers), size));
        else
            RN_TRY(rn_site_download(site, rn_host_pointer(callers), own, size));
    }
    return RN_OK;
}

static rn_status run_step(const exchange *e)
{
    rn_lanes *lanes = &e->stream->lanes;
    int ports = lanes->input_count + lanes->output_count;
    bool *is_lent = e->stream->is_lent;
    for (int i = 0; i < ports; i++)
        is_lent[i] = lend(e, i);
    RN_TRY(rn_stepper_send(&lanes->stepper, false));
    for (int i = 0; i < lanes->input_count; i++)
        if (e->stream->ports[i].axis >= 0 && !is_lent[i])
            RN_TRY(move_rows(e, i));
    RN_TRY(rn_stepper_run(&lanes->stepper));
    for (int i = lanes->input_count; i < ports; i++)
        if (!is_lent[i])
            RN_TRY(move_rows(e, i));
    return rn_stepper_finish(&lanes->stepper, false);
}

static void count_junk(const rn_lanes *lanes, int count, int64_t *junk)
{
    for (int i = 0; i < count; i++) {
        int64_t position = lanes->lanes[lanes->chosen[i]].position;
        for (const rn_terminal *t = lanes->pulsed->outputs;
             t < lanes->pulsed->outputs + lanes->output_count; t++)
            *junk++ = rn_clamp_i64(t->delay - position * t->rate, 0, rn_terminal_frames(t));
    }
}

rn_status rn_stream_step(rn_stream *stream, const size_t *lanes, size_t count,
                         const rn_tensor *inputs, const rn_tensor *outputs, int64_t *junk)
{
    RN_REQUIRE_ARGUMENT(stream);
    if (count == 0)
        return RN_OK;
    RN_REQUIRE_ARGUMENT(lanes);
    RN_REQUIRE_ARGUMENT(inputs);
    RN_REQUIRE_ARGUMENT(outputs);
    RN_TRY(choose_lanes(stream, lanes, count));
    rn_view view;
    for (size_t i = 0; rn_stream_input(stream, i); i++)
        if (rn_stream_input(stream, i)->axis >= 0)
            RN_TRY(view_port(stream, i, true, rn_tensor_at(inputs, i), (int64_t)count, &view));
    for (size_t i = 0; rn_stream_output(stream, i); i++)
        RN_TRY(view_port(stream, i, false, rn_tensor_at(outputs, i), (int64_t)count, &view));

    RN_TRY(rn_lanes_begin(&stream->lanes, (int)count));
    if (junk)
        count_junk(&stream->lanes, (int)count, junk);
    rn_status status = run_step(&(exchange){stream, (int)count, inputs, outputs});
    if (status != RN_OK) /* the queue may still use the caller's memory */
        (void)rn_site_wait(rn_main_site(&stream->engine));
    return rn_lanes_end(&stream->lanes, (int)count, status);
}

/* ---- State ---- */

rn_status rn_stream_save(rn_stream *stream, size_t lane, void *data, size_t room, size_t *size)
{
    RN_REQUIRE_ARGUMENT(size);
    *size = 0;
    RN_TRY(check_lane(stream, lane));
    *size = rn_lanes_saved_size(&stream->lanes, (int)lane);
    if (!data)
        return RN_OK;
    if (room < *size)
        return rn_fail(RN_ERR_ARGUMENT, "the state takes %zu bytes, and there is room for %zu",
                       *size, room);
    return rn_lanes_save(&stream->lanes, (int)lane, data);
}

rn_status rn_stream_restore(rn_stream *stream, size_t lane, const void *data, size_t size)
{
    RN_TRY(check_lane(stream, lane));
    RN_REQUIRE_ARGUMENT(data);
    return rn_lanes_restore(&stream->lanes, (int)lane, (rn_bytes){data, size});
}
