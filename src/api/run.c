/* run.c: one run of a session: inputs and state in, the program, outputs and state out. */
#include <string.h>

#include "api/session.h"

/* Each is compared with every output. With more of them, copying is the quicker way to be safe. */
#define MOST_INPUTS_IN_PLACE 1024

static rn_memo *memo_of_input(const rn_session *session, size_t index)
{
    for (size_t i = (size_t)session->model->state_count; i < session->state.count; i++)
        if (session->state.memos[i].argument == index)
            return &session->state.memos[i];
    return NULL;
}

/* An input that is paired with an output, and that the caller has not set, starts as zeros. */
static bool starts_as_zeros(const rn_session *session, const rn_memo *memo)
{
    return !memo->is_full && memo->argument < session->inlet_count &&
           !session->inlets[memo->argument].is_set;
}

/* The first extent of a given input whose first axis has this label; else 0. */
static int64_t batch_labelled(const rn_session *session, const char *label)
{
    for (const rn_inlet *inlet = session->inlets;
         label && inlet < session->inlets + session->inlet_count; inlet++) {
        const rn_port *port = inlet->port;
        if (inlet->is_set && inlet->count == 1 && inlet->arrays->shape.rank > 0 && port->rank > 0 &&
            port->labels && port->labels[0] && strcmp(port->labels[0], label) == 0)
            return inlet->arrays->shape.dims[0];
    }
    return 0;
}

/* With a capacity, a free axis is either the batch's or one along which the state will grow. */
static rn_status describe_zeros(const rn_session *session, const rn_inlet *inlet, rn_array *array)
{
    const rn_port *port = inlet->port;
    *array = (rn_array){port->type, inlet->shape};
    for (int k = 0; k < array->shape.rank && session->state.capacity; k++)
        if (array->shape.dims[k] < 0)
            array->shape.dims[k] =
                batch_labelled(session, port->labels && k < port->rank ? port->labels[k] : NULL);
    if (!inlet->has_shape || array->type == RN_TYPE_UNKNOWN || !rn_shape_is_valid(&array->shape))
        return rn_fail(RN_ERR_ARGUMENT,
                       "state input '%s' has no fixed shape: set it for the first run, or pin it "
                       "with 'shapes'",
                       inlet->port->name);
    return RN_OK;
}

/* Settles the arguments' types and shapes, which is all that choosing a device needs. */
static rn_status gather_arguments(rn_session *session)
{
    const rn_model *model = session->model;
    for (size_t i = 0; i < session->inlet_count; i++) {
        const rn_inlet *inlet = &session->inlets[i];
        bool may_be_unset = (inlet->port->flags & RN_PORT_OPTIONAL) ||
                            !model->values[model->main.inputs[i]].is_read;
        if (!inlet->is_set && !may_be_unset && !memo_of_input(session, i))
            return rn_fail(RN_ERR_ARGUMENT, "input '%s' is missing", inlet->port->name);
        session->arguments[i] = rn_inlet_argument(inlet);
    }
    for (rn_memo *memo = session->state.memos; memo < session->state.memos + session->state.count;
         memo++) {
        bool zeros = starts_as_zeros(session, memo);
        if (zeros)
            RN_TRY(describe_zeros(session, &session->inlets[memo->argument], &memo->array));
        if (zeros || memo->is_full)
            session->arguments[memo->argument] = rn_tensor_argument(&memo->array);
        else if (memo->argument >= session->inlet_count)
            session->arguments[memo->argument] = (rn_argument){RN_ARGUMENT_NOTHING};
    }
    return RN_OK;
}

static rn_status choose_device(rn_session *session)
{
    rn_settings settings = session->engine.settings;
    rn_graph sketch = {0};
    rn_program_sketch(session->program, session->arguments, &sketch);
    rn_device *chosen = rn_auto_choose(session->requested, &sketch, settings.threads);
    rn_graph_free(&sketch);

    session->is_choosing = false;
    if (chosen->is_host || rn_session_start(session, chosen, settings) == RN_OK)
        return RN_OK;
    return rn_session_start(session, rn_auto_cpu(session->requested), settings);
}

/* A caller may well feed an output back as an input, or bind the two to the same memory. */
static bool is_written(const void *context, rn_span span, size_t bytes)
{
    const rn_session *session = context;
    if (session->inlet_count > MOST_INPUTS_IN_PLACE)
        return true;
    const rn_device *device = session->engine.sites[RN_SITE_MAIN].device;
    for (size_t i = 0; i < session->outlet_count; i++) {
        const rn_array *target = &session->targets[i];
        if (target->type != RN_TYPE_UNKNOWN &&
            rn_spans_overlap(device, span, bytes, target->span, rn_array_bytes(target)))
            return true;
    }
    return rn_program_owns(session->program, span, bytes) ||
           rn_state_owns(&session->state, device, span, bytes);
}

static rn_status deliver_arguments(rn_session *session, rn_site *site)
{
    for (size_t i = 0; i < session->outlet_count; i++)
        session->targets[i] = rn_outlet_target(&session->outlets[i], site->device);
    for (size_t i = 0; i < session->inlet_count; i++) {
        const rn_memo *memo = memo_of_input(session, i);
        if (!memo || !memo->is_full)
            RN_TRY(rn_inlet_deliver(&session->inlets[i], site, is_written, session));
    }
    for (size_t i = 0; i < session->state.count; i++)
        if (starts_as_zeros(session, &session->state.memos[i]))
            RN_TRY(rn_memo_fill_with_zeros(&session->state.memos[i], site));
    return RN_OK;
}

