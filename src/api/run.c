/* run.c: one run of a session: inputs and state in, the program, outputs and state out. */
#include <stdlib.h>
#include <string.h>

#include "api/session.h"

static rn_memo *memo_of_input(const rn_session *session, size_t index)
{
    for (size_t i = (size_t)session->model->state_count; i < session->memo_count; i++)
        if (session->memos[i].argument == index)
            return &session->memos[i];
    return NULL;
}

/* An input that is paired with an output, and that the caller has not set, starts as zeros. */
static bool starts_as_zeros(const rn_session *session, const rn_memo *memo)
{
    return !memo->is_full && memo->argument < session->inlet_count &&
           !session->inlets[memo->argument].is_set;
}

static rn_status describe_zeros(const rn_inlet *inlet, rn_array *array)
{
    *array = (rn_array){inlet->port->type, inlet->shape};
    if (rn_inlet_has_free_axis(inlet) || array->type == RN_TYPE_UNKNOWN ||
        !rn_shape_is_valid(&array->shape))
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
    for (rn_memo *memo = session->memos; memo < session->memos + session->memo_count; memo++) {
        bool zeros = starts_as_zeros(session, memo);
        if (zeros)
            RN_TRY(describe_zeros(&session->inlets[memo->argument], &memo->array));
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

static rn_status fill_with_zeros(rn_site *site, rn_memo *memo)
{
    size_t bytes = rn_array_bytes(&memo->array);
    RN_TRY(rn_block_reserve(site, &memo->block, bytes, 0));
    memo->array.span = (rn_span){memo->block.handle};
    void *zeros = calloc(1, bytes + 1);
    if (!zeros)
        return rn_out_of_memory();
    rn_status status = rn_site_upload(site, memo->array.span, zeros, bytes);
    if (status == RN_OK)
        status = rn_site_wait(site);
    free(zeros);
    return status;
}

/* A caller may well feed an output back as an input, or bind the two to the same memory. */
static bool is_written(const void *context, rn_span span, size_t bytes)
{
    const rn_session *session = context;
    const rn_device *device = session->engine.sites[RN_SITE_MAIN].device;
    for (size_t i = 0; i < session->outlet_count; i++) {
        const rn_array *target = &session->targets[i];
        if (target->type != RN_TYPE_UNKNOWN &&
            rn_spans_overlap(device, span, bytes, target->span, rn_array_bytes(target)))
            return true;
    }
    return rn_program_owns(session->program, span, bytes);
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
    for (size_t i = 0; i < session->memo_count; i++)
        if (starts_as_zeros(session, &session->memos[i]))
            RN_TRY(fill_with_zeros(site, &session->memos[i]));
    return RN_OK;
}

static rn_status remember(rn_site *site, rn_memo *memo, const rn_argument *result)
{
    memo->is_full = false;
    if (result->kind != RN_ARGUMENT_TENSOR)
        return RN_OK;
    size_t bytes = rn_array_bytes(result->arrays);
    RN_TRY(rn_block_reserve(site, &memo->block, bytes, 0));
    memo->array = (rn_array){result->type, result->arrays->shape, {memo->block.handle}};
    RN_TRY(rn_site_copy(site, memo->array.span, result->arrays->span, bytes));
    memo->is_full = true;
    return RN_OK;
}

static rn_status submit(rn_session *session)
{
    RN_TRY(gather_arguments(session));
    if (session->is_choosing)
        RN_TRY(choose_device(session));
    if (!session->program)
        return rn_fail(RN_ERR_DEVICE, "the session lost its device in an earlier failure");

    rn_site *site = rn_main_site(&session->engine);
    const rn_argument *results;
    RN_TRY(deliver_arguments(session, site));
    RN_TRY(rn_program_run(session->program, session->arguments, session->targets, &results));
    for (size_t i = 0; i < session->outlet_count; i++)
        RN_TRY(rn_outlet_collect(&session->outlets[i], site, &results[i]));
    for (size_t i = 0; i < session->memo_count; i++)
        RN_TRY(remember(site, &session->memos[i], &results[session->memos[i].result]));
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

rn_status rn_session_submit(rn_session *session)
{
    RN_TRY(rn_session_require_idle(session));
    session->phase = RN_SESSION_FRESH;
    rn_status status = submit(session);
    if (status == RN_OK) {
        session->phase = RN_SESSION_SUBMITTED;
        return RN_OK;
    }
    /* What is on the queue may still use the caller's memory, and may hold an earlier failure. */
    rn_site *site = rn_main_site(&session->engine);
    if (site->queue)
        RN_TRY(rn_site_wait(site));
    return name_model(session, status);
}

rn_status rn_session_wait(rn_session *session)
{
    RN_REQUIRE_ARGUMENT(session);
    if (session->phase != RN_SESSION_SUBMITTED)
        return RN_OK;
    rn_status status = rn_site_wait(rn_main_site(&session->engine));
    session->phase = status == RN_OK ? RN_SESSION_DONE : RN_SESSION_FRESH;
    return status;
}

rn_status rn_session_run(rn_session *session)
{
    RN_TRY(rn_session_submit(session));
    return rn_session_wait(session);
}
