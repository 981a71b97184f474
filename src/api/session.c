/* session.c: the life of a session, and its inputs and outputs. */
#include "api/session.h"

#include <stdlib.h>
#include <string.h>

#include "api/parts.h"
#include "base/pool.h"

static rn_value *lower_input(rn_builder *b, const rn_session *session, const rn_inlet *inlet,
                             rn_value *given)
{
    if (!inlet->frame || rn_is_nothing(given))
        return given;
    rn_port wanted = *inlet->port;
    wanted.rank = inlet->has_shape ? inlet->shape.rank : -1;
    wanted.shape = inlet->shape.dims;
    return rn_frame_lower(b, inlet->frame, given, session->model, &wanted, &session->recipe);
}

static void lower_model(rn_lowering *lowering, const void *context, rn_value *const *in,
                        rn_value **out)
{
    const rn_session *session = context;
    const rn_model *model = lowering->model;
    rn_value **inputs = RN_NEW(&lowering->b, rn_value *, model->main.input_count);
    for (int i = 0; i < model->main.input_count; i++)
        inputs[i] = lower_input(&lowering->b, session, &session->inlets[i], in[i]);
    for (int i = 0; i < model->state_count; i++) {
        rn_value *held = in[model->main.input_count + i];
        lowering->state[i] = rn_is_nothing(held) ? NULL : held;
    }
    lowering->has_capacity = session->state.capacity > 0;
    rn_lower_graph(&lowering->b, &model->main, inputs, out);
    for (int i = 0; i < model->state_count; i++)
        out[model->main.output_count + i] = lowering->state[i];
}

static rn_status check_results(const void *context, const rn_argument *in,
                               const rn_argument *results)
{
    const rn_session *session = context;
    return rn_state_check(&session->state, session->model, in, results);
}

static void stop(rn_session *session)
{
    rn_site *site = rn_main_site(&session->engine);
    if (site->queue)
        (void)rn_site_wait(site); /* nobody is left to hear of a failure */
    rn_state_drop_growths(&session->state);
    rn_program_free(session->program);
    session->program = NULL;
}

rn_status rn_session_start(rn_session *session, rn_device *device, rn_settings settings)
{
    stop(session);
    rn_engine_stop(&session->engine);
    if (!device->is_host && !session->fallback)
        RN_TRY(rn_device_open(rn_host_device_name, NULL, &session->fallback));
    RN_TRY(rn_engine_start(&session->engine, device, session->fallback, &settings));

    const rn_model *model = session->model;
    rn_program_spec spec = {.engine = &session->engine,
                            .model = model,
                            .body = lower_model,
                            .context = session,
                            .in_count = model->main.input_count + model->state_count,
                            .out_count = model->main.output_count + model->state_count,
                            .heirs = session->state.count ? session->state.heirs : NULL,
                            .check = check_results};
    for (size_t i = 0; i < session->inlet_count; i++)
        spec.varies |= rn_inlet_has_free_axis(&session->inlets[i]);
    return rn_program_new(&spec, &session->program);
}

static rn_status pin_shapes(rn_session *session, const rn_options *options)
{
    for (size_t i = 0; i < options->shape_count; i++) {
        size_t index;
        if (rn_model_find_input(session->model, options->shapes[i].input, &index) != RN_OK)
            return rn_fail_within(RN_ERR_ARGUMENT, "option 'shapes'");
        session->inlets[index].has_shape = true;
        session->inlets[index].shape = options->shapes[i].shape;
    }
    return RN_OK;
}

static rn_status declare_frames(rn_session *session, const rn_options *options)
{
    session->recipe = options->recipe;
    for (size_t i = 0; i < options->images.count; i++) {
        const char *entry = options->images.items[i], *equals = strrchr(entry, '=');
        const char *name = rn_arena_string(&session->arena, entry, (size_t)(equals - entry));
        size_t index;
        if (!name)
            return RN_ERR_MEMORY;
        if (rn_model_find_input(session->model, name, &index) != RN_OK)
            return rn_fail_within(RN_ERR_ARGUMENT, "option 'image'");
        session->inlets[index].frame = rn_frame_format_named(equals + 1);
    }
    return RN_OK;
}