/* A result that lies with room is gathered in memory of the outlet's first. */
static rn_status collect(rn_outlet *outlet, rn_site *site, const rn_argument *result, rn_room room)
{
    if (!room.extent)
        return rn_outlet_collect(outlet, site, result);
    rn_array dense = *result->arrays;
    RN_TRY(rn_block_reserve(site, &outlet->gathered, rn_array_bytes(&dense), 0));
    dense.span = (rn_span){outlet->gathered.handle};
    RN_TRY(rn_copy_between_rooms(site, dense.span, (rn_room){0}, result->arrays, room));
    rn_argument gathered = rn_tensor_argument(&dense);
    return rn_outlet_collect(outlet, site, &gathered);
}

/* With a capacity, state is too large to deliver on the chance that somebody wants it. */
static rn_status collect_results(rn_session *session, rn_site *site, const rn_argument *results)
{
    for (size_t i = 0; i < session->outlet_count; i++) {
        rn_outlet *outlet = &session->outlets[i];
        outlet->is_deferred = session->state.capacity && session->state.sources[i] >= 0 &&
                              outlet->mode != RN_OUTLET_BOUND &&
                              results[i].kind == RN_ARGUMENT_TENSOR;
        rn_room room =
            session->growth ? rn_growth_result_room(session->growth, (int)i) : (rn_room){0};
        if (!outlet->is_deferred)
            RN_TRY(collect(outlet, site, &results[i], room));
    }
    return RN_OK;
}

rn_status rn_session_fetch(rn_session *session, size_t index)
{
    rn_site *site = rn_main_site(&session->engine);
    const rn_memo *memo = session->state.memos;
    while (memo->result != index)
        memo++;
    rn_argument result = rn_tensor_argument(&memo->array);
    RN_TRY(collect(&session->outlets[index], site, &result, memo->room));
    RN_TRY(rn_site_wait(site));
    session->outlets[index].is_deferred = false;
    return RN_OK;
}

static rn_status submit(rn_session *session)
{
    if (session->needs_reset)
        return rn_fail(RN_ERR_ARGUMENT, "an earlier run stopped with the state half updated; "
                                        "reset the session first");
    session->engine.trips = 0;
    RN_TRY(gather_arguments(session));
    if (session->is_choosing)
        RN_TRY(choose_device(session));
    if (!session->program)
        return rn_fail(RN_ERR_DEVICE, "the session lost its device in an earlier failure");

    rn_site *site = rn_main_site(&session->engine);
    const rn_argument *results;
    RN_TRY(deliver_arguments(session, site));
    const rn_argument *in = session->arguments;
    RN_TRY(rn_state_prepare(&session->state, site, session->program, in, &session->growth));
    RN_TRY(session->growth ? rn_growth_run(session->growth, in, session->targets, &results)
                           : rn_program_run(session->program, in, session->targets, &results));
    RN_TRY(collect_results(session, site, results));
    session->engine.overwrites_state = true;
    RN_TRY(rn_state_remember(&session->state, site, session->growth, in, results));
    const rn_backend *backend = site->device->backend;
    return backend->flush ? backend->flush(site->queue) : RN_OK;
}

static rn_status name_model(const rn_session *session, rn_status status)
{
    bool concerns_file = status == RN_ERR_MODEL || status == RN_ERR_UNSUPPORTED;
    if (concerns_file && session->model->path)
        rn_prefix_error("%s", session->model->path);
    return status;
}

/* A GPU that fails may also have lost the earlier work on its queue, such as a move of the state.
 */
static rn_status end_in_failure(rn_session *session, rn_status status)
{
    const rn_device *device = rn_main_site(&session->engine)->device;
    bool gpu_failed =
        device && !device->is_host && (status == RN_ERR_DEVICE || status == RN_ERR_MEMORY);
    if (session->state.count > 0 && (session->engine.overwrites_state || gpu_failed))
        session->needs_reset = true;
    session->phase = RN_SESSION_FRESH;
    return name_model(session, status);
}

rn_status rn_session_submit(rn_session *session)
{
    RN_TRY(rn_session_require_idle(session));
    session->engine.overwrites_state = false;
    rn_status status = submit(session);
    if (status == RN_OK) {
        session->phase = RN_SESSION_SUBMITTED;
        return RN_OK;
    }
    /* What is on the queue may still use the caller's memory, and may hold an earlier failure. */
    rn_site *site = rn_main_site(&session->engine);
    rn_status queued = site->queue ? rn_site_wait(site) : RN_OK;
    return end_in_failure(session, queued == RN_OK ? status : queued);
}

rn_status rn_session_submit_on_stream(rn_session *session, void *stream)
{
    RN_TRY(rn_session_require_idle(session));
    const rn_sharing *sharing = session->requested->sharing;
    if (!sharing || !sharing->follow_stream)
        return rn_fail(RN_ERR_ARGUMENT, "a CUDA stream needs a session on \"cuda\", not on \"%s\"",
                       session->requested->name);
    rn_queue *queue = rn_main_site(&session->engine)->queue;
    RN_TRY(sharing->follow_stream(queue, stream));
    RN_TRY(rn_session_submit(session));
    rn_status status = sharing->precede_stream(queue, stream);
    if (status != RN_OK)
        RN_TRY(rn_session_wait(session));
    return status;
}

rn_status rn_session_wait(rn_session *session)
{
    RN_REQUIRE_ARGUMENT(session);
    if (session->phase != RN_SESSION_SUBMITTED)
        return RN_OK;
    rn_status status = rn_site_wait(rn_main_site(&session->engine));
    session->phase = RN_SESSION_DONE;
    return status == RN_OK ? RN_OK : end_in_failure(session, status);
}

rn_status rn_session_run(rn_session *session)
{
    RN_TRY(rn_session_submit(session));
    return rn_session_wait(session);
}
