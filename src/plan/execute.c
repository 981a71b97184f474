/* execute.c: binds a plan's steps to memory, and runs, records or replays them. */
#include <stdlib.h>
#include <string.h>

#include "plan/verify.h"

rn_status rn_plan_segment(rn_plan *plan)
{
    rn_arena *arena = &plan->graph.arena;
    for (size_t i = 0; i < plan->steps.count; i++) {
        const rn_step *step = plan->steps.items[i];
        rn_segment next = {i, 1, step->info.fallback ? RN_SITE_FALLBACK : RN_SITE_MAIN,
                           !step->node};
        rn_segment *last = plan->segment_count ? &plan->segments[plan->segment_count - 1] : NULL;
        if (last && last->site == next.site && last->is_transfer == next.is_transfer) {
            last->count++;
            continue;
        }
        rn_segment *segments =
            rn_arena_grow(arena, plan->segments, plan->segment_count, sizeof next);
        if (!segments)
            return RN_ERR_MEMORY;
        plan->segments = segments;
        segments[plan->segment_count++] = next;
    }
    size_t count = (size_t)plan->graph.input_count + (size_t)plan->graph.output_count;
    for (int site = 0; site < RN_SITE_COUNT; site++)
        count += plan->block_count[site];
    plan->bound = RN_ARENA_NEW(arena, rn_span, count);
    return plan->bound ? RN_OK : RN_ERR_MEMORY;
}

void rn_plan_drop_recordings(rn_plan *plan)
{
    for (size_t i = 0; i < plan->segment_count; i++) {
        rn_segment *segment = &plan->segments[i];
        if (segment->recording)
            plan->engine->sites[segment->site].device->backend->recording_free(segment->recording);
        segment->recording = NULL;
    }
    plan->is_recorded = false;
}

static rn_status reserve_arena(rn_plan *plan, int index)
{
    rn_site *site = &plan->engine->sites[index];
    size_t count = plan->block_count[index];
    if (site->arena_count < count) {
        rn_block *blocks = realloc(site->arena, count * sizeof *blocks);
        if (!blocks)
            return rn_out_of_memory();
        memset(blocks + site->arena_count, 0, (count - site->arena_count) * sizeof *blocks);
        site->arena = blocks;
        site->arena_count = count;
    }
    for (size_t i = 0; i < count; i++) {
        if (index == RN_SITE_FALLBACK && site->arena[i].capacity < plan->block_bytes[index][i])
            RN_TRY(
                rn_site_wait(rn_main_site(plan->engine))); /* an upload may still be reading it */
        RN_TRY(rn_block_reserve(site, &site->arena[i], plan->block_bytes[index][i], 0));
    }
    return RN_OK;
}

static bool update(rn_span *bound, rn_span now)
{
    bool moved = !rn_span_equal(*bound, now);
    *bound = now;
    return moved;
}

/* Returns whether any of the plan's memory has moved since the last call. */
static bool note_memory(rn_plan *plan, const rn_span *inputs, const rn_span *outputs)
{
    bool moved = !plan->is_bound;
    rn_span *bound = plan->bound;
    for (int i = 0; i < plan->graph.input_count; i++)
        moved |= update(bound++, inputs[i]);
    for (int i = 0; i < plan->graph.output_count; i++)
        moved |= update(bound++, outputs[i]);
    for (int site = 0; site < RN_SITE_COUNT; site++)
        for (size_t i = 0; i < plan->block_count[site]; i++)
            moved |= update(bound++, (rn_span){plan->engine->sites[site].arena[i].handle});
    return moved;
}

static rn_span slot_span(const rn_plan *plan, const rn_slot *slot)
{
    switch (slot->kind) {
    case RN_SLOT_INPUT:
        return plan->bound[slot->index];
    case RN_SLOT_OUTPUT:
        return plan->bound[(size_t)plan->graph.input_count + slot->index];
    case RN_SLOT_ARENA:
        return (rn_span){plan->engine->sites[slot->site].arena[slot->index].handle,
                         slot->span.offset};
    default:
        return slot->span;
    }
}