/* Names may hold '=' too, so the pair is split wherever both halves are known. */
static rn_status pair_state(rn_session *session, const char *pair, rn_memo *memo)
{
    char *output = rn_arena_string(&session->arena, pair, strlen(pair));
    if (!output)
        return RN_ERR_MEMORY;
    for (char *split = strchr(output, '='); split; split = strchr(split + 1, '=')) {
        *split = '\0';
        if (rn_model_find_output(session->model, output, &memo->result) == RN_OK &&
            rn_model_find_input(session->model, split + 1, &memo->argument) == RN_OK) {
            const rn_inlet *inlet = &session->inlets[memo->argument];
            if (inlet->frame || inlet->port->flags || session->outlets[memo->result].port->flags)
                return rn_fail(RN_ERR_ARGUMENT, "option 'state': '%s' must pair plain tensors",
                               pair);
            return RN_OK;
        }
        *split = '=';
    }
    return rn_fail_within(RN_ERR_ARGUMENT, "option 'state'");
}

static rn_status make_ports(rn_session *session, const rn_options *options)
{
    rn_arena *arena = &session->arena;
    size_t inputs = rn_model_input_count(session->model),
           outputs = rn_model_output_count(session->model);
    size_t slots = (size_t)session->model->state_count;
    session->inlets = RN_ARENA_NEW(arena, rn_inlet, inputs);
    session->outlets = RN_ARENA_NEW(arena, rn_outlet, outputs);
    rn_state *state = &session->state;
    state->capacity = options->capacity;
    state->memos = RN_ARENA_NEW(arena, rn_memo, slots + options->state.count);
    session->arguments = RN_ARENA_NEW(arena, rn_argument, inputs + slots);
    session->targets = RN_ARENA_NEW(arena, rn_array, outputs + slots);
    if (!session->inlets || !session->outlets || !state->memos || !session->arguments ||
        !session->targets)
        return RN_ERR_MEMORY;

    for (size_t i = 0; i < inputs; i++)
        rn_inlet_init(&session->inlets[session->inlet_count++], rn_model_input(session->model, i));
    for (size_t i = 0; i < outputs; i++)
        session->outlets[session->outlet_count++].port = rn_model_output(session->model, i);
    for (size_t i = 0; i < slots; i++)
        state->memos[state->count++] = (rn_memo){inputs + i, outputs + i};
    RN_TRY(declare_frames(session, options));
    for (size_t i = 0; i < options->state.count; i++)
        RN_TRY(pair_state(session, options->state.items[i], &state->memos[state->count++]));
    RN_TRY(rn_state_init(state, outputs + slots, arena));
    return pin_shapes(session, options);
}

static rn_status set_up(rn_session *session, rn_device *device, const rn_options *options)
{
    RN_TRY(rn_model_check_operators(session->model));
    RN_TRY(make_ports(session, options));
    if (device) {
        rn_device_retain(device);
        session->requested = device;
    } else {
        RN_TRY(rn_device_open(NULL, options, &session->requested));
    }

    rn_settings settings;
    RN_TRY(rn_options_settings(options, session->model, &session->arena, &settings));
    session->is_choosing = rn_device_is_auto(session->requested);
    return rn_session_start(
        session, session->is_choosing ? rn_auto_cpu(session->requested) : session->requested,
        settings);
}

rn_status rn_session_new(rn_model *model, rn_device *device, const rn_options *options,
                         rn_session **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = NULL;
    RN_REQUIRE_ARGUMENT(model);
    rn_session *session = calloc(1, sizeof *session);
    if (!session)
        return rn_out_of_memory();
    rn_model_retain(model);
    session->model = model;

    rn_status status = set_up(session, device, rn_options_or_defaults(options));
    if (status == RN_OK)
        *out = session;
    else
        rn_session_free(session);
    return status;
}

void rn_session_free(rn_session *session)
{
    if (!session)
        return;
    stop(session);
    rn_site *site = rn_main_site(&session->engine);
    for (size_t i = 0; i < session->inlet_count; i++)
        rn_inlet_free(&session->inlets[i], site);
    for (size_t i = 0; i < session->outlet_count; i++)
        rn_outlet_free(&session->outlets[i], site);
    rn_state_free(&session->state, site);
    rn_engine_stop(&session->engine);
    rn_device_free(session->fallback);
    rn_device_free(session->requested);
    rn_model_free(session->model);
    free(session->report_steps);
    rn_arena_free(&session->arena);
    free(session);
}

rn_device *rn_session_device(rn_session *session)
{
    return session->is_choosing ? rn_auto_cpu(session->requested)
                                : rn_main_site(&session->engine)->device;
}

