/* stream.c: the life of a stream, and its descriptions. */
#include "api/stream.h"

#include <stdlib.h>
#include <string.h>

#include "api/parts.h"

/* ---- The model's inputs ---- */

static rn_status read_axes(const rn_model *model, const rn_options *options, rn_feed *feeds,
                           int *pacer)
{
    if (options->axis_count == 0)
        return rn_fail(RN_ERR_ARGUMENT,
                       "a stream needs the option 'axes': an input and its time axis");
    for (size_t i = 0; i < options->axis_count; i++) {
        const rn_pinned_shape *entry = &options->axes[i];
        size_t index;
        if (rn_model_find_input(model, entry->input, &index) != RN_OK)
            return rn_fail_within(RN_ERR_ARGUMENT, "option 'axes'");
        int rank = feeds[index].shape.rank, axis = (int)entry->shape.dims[0];
        if (rank >= 0 && (axis < -rank || axis >= rank))
            return rn_fail(RN_ERR_ARGUMENT, "option 'axes': input '%s' has no axis %d",
                           entry->input, axis);
        feeds[index].axis = rank < 0 ? 0 : axis < 0 ? axis + rank : axis;
        *pacer = i == 0 ? (int)index : *pacer;
    }
    return RN_OK;
}

static rn_status read_shapes(const rn_model *model, const rn_options *options, rn_feed *feeds)
{
    for (int i = 0; i < model->main.input_count; i++) {
        const rn_port *port = rn_model_input(model, (size_t)i);
        feeds[i] = (rn_feed){port->type, {port->rank <= RN_MAX_RANK ? port->rank : -1}, -1};
        for (int k = 0; k < feeds[i].shape.rank; k++)
            feeds[i].shape.dims[k] = port->shape[k];
    }
    for (size_t i = 0; i < options->shape_count; i++) {
        size_t index;
        if (rn_model_find_input(model, options->shapes[i].input, &index) != RN_OK)
            return rn_fail_within(RN_ERR_ARGUMENT, "option 'shapes'");
        feeds[index].shape = options->shapes[i].shape;
    }
    return RN_OK;
}

/* Free axes other than time, such as the batch, are taken for 1. */
static rn_status settle_feed(const rn_source_value *value, rn_feed *feed)
{
    const rn_port *port = &value->port;
    if (!value->is_read && feed->axis < 0) {
        *feed = (rn_feed){RN_TYPE_UNKNOWN, .axis = -1};
        return RN_OK;
    }
    if (port->flags || port->type == RN_TYPE_UNKNOWN)
        return rn_fail(RN_ERR_UNSUPPORTED,
                       "input '%s' of a stream must be a tensor of a declared type", port->name);
    if (feed->shape.rank < 0)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' has no declared shape; give it with 'shapes'",
                       port->name);
    for (int k = 0; k < feed->shape.rank; k++)
        if (feed->shape.dims[k] < 0 && k != feed->axis)
            feed->shape.dims[k] = 1;
    return RN_OK;
}

static rn_status describe_source(rn_stream *stream, const rn_options *options, rn_source *source)
{
    const rn_model *model = stream->model;
    if (options->state.count > 0 || options->images.count > 0)
        return rn_fail(RN_ERR_ARGUMENT,
                       "the options 'state' and 'image' are for sessions, not streams");
    rn_feed *feeds = RN_ARENA_NEW(&stream->arena, rn_feed, (size_t)model->main.input_count);
    if (!feeds)
        return RN_ERR_MEMORY;
    *source = (rn_source){model, feeds};
    RN_TRY(read_shapes(model, options, feeds));
    RN_TRY(read_axes(model, options, feeds, &source->pacer));
    for (int i = 0; i < model->main.input_count; i++)
        RN_TRY(settle_feed(&model->values[model->main.inputs[i]], &feeds[i]));
    return RN_OK;
}

/* ---- Starting on a device ---- */

