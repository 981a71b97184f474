/* plan.c: the life of a plan, from a graph through the planner's phases. */
#include <stdlib.h>
#include <string.h>

#include "graph/fold.h"
#include "plan/planner.h"

/* A shared constant is kept if it takes so many nodes to compute, and is no larger than this. */
#define LONG_RECIPE 64
#define SMALL_CONSTANT_BYTES 65536

rn_status rn_steps_add(rn_arena *arena, rn_steps *list, rn_step *step)
{
    rn_step **items = rn_arena_grow(arena, list->items, list->count, sizeof step);
    if (!items)
        return RN_ERR_MEMORY;
    list->items = items;
    items[list->count++] = step;
    return RN_OK;
}

rn_status rn_slots_add(rn_arena *arena, rn_slots *list, rn_slot *slot)
{
    rn_slot **items = rn_arena_grow(arena, list->items, list->count, sizeof slot);
    if (!items)
        return RN_ERR_MEMORY;
    list->items = items;
    items[list->count++] = slot;
    return RN_OK;
}

rn_status rn_planner_cover_values(rn_planner *planner)
{
    size_t count = (size_t)planner->plan->graph.value_count;
    if (count <= planner->residence_count)
        return RN_OK;
    count += count / 4; /* for the back ends' temporaries */
    rn_residence *residences = RN_ARENA_NEW(&planner->scratch, rn_residence, count);
    if (!residences)
        return RN_ERR_MEMORY;
    if (planner->residences)
        memcpy(residences, planner->residences, planner->residence_count * sizeof *residences);
    planner->residences = residences;
    planner->residence_count = count;
    return RN_OK;
}

static rn_status optimize(rn_plan *plan)
{
    const rn_device *device = rn_main_site(plan->engine)->device;
    if (device->unoptimized)
        return RN_OK;
    bool halves = plan->engine->settings.half && device->storage == RN_STORE_AS_DECLARED;
    return rn_optimize(&plan->graph, &(rn_pass_options){halves ? RN_STORE_HALF : device->storage,
                                                        device->is_host, device->slow_types});
}

/* Allocations are checked too, but this refuses before any work has gone into them. */
static rn_status check_sizes(const rn_graph *graph)
{
    const rn_limits *limits = graph->arena.limits;
    double constants = 0;
    for (int n = 0; n < graph->node_count; n++) {
        const rn_node *node = graph->nodes[n];
        for (int i = 0; i < node->out_count; i++) {
            const rn_value *value = node->out[i];
            double bytes = (double)rn_byte_size(value);
            if (!value->constant &&
                rn_limit_check(limits, RN_LIMIT_MEMORY, bytes, "its result takes") != RN_OK)
                return rn_fail_within(RN_ERR_MEMORY, "%s '%s'", node->op->name,
                                      node->name ? node->name : "");
            bool is_kept = value->is_output;
            for (int k = 0; value->constant && k < value->user_count; k++)
                is_kept |= !value->users[k]->out[0]->constant;
            constants += value->constant && is_kept ? bytes : 0;
        }
        if (!node->out[0]->constant)
            RN_TRY(rn_node_check_work(limits, node));
    }
    return rn_limit_check_derived(limits, RN_LIMIT_MEMORY, constants, "the model's constants take");
}

/* Each weight is folded from its very sources, which along a chain of them would be quadratic. */
static rn_status shorten_recipes(rn_graph *graph, rn_arena *scratch)
{
    int *lengths = RN_ARENA_NEW(scratch, int, (size_t)graph->value_count);
    if (!lengths)
        return RN_ERR_MEMORY;
    for (int n = 0; n < graph->node_count; n++) {
        const rn_node *node = graph->nodes[n];
        int length = 1;
        for (int i = 0; i < node->in_count && length < LONG_RECIPE; i++)
            length += node->in[i] ? lengths[node->in[i]->id] : 0;
        for (int i = 0; i < node->out_count; i++) {
            rn_value *value = node->out[i];
            const void *data;
            if (value->constant && length >= LONG_RECIPE &&
                value->user_count + value->is_output > 1 &&
                rn_byte_size(value) <= SMALL_CONSTANT_BYTES)
                RN_TRY(rn_fold_keep(graph, value, &data));
            lengths[value->id] = value->data ? 0 : (int)rn_min_i64(length, LONG_RECIPE);
        }
    }
    return RN_OK;
}

static rn_status prepare(rn_planner *planner, rn_site *site)
{
    if (!site->device || !site->device->backend->prepare)
        return RN_OK;
    rn_plan *plan = planner->plan;
    rn_steps own = {0};
    for (size_t i = 0; i < plan->steps.count; i++)
        if (plan->steps.items[i]->node && plan->steps.items[i]->device == site->device)
            RN_TRY(rn_steps_add(&planner->scratch, &own, plan->steps.items[i]));
    if (own.count == 0)
        return RN_OK;
    return site->device->backend->prepare(site->queue, own.items, own.count,
                                          &plan->engine->kernels_compiled);
}

