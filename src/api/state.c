/* state.c: keeps a session's state, in place where it can, and with room if it grows. */
#include "api/state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_PATIENCE 64

rn_status rn_state_init(rn_state *state, size_t result_count, rn_arena *arena)
{
    state->sources = RN_ARENA_NEW(arena, int, result_count);
    state->heirs = RN_ARENA_NEW(arena, int, result_count);
    if (!state->sources || !state->heirs)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < result_count; i++)
        state->sources[i] = state->heirs[i] = -1;
    for (size_t i = 0; i < state->count; i++)
        state->sources[state->memos[i].result] = (int)state->memos[i].argument;
    return RN_OK;
}

void rn_state_drop_growths(rn_state *state)
{
    for (int i = 0; i < RN_MAX_GROWTHS; i++) {
        rn_growth_free(state->growths[i]);
        state->growths[i] = NULL;
    }
}

void rn_state_free(rn_state *state, rn_site *site)
{
    for (size_t i = 0; i < state->count; i++) {
        rn_block_free(site, &state->memos[i].dense);
        rn_block_free(site, &state->memos[i].roomy);
    }
}

void rn_state_reset(rn_state *state)
{
    for (size_t i = 0; i < state->count; i++)
        state->memos[i].is_full = false;
    state->is_growing = false;
    state->failures = state->patience = 0;
}

/* Points the memo at memory for its array, lying in that way. The content is lost. */
static rn_status make_room(rn_memo *memo, rn_site *site, rn_room room)
{
    rn_block *block = room.extent ? &memo->roomy : &memo->dense;
    RN_TRY(rn_block_reserve(site, block, rn_bytes_with_room(&memo->array, room), 0));
    memo->array.span = (rn_span){block->handle};
    memo->room = room;
    return RN_OK;
}

rn_status rn_memo_fill_with_zeros(rn_memo *memo, rn_site *site)
{
    size_t bytes = rn_array_bytes(&memo->array);
    RN_TRY(make_room(memo, site, (rn_room){0}));
    void *zeros = calloc(1, bytes + 1);
    if (!zeros)
        return rn_out_of_memory();
    rn_status status = rn_site_upload(site, memo->array.span, zeros, bytes);
    if (status == RN_OK)
        status = rn_site_wait(site);
    free(zeros);
    return status;
}

bool rn_state_owns(const rn_state *state, const rn_device *device, rn_span span, size_t bytes)
{
    for (size_t i = 0; i < state->count; i++) {
        const rn_block *block = &state->memos[i].dense; /* no caller sees the other */
        if (rn_spans_overlap(device, span, bytes, (rn_span){block->handle}, block->capacity))
            return true;
    }
    for (int i = 0; i < RN_MAX_GROWTHS && state->growths[i]; i++)
        if (rn_program_owns(rn_growth_program(state->growths[i]), span, bytes))
            return true;
    return false;
}

/* The axis on which the memo's result is longer than its argument, or -1. */
static int grown_axis(const rn_memo *memo, const rn_argument *in, const rn_argument *results)
{
    const rn_argument *before = &in[memo->argument], *after = &results[memo->result];
    if (before->kind != RN_ARGUMENT_TENSOR || after->kind != RN_ARGUMENT_TENSOR)
        return -1;
    return rn_grown_axis(&before->arrays->shape, &after->arrays->shape);
}

rn_status rn_state_check(const rn_state *state, const rn_model *model, const rn_argument *in,
                         const rn_argument *results)
{
    for (const rn_memo *memo = state->memos; memo < state->memos + state->count; memo++) {
        int axis = state->capacity ? grown_axis(memo, in, results) : -1;
        int64_t extent = axis < 0 ? 0 : results[memo->result].arrays->shape.dims[axis];
        if (extent <= state->capacity)
            continue;
        const rn_port *port = rn_model_input(model, memo->argument);
        return rn_fail(RN_ERR_ARGUMENT,
                       "state '%s' would grow to a length of %" PRId64
                       ", but its capacity is %" PRId64,
                       port ? port->name : "", extent, state->capacity);
    }
    return RN_OK;
}