/* Rings are stored as the passes would store the tensors that pass through them. */
static rn_type stored_as(rn_type type, bool feeds_layer, const void *context)
{
    const rn_engine *engine = context;
    const rn_device *device = engine->sites[RN_SITE_MAIN].device;
    if (device->unoptimized || !rn_types_mix(type, RN_F32))
        return type;
    if (device->storage == RN_STORE_WIDE)
        return RN_F32;
    return engine->settings.half && feeds_layer && type == RN_F32 ? RN_F16 : type;
}

static void stop(rn_stream *stream)
{
    rn_lanes_free(&stream->lanes);
    rn_pulsed_free(&stream->pulsed);
    rn_engine_stop(&stream->engine);
}

static rn_status rewrite_for(rn_stream *stream, rn_device *device, const rn_settings *settings,
                             const rn_source *source, const rn_stream_options *options)
{
    stop(stream);
    if (!device->is_host && !stream->fallback)
        RN_TRY(rn_device_open(rn_host_device_name, NULL, &stream->fallback));
    RN_TRY(rn_engine_start(&stream->engine, device, stream->fallback, settings));
    return rn_pulse(source, options, &stream->pulsed);
}

static rn_device *choose_device(rn_stream *stream, int64_t lanes)
{
    rn_graph step = {0};
    rn_device *chosen =
        rn_batch(&stream->pulsed, lanes, &step) == RN_OK
            ? rn_auto_choose(stream->requested, &step, stream->engine.settings.threads)
            : rn_auto_cpu(stream->requested);
    rn_graph_free(&step);
    return chosen;
}

static rn_status start(rn_stream *stream, const rn_options *options)
{
    rn_source source;
    RN_TRY(describe_source(stream, options, &source));
    rn_settings settings;
    RN_TRY(rn_options_settings(options, stream->model, &stream->arena, &settings));
    rn_stream_options own = {rn_max_i64(options->pulse, 1), rn_max_i64(options->lanes, 1),
                             options->capacity, stored_as, &stream->engine};

    if (rn_device_is_auto(stream->requested)) {
        rn_device *cpu = rn_auto_cpu(stream->requested);
        RN_TRY(rewrite_for(stream, cpu, &settings, &source, &own));
        rn_device *chosen = choose_device(stream, own.lanes);
        if (chosen != cpu && rewrite_for(stream, chosen, &settings, &source, &own) != RN_OK)
            RN_TRY(rewrite_for(stream, cpu, &settings, &source, &own));
    } else {
        RN_TRY(rewrite_for(stream, stream->requested, &settings, &source, &own));
    }
    return rn_lanes_start(&stream->lanes, &stream->engine, &stream->pulsed, (int)own.lanes);
}

/* ---- Descriptions ---- */

static rn_status describe_rings(rn_stream *stream)
{
    size_t count = (size_t)stream->pulsed.ring_count;
    rn_ring_info *rings = RN_ARENA_NEW(&stream->arena, rn_ring_info, count);
    const rn_ring_info **list = RN_ARENA_NEW(&stream->arena, const rn_ring_info *, count);
    if (!rings || !list)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const rn_ring *ring = &stream->pulsed.rings[i];
        rings[i] = (rn_ring_info){ring->name, ring->type, ring->history, rn_ring_bytes(ring)};
        list[i] = &rings[i];
        stream->info.state_bytes += rings[i].bytes;
    }
    stream->info.ring_count = count;
    stream->info.rings = list;
    return RN_OK;
}