static rn_status build(rn_planner *planner)
{
    rn_plan *plan = planner->plan;
    RN_TRY(rn_site_wait(rn_main_site(plan->engine)));
    RN_TRY(optimize(plan));
    RN_TRY(check_sizes(&plan->graph));
    RN_TRY(shorten_recipes(&plan->graph, &planner->scratch));
    RN_TRY(rn_planner_place(planner));
    RN_TRY(rn_planner_schedule(planner));
    for (int site = 0; site < RN_SITE_COUNT; site++) {
        RN_TRY(rn_planner_lay_out(planner, site));
        RN_TRY(prepare(planner, &plan->engine->sites[site]));
    }
    return rn_plan_segment(plan);
}

rn_status rn_plan_new(rn_engine *engine, rn_graph *graph, rn_plan **out)
{
    rn_plan *plan = calloc(1, sizeof *plan);
    *out = NULL;
    if (!plan) {
        rn_graph_free(graph);
        return rn_out_of_memory();
    }
    plan->engine = engine;
    plan->graph = *graph;
    *graph = (rn_graph){0};

    rn_planner planner = {.plan = plan};
    for (int site = 0; site < RN_SITE_COUNT; site++)
        plan->weights_held[site] = engine->sites[site].weights_held;
    rn_status status = build(&planner);
    for (int site = 0; site < RN_SITE_COUNT; site++)
        plan->weights_held[site] = engine->sites[site].weights_held - plan->weights_held[site];
    if (planner.spare.release)
        planner.spare.release(&planner.spare);
    rn_arena_free(&planner.scratch);
    if (status != RN_OK) {
        rn_plan_free(plan);
        return status;
    }
    engine->plans_built++;
    *out = plan;
    return RN_OK;
}

void rn_plan_free(rn_plan *plan)
{
    if (!plan)
        return;
    rn_plan_drop_recordings(plan);
    for (size_t i = 0; i < plan->drafted.count; i++)
        if (plan->drafted.items[i]->release)
            plan->drafted.items[i]->release(plan->drafted.items[i]);
    for (size_t i = 0; i < plan->fixed.count; i++) {
        const rn_slot *slot = plan->fixed.items[i];
        if (slot->weight)
            rn_weight_release(plan->engine->sites[slot->site].device, slot->weight);
    }
    for (int site = 0; site < RN_SITE_COUNT; site++)
        plan->engine->sites[site].weights_held -= plan->weights_held[site];
    rn_graph_free(&plan->graph);
    free(plan);
}

static bool is_whole(const rn_operand *operand, rn_slot_kind kind)
{
    return operand->slot->kind == kind && operand->bytes == operand->slot->bytes;
}

/* The operand through which a step reads the input that its node updates to make `written`. */
static const rn_operand *updated_operand(const rn_step *step, const rn_operand *written)
{
    const rn_node *node = step->node;
    for (int k = 0; node && node->op->updated_input && k < node->out_count; k++) {
        int input = node->out[k] == written->value ? node->op->updated_input(node, k) : -1;
        for (int i = 0; input >= 0 && i < step->operand_count; i++)
            if (step->operands[i].value == node->in[input] &&
                step->operands[i].bytes == written->bytes)
                return &step->operands[i];
    }
    return NULL;
}

int rn_plan_updated_input(const rn_plan *plan, int output)
{
    const rn_operand *read = NULL;
    size_t first = 0;
    for (; first < plan->steps.count && !read; first++) {
        const rn_step *step = plan->steps.items[first];
        for (const rn_operand *o = step->operands; o < step->operands + step->operand_count; o++) {
            if (o->slot->kind != RN_SLOT_OUTPUT || o->slot->index != (size_t)output)
                continue;
            read = is_whole(o, RN_SLOT_OUTPUT) ? updated_operand(step, o) : NULL;
            if (!read || !is_whole(read, RN_SLOT_INPUT))
                return -1;
        }
    }
    for (size_t i = first - 1; read && i < plan->steps.count; i++) {
        const rn_step *step = plan->steps.items[i];
        for (const rn_operand *o = step->operands; o < step->operands + step->operand_count; o++)
            if (o->slot == read->slot && o != read)
                return -1;
    }
    return read ? (int)read->slot->index : -1;
}

size_t rn_plan_step_count(const rn_plan *plan)
{
    return plan->steps.count;
}

const rn_step_info *rn_plan_step(const rn_plan *plan, size_t index)
{
    return &plan->steps.items[index]->info;
}

size_t rn_plan_arena_bytes(const rn_plan *plan)
{
    size_t bytes = 0;
    for (int site = 0; site < RN_SITE_COUNT; site++)
        for (size_t i = 0; i < plan->block_count[site]; i++)
            bytes += plan->block_bytes[site][i];
    return bytes;
}

size_t rn_plan_weight_bytes(const rn_plan *plan)
{
    size_t bytes = 0;
    for (size_t i = 0; i < plan->fixed.count; i++)
        bytes += plan->fixed.items[i]->bytes;
    return bytes;
}
