/* schedule.c: puts the drafted steps in running order, gives each operand its slot, and adds the
 * transfers between the device and the CPU. */
#include "plan/host.h"
#include "plan/planner.h"

typedef struct {
    rn_slot *slot;
    size_t offset;
} place;

static rn_status new_slot(rn_planner *planner, int site, size_t bytes, rn_slot **out)
{
    rn_plan *plan = planner->plan;
    if (!(*out = RN_ARENA_NEW(&plan->graph.arena, rn_slot, 1)))
        return RN_ERR_MEMORY;
    **out = (rn_slot){RN_SLOT_ARENA, site, bytes, .first = plan->steps.count,
                      .last = plan->steps.count};
    return rn_slots_add(&planner->scratch, &planner->movable[site], *out);
}

/* Where a value lies on a site. The first to ask makes the slot. */
static rn_status locate(rn_planner *planner, rn_value *value, int site, place *out)
{
    out->offset = 0;
    value = rn_planner_base(planner, value, &out->offset);
    rn_residence *r = &planner->residences[value->id];
    while (site == RN_SITE_MAIN && r->container) {
        out->offset += r->container_offset;
        value = r->container;
        r = &planner->residences[value->id];
    }
    if (!r->slots[site])
        RN_TRY(new_slot(planner, site, (size_t)rn_byte_size(value), &r->slots[site]));
    out->slot = r->slots[site];
    return RN_OK;
}

struct rn_writer_list {
    const rn_step *step;
    const rn_operand *operand;
    struct rn_writer_list *earlier;
};

static rn_status add_source(rn_arena *arena, rn_step_info *info, const rn_step_info *source)
{
    const rn_step_info **sources = (const rn_step_info **)info->sources;
    if (info->source_count > 0 && sources[info->source_count - 1] == source)
        return RN_OK;
    if (!(sources = rn_arena_grow(arena, sources, info->source_count, sizeof source)))
        return RN_ERR_MEMORY;
    sources[info->source_count++] = source;
    info->sources = sources;
    return RN_OK;
}

/* For reports. A tensor has several writers where the parts of a concat are made in place. */
static rn_status link_operand(rn_arena *arena, rn_step *step, const rn_operand *operand)
{
    enum { MOST_WRITERS = 64 };
    struct rn_writer_list *writer = operand->slot->writers;
    for (int i = 0; operand->access == RN_ACCESS_READ && writer && i < MOST_WRITERS; i++) {
        const rn_operand *written = writer->operand;
        if (writer->step != step && written->slot_offset < operand->slot_offset + operand->bytes &&
            operand->slot_offset < written->slot_offset + written->bytes)
            RN_TRY(add_source(arena, &step->info, &writer->step->info));
        writer = writer->earlier;
    }
    if (operand->access != RN_ACCESS_WRITE)
        return RN_OK;
    if (!(writer = RN_ARENA_NEW(arena, struct rn_writer_list, 1)))
        return RN_ERR_MEMORY;
    *writer = (struct rn_writer_list){step, operand, operand->slot->writers};
    operand->slot->writers = writer;
    return RN_OK;
}

static rn_status append(rn_plan *plan, rn_step *step)
{
    step->spans = RN_ARENA_NEW(&plan->graph.arena, rn_span, (size_t)step->operand_count);
    if (!step->spans)
        return RN_ERR_MEMORY;
    for (int i = 0; i < step->operand_count; i++) {
        step->operands[i].slot->last = plan->steps.count;
        RN_TRY(link_operand(&plan->graph.arena, step, &step->operands[i]));
    }
    return rn_steps_add(&plan->graph.arena, &plan->steps, step);
}

/* A transfer is a step without a node. It writes operand 0 from operand 1. */

static rn_status run_copy(const rn_step *step, rn_queue *queue)
{
    return step->device->backend->copy(queue, step->spans[0], step->spans[1],
                                       step->operands[0].bytes);
}

static rn_status run_upload(const rn_step *step, rn_queue *queue)
{
    return step->device->backend->upload(queue, step->spans[0], rn_host_pointer(step->spans[1]),
                                         step->operands[0].bytes);
}

static rn_status run_download(const rn_step *step, rn_queue *queue)
{
    return step->device->backend->download(queue, rn_host_pointer(step->spans[0]), step->spans[1],
                                           step->operands[0].bytes);
}