/* Puts `growth` first, in place of the one at `index`. */
static rn_growth *promote(rn_state *state, int index, rn_growth *growth)
{
    memmove(state->growths + 1, state->growths, (size_t)index * sizeof growth);
    return state->growths[0] = growth;
}

/* Looking for a growth costs several lowerings, so a model that has none is asked ever less often.
 */
static rn_status find_growth(rn_state *state, rn_site *site, const rn_program *program,
                             const rn_argument *in, rn_growth **out)
{
    for (int i = 0; i < RN_MAX_GROWTHS && state->growths[i]; i++) {
        if (rn_growth_serves(state->growths[i], in)) {
            *out = promote(state, i, state->growths[i]);
            return RN_OK;
        }
    }
    if (state->patience-- > 0)
        return RN_OK;
    RN_TRY(rn_site_wait(site));
    rn_growth *made;
    if (rn_growth_new(program, in, state->sources, state->capacity, &made) != RN_OK) {
        state->patience = rn_min_i64(state->failures * state->failures, MAX_PATIENCE);
        state->failures++;
        return RN_OK;
    }
    state->failures = state->patience = 0;
    rn_growth_free(state->growths[RN_MAX_GROWTHS - 1]);
    *out = promote(state, RN_MAX_GROWTHS - 1, made);
    return RN_OK;
}

static rn_status move_to(rn_memo *memo, rn_site *site, rn_room room)
{
    if (room.axis == memo->room.axis && room.extent == memo->room.extent)
        return RN_OK;
    if (room.extent && memo->room.extent)
        RN_TRY(move_to(memo, site, (rn_room){0}));
    const rn_memo before = *memo;
    RN_TRY(make_room(memo, site, room));
    return rn_copy_between_rooms(site, memo->array.span, room, &before.array, before.room);
}

rn_status rn_state_prepare(rn_state *state, rn_site *site, const rn_program *program,
                           const rn_argument *in, rn_growth **growth)
{
    *growth = NULL;
    if (state->capacity && state->is_growing)
        RN_TRY(find_growth(state, site, program, in, growth));
    for (rn_memo *memo = state->memos; memo < state->memos + state->count; memo++) {
        bool is_used = in[memo->argument].arrays == &memo->array;
        state->heirs[memo->result] = is_used ? (int)memo->argument : -1;
        if (is_used)
            RN_TRY(move_to(memo, site,
                           *growth ? rn_growth_argument_room(*growth, (int)memo->argument)
                                   : (rn_room){0}));
    }
    return RN_OK;
}

static rn_status remember(rn_memo *memo, rn_site *site, const rn_argument *result, rn_room room)
{
    memo->is_full = false;
    if (result->kind != RN_ARGUMENT_TENSOR)
        return RN_OK;
    memo->array = *result->arrays;
    RN_TRY(make_room(memo, site, room));
    if (!rn_span_equal(memo->array.span, result->arrays->span))
        RN_TRY(rn_site_copy(site, memo->array.span, result->arrays->span,
                            rn_bytes_with_room(&memo->array, room)));
    memo->is_full = true;
    return RN_OK;
}

rn_status rn_state_remember(rn_state *state, rn_site *site, const rn_growth *growth,
                            const rn_argument *in, const rn_argument *results)
{
    bool has_grown = false;
    state->is_growing = false;
    for (rn_memo *memo = state->memos; memo < state->memos + state->count; memo++) {
        has_grown |= grown_axis(memo, in, results) >= 0;
        rn_room room = growth ? rn_growth_result_room(growth, (int)memo->result) : (rn_room){0};
        RN_TRY(remember(memo, site, &results[memo->result], room));
    }
    state->is_growing = has_grown;
    return RN_OK;
}