rn_status rn_session_require_idle(const rn_session *session)
{
    RN_REQUIRE_ARGUMENT(session);
    if (session->phase == RN_SESSION_SUBMITTED)
        return rn_fail(RN_ERR_ARGUMENT, "a run has been submitted; call rn_session_wait first");
    return RN_OK;
}

static rn_status require_index(const rn_session *session, size_t index, bool is_input)
{
    RN_TRY(rn_session_require_idle(session));
    size_t count = is_input ? session->inlet_count : session->outlet_count;
    if (index >= count)
        return rn_fail(RN_ERR_ARGUMENT, "there is no %s number %zu; the model has %zu",
                       is_input ? "input" : "output", index, count);
    return RN_OK;
}

/* With "auto", nobody can know beforehand whose memory a handle would have to be. */
static rn_status check_memory(const rn_session *session, const rn_tensor *tensor)
{
    if (tensor && tensor->memory == RN_MEMORY_DEVICE && session->is_choosing)
        return rn_fail(RN_ERR_ARGUMENT,
                       "tensors in device memory need a session on a named device, not on 'auto'");
    return RN_OK;
}

rn_status rn_session_set_input(rn_session *session, size_t index, const rn_tensor *tensor)
{
    RN_TRY(require_index(session, index, true));
    rn_inlet *inlet = &session->inlets[index];
    inlet->is_set = false;
    if (!tensor)
        return RN_OK;
    if (inlet->port->flags & RN_PORT_SEQUENCE)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' takes a sequence of tensors",
                       inlet->port->name);
    RN_TRY(check_memory(session, tensor));
    return rn_inlet_set(inlet, tensor, 1);
}

rn_status rn_session_set_sequence(rn_session *session, size_t index, const rn_tensor *items,
                                  size_t count)
{
    RN_TRY(require_index(session, index, true));
    rn_inlet *inlet = &session->inlets[index];
    inlet->is_set = false;
    if (!(inlet->port->flags & RN_PORT_SEQUENCE))
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' takes one tensor, not a sequence",
                       inlet->port->name);
    if (count > 0)
        RN_REQUIRE_ARGUMENT(items);
    for (size_t i = 0; i < count; i++)
        RN_TRY(check_memory(session, rn_tensor_at(items, i)));
    return rn_inlet_set(inlet, items, count);
}

rn_status rn_session_bind_output(rn_session *session, size_t index, const rn_tensor *tensor)
{
    RN_TRY(require_index(session, index, false));
    RN_TRY(check_memory(session, tensor));
    return rn_outlet_bind(&session->outlets[index], tensor);
}

static rn_status require_result(rn_session *session, size_t index)
{
    RN_TRY(require_index(session, index, false));
    if (session->phase != RN_SESSION_DONE)
        return rn_fail(RN_ERR_ARGUMENT, "there are no outputs before a run has succeeded");
    return session->outlets[index].is_deferred ? rn_session_fetch(session, index) : RN_OK;
}

rn_status rn_session_output_length(rn_session *session, size_t index, int64_t *length)
{
    RN_REQUIRE_ARGUMENT(length);
    RN_TRY(require_result(session, index));
    *length = session->outlets[index].length;
    return RN_OK;
}

rn_status rn_session_output_item(rn_session *session, size_t index, size_t item, rn_tensor *tensor)
{
    RN_REQUIRE_ARGUMENT(tensor);
    RN_TRY(require_result(session, index));
    const rn_outlet *outlet = &session->outlets[index];
    if (outlet->length <= 0 || item >= (size_t)outlet->length)
        return rn_fail(RN_ERR_ARGUMENT, "output '%s' has no tensor number %zu", outlet->port->name,
                       item);
    return rn_tensor_from(&outlet->items[item].array, outlet->memory, tensor);
}

rn_status rn_session_output(rn_session *session, size_t index, rn_tensor *tensor)
{
    RN_TRY(require_result(session, index));
    const rn_outlet *outlet = &session->outlets[index];
    if (outlet->length != 1)
        return rn_fail(RN_ERR_ARGUMENT, "output '%s' is not one tensor", outlet->port->name);
    return rn_session_output_item(session, index, 0, tensor);
}

rn_status rn_session_reset(rn_session *session)
{
    RN_TRY(rn_session_require_idle(session));
    rn_state_reset(&session->state);
    session->needs_reset = false;
    return RN_OK;
}