static rn_status describe(rn_stream *stream)
{
    const rn_pulsed *pulsed = &stream->pulsed;
    const rn_terminal *pacer = &pulsed->inputs[pulsed->timeline.source.pacer];
    int inputs = stream->lanes.input_count, count = inputs + stream->lanes.output_count;
    stream->ports = RN_ARENA_NEW(&stream->arena, rn_stream_port, (size_t)count);
    stream->is_chosen = RN_ARENA_NEW(&stream->arena, uint8_t, (size_t)stream->lanes.count);
    stream->is_lent = RN_ARENA_NEW(&stream->arena, bool, (size_t)count);
    if (!stream->ports || !stream->is_chosen || !stream->is_lent)
        return RN_ERR_MEMORY;
    stream->info =
        (rn_stream_info){(size_t)stream->lanes.count, rn_terminal_frames(pacer),
                         .capacity = pulsed->most_frames, .assumed_padding = pulsed->assumed};
    for (int i = 0; i < count; i++) {
        const rn_terminal *t = i < inputs ? &pulsed->inputs[i] : &pulsed->outputs[i - inputs];
        bool is_unread = i < inputs && pulsed->timeline.source.feeds[i].type == RN_TYPE_UNKNOWN;
        stream->ports[i] = (rn_stream_port){is_unread ? RN_TYPE_UNKNOWN : t->value->type,
                                            t->value->shape.rank,
                                            t->value->shape.dims,
                                            t->axis,
                                            t->is_initial,
                                            t->delay};
        if (t->delay > 0)
            stream->info.latency =
                rn_max_i64(stream->info.latency, rn_ceil_div(t->delay * pacer->rate, t->rate));
    }
    return describe_rings(stream);
}

static rn_status set_up(rn_stream *stream, rn_device *device, const rn_options *options)
{
    RN_TRY(rn_model_check_operators(stream->model));
    if (device) {
        rn_device_retain(device);
        stream->requested = device;
    } else {
        RN_TRY(rn_device_open(NULL, options, &stream->requested));
    }
    RN_TRY(start(stream, options));
    return describe(stream);
}

rn_status rn_stream_new(rn_model *model, rn_device *device, const rn_options *options,
                        rn_stream **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = NULL;
    RN_REQUIRE_ARGUMENT(model);
    rn_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return rn_out_of_memory();
    rn_model_retain(model);
    stream->model = model;

    rn_status status = set_up(stream, device, rn_options_or_defaults(options));
    if (status == RN_OK) {
        *out = stream;
        return RN_OK;
    }
    rn_stream_free(stream);
    if ((status == RN_ERR_MODEL || status == RN_ERR_UNSUPPORTED) && model->path)
        rn_prefix_error("%s", model->path);
    return status;
}

void rn_stream_free(rn_stream *stream)
{
    if (!stream)
        return;
    stop(stream);
    rn_device_free(stream->fallback);
    rn_device_free(stream->requested);
    rn_model_free(stream->model);
    free(stream->report_steps);
    rn_arena_free(&stream->arena);
    free(stream);
}

rn_device *rn_stream_device(rn_stream *stream)
{
    return rn_main_site(&stream->engine)->device;
}

const rn_stream_info *rn_stream_describe(const rn_stream *stream)
{
    return &stream->info;
}

const rn_stream_port *rn_stream_input(const rn_stream *stream, size_t index)
{
    return index < (size_t)stream->lanes.input_count ? &stream->ports[index] : NULL;
}

const rn_stream_port *rn_stream_output(const rn_stream *stream, size_t index)
{
    return index < (size_t)stream->lanes.output_count
               ? &stream->ports[(size_t)stream->lanes.input_count + index]
               : NULL;
}

rn_status rn_stream_plan(rn_stream *stream, const rn_plan_info **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = NULL;
    RN_REQUIRE_ARGUMENT(stream);
    const rn_plan *plan = stream->lanes.stepper.latest->plan;
    size_t count = rn_plan_step_count(plan);
    const rn_step_info **steps = realloc(stream->report_steps, (count + 1) * sizeof *steps);
    if (!steps)
        return rn_out_of_memory();
    stream->report_steps = steps;
    for (size_t i = 0; i < count; i++)
        steps[i] = rn_plan_step(plan, i);
    const rn_engine *engine = &stream->engine;
    stream->report = (rn_plan_info){.arena_bytes = rn_plan_arena_bytes(plan),
                                    .weight_bytes = rn_plan_weight_bytes(plan),
                                    .kernels_compiled = engine->kernels_compiled,
                                    .plans_built = engine->plans_built,
                                    .bytes_packed = engine->sites[RN_SITE_MAIN].bytes_packed +
                                                    engine->sites[RN_SITE_FALLBACK].bytes_packed,
                                    .step_count = count,
                                    .steps = steps};
    *out = &stream->report;
    return RN_OK;
}