static void bind_steps(rn_plan *plan)
{
    for (size_t i = 0; i < plan->steps.count; i++) {
        rn_step *step = plan->steps.items[i];
        for (int k = 0; k < step->operand_count; k++) {
            step->spans[k] = slot_span(plan, step->operands[k].slot);
            step->spans[k].offset += step->operands[k].slot_offset;
        }
    }
    plan->is_bound = true;
}

static rn_status record(rn_plan *plan)
{
    plan->is_recorded = true;
    for (size_t i = 0; i < plan->segment_count; i++) {
        rn_segment *segment = &plan->segments[i];
        const rn_site *site = &plan->engine->sites[segment->site];
        if (!segment->is_transfer && site->device->backend->record)
            RN_TRY(site->device->backend->record(site->queue, plan->steps.items + segment->first,
                                                 segment->count, &segment->recording));
    }
    return RN_OK;
}

static rn_status run_timed(rn_site *site, rn_step *step)
{
    RN_TRY(rn_site_wait(site));
    double start = rn_now();
    RN_TRY(step->run(step, site->queue));
    RN_TRY(rn_site_wait(site));
    step->info.seconds = rn_now() - start;
    return RN_OK;
}

/* Runs the step at *index, or under `verify` all the steps of its node, and moves past them. */
static rn_status run_next(rn_plan *plan, rn_site *site, size_t *index)
{
    const rn_settings *settings = &plan->engine->settings;
    rn_step **steps = plan->steps.items, *step = steps[(*index)++];
    if (settings->verify && step->node) {
        size_t first = *index - 1;
        while (*index < plan->steps.count && steps[*index]->node == step->node)
            ++*index;
        return rn_run_verified(plan, site, steps + first, *index - first);
    }
    return settings->profile ? run_timed(site, step) : step->run(step, site->queue);
}

static rn_status run_segment(rn_plan *plan, const rn_segment *segment)
{
    rn_site *site = &plan->engine->sites[segment->site];
    if (segment->site == RN_SITE_FALLBACK) /* transfers to and from its arena must have ended */
        RN_TRY(rn_site_wait(rn_main_site(plan->engine)));
    if (segment->recording)
        return site->device->backend->replay(site->queue, segment->recording);

    for (size_t i = segment->first; i < segment->first + segment->count;) {
        const rn_step *step = plan->steps.items[i];
        if (plan->engine->settings.cancellation.is_wanted)
            RN_TRY(
                rn_engine_poll(plan->engine, RN_LEAST_WORK + step->info.flops + step->info.bytes));
        rn_status status = run_next(plan, site, &i);
        if (status != RN_OK)
            return rn_fail_within(status, "%s '%s'", step->info.op, step->info.name);
    }
    return RN_OK;
}

rn_status rn_plan_run(rn_plan *plan, const rn_span *inputs, const rn_span *outputs)
{
    RN_TRY(rn_engine_poll(plan->engine, RN_LEAST_WORK)); /* it may have no steps, or only replay */
    for (int site = 0; site < RN_SITE_COUNT; site++)
        RN_TRY(reserve_arena(plan, site));

    if (note_memory(plan, inputs, outputs)) {
        bind_steps(plan);
        if (plan->is_recorded) {
            rn_status status =
                rn_site_wait(rn_main_site(plan->engine)); /* a replay may be under way */
            rn_plan_drop_recordings(plan);
            RN_TRY(status);
        }
    } else if (!plan->is_recorded && !plan->engine->settings.profile &&
               !plan->engine->settings.verify) {
        RN_TRY(record(plan));
    }

    for (size_t i = 0; i < plan->segment_count; i++)
        RN_TRY(run_segment(plan, &plan->segments[i]));
    return RN_OK;
}