static rn_status add_transfer(rn_plan *plan, const rn_value *value, place to, place from)
{
    size_t bytes = (size_t)rn_byte_size(value);
    if (bytes == 0)
        return RN_OK;
    rn_step *step = RN_ARENA_NEW(&plan->graph.arena, rn_step, 1);
    rn_operand *operands = RN_ARENA_NEW(&plan->graph.arena, rn_operand, 2);
    if (!step || !operands)
        return RN_ERR_MEMORY;
    operands[0] = (rn_operand){RN_ACCESS_WRITE, bytes, NULL, to.slot, to.offset};
    operands[1] = (rn_operand){RN_ACCESS_READ, bytes, NULL, from.slot, from.offset};

    bool up = from.slot->site == RN_SITE_FALLBACK, down = to.slot->site == RN_SITE_FALLBACK;
    const char *name = value->producer ? value->producer->name : NULL;
    rn_device *device = rn_main_site(plan->engine)->device;
    *step = (rn_step){.run = up     ? run_upload
                             : down ? run_download
                                    : run_copy,
                      .operands = operands,
                      .operand_count = 2,
                      .device = device};
    step->info = (rn_step_info){.name = name ? name : "",
                                .op = "transfer",
                                .device = device->name,
                                .kernel = up     ? "upload"
                                          : down ? "download"
                                                 : "copy",
                                .bytes = 2.0 * (double)bytes};
    return append(plan, step);
}

static rn_status move_between_sites(rn_planner *planner, rn_value *value, int to_site,
                                    int from_site)
{
    place to, from;
    RN_TRY(locate(planner, value, from_site, &from));
    RN_TRY(locate(planner, value, to_site, &to));
    return add_transfer(planner->plan, value, to, from);
}

static rn_status download_inputs(rn_planner *planner, const rn_step *step)
{
    for (int i = 0; i < step->operand_count; i++) {
        if (step->operands[i].access != RN_ACCESS_READ)
            continue;
        size_t offset = 0;
        rn_value *base = rn_planner_base(planner, step->operands[i].value, &offset);
        if (!planner->residences[base->id].slots[RN_SITE_FALLBACK])
            RN_TRY(move_between_sites(planner, base, RN_SITE_FALLBACK, RN_SITE_MAIN));
    }
    return RN_OK;
}

static rn_status schedule_step(rn_planner *planner, rn_step *step, int site)
{
    if (site == RN_SITE_FALLBACK)
        RN_TRY(download_inputs(planner, step));
    for (int i = 0; i < step->operand_count; i++) {
        rn_operand *operand = &step->operands[i];
        if (operand->access == RN_ACCESS_SCRATCH) {
            RN_TRY(new_slot(planner, site, operand->bytes, &operand->slot));
        } else if (operand->access != RN_ACCESS_WEIGHT) {
            place at;
            RN_TRY(locate(planner, operand->value, site, &at));
            operand->slot = at.slot;
            operand->slot_offset = at.offset;
        }
    }
    return append(planner->plan, step);
}

static rn_status schedule_node(rn_planner *planner, const rn_node *node)
{
    rn_step_range range = planner->ranges[node->id];
    int site = RN_SITE_MAIN;
    for (size_t i = range.first; i < range.first + range.count; i++) {
        rn_step *step = planner->plan->drafted.items[i];
        site = step->info.fallback ? RN_SITE_FALLBACK : RN_SITE_MAIN;
        RN_TRY(schedule_step(planner, step, site));
    }
    for (int i = 0; site == RN_SITE_FALLBACK && i < node->out_count; i++)
        if (planner->residences[node->out[i]->id].needed[RN_SITE_MAIN])
            RN_TRY(move_between_sites(planner, node->out[i], RN_SITE_MAIN, RN_SITE_FALLBACK));
    return RN_OK;
}

/* Copies an output that could not be made in place: an input, a constant, a part or a repeat. */
static rn_status deliver(rn_planner *planner, int index)
{
    rn_plan *plan = planner->plan;
    rn_value *value = plan->graph.outputs[index];
    place from = {0};
    if (value->constant)
        RN_TRY(rn_planner_constant(planner, RN_SITE_MAIN, value, &from.slot));
    else
        RN_TRY(locate(planner, value, RN_SITE_MAIN, &from));
    if (from.slot->kind == RN_SLOT_OUTPUT && from.slot->index == (size_t)index)
        return RN_OK;

    rn_slot *port = RN_ARENA_NEW(&plan->graph.arena, rn_slot, 1);
    if (!port)
        return RN_ERR_MEMORY;
    *port = (rn_slot){RN_SLOT_OUTPUT, RN_SITE_MAIN, (size_t)rn_byte_size(value), (size_t)index};
    return add_transfer(plan, value, (place){port}, from);
}

rn_status rn_planner_schedule(rn_planner *planner)
{
    const rn_graph *graph = &planner->plan->graph;
    for (int i = 0; i < graph->node_count; i++)
        RN_TRY(schedule_node(planner, graph->nodes[i]));
    for (int i = 0; i < graph->output_count; i++)
        RN_TRY(deliver(planner, i));
    return RN_OK;
}
