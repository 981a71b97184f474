/* place.c: decides, from the outputs backwards, which nodes become views and which become steps,
 * and on which device. */
#include <string.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "plan/planner.h"

static rn_residence *residence_of(const rn_planner *planner, const rn_value *value)
{
    return &planner->residences[value->id];
}

rn_value *rn_planner_base(const rn_planner *planner, rn_value *value, size_t *offset)
{
    for (const rn_residence *r; (r = residence_of(planner, value))->viewed; value = r->viewed)
        *offset += r->view_offset;
    return value;
}

/* The value that owns the bytes of `value` and no others, if a node of this plan makes it and it
 * has no place yet; else NULL. */
static rn_value *movable_base(const rn_planner *planner, rn_value *value)
{
    size_t offset = 0;
    rn_value *base = rn_planner_base(planner, value, &offset);
    const rn_residence *r = residence_of(planner, base);
    bool movable = base->producer && !base->constant && !r->container && !r->slots[RN_SITE_MAIN];
    return movable && rn_byte_size(base) == rn_byte_size(value) ? base : NULL;
}

static void need(rn_planner *planner, rn_value *value, int site)
{
    size_t offset = 0;
    residence_of(planner, rn_planner_base(planner, value, &offset))->needed[site] = true;
}

static bool is_aligned(const rn_planner *planner, int64_t offset)
{
    return rn_main_site(planner->plan->engine)->device->is_host || offset % RN_GPU_ALIGNMENT == 0;
}

bool rn_planner_is_view(const rn_planner *planner, const rn_node *node, size_t *offset)
{
    const rn_value *out = node->out[0];
    *offset = 0;
    if (node->op != &rn_op_copy)
        return node->op->is_view;
    if (rn_count(out) == 0 || out->type != node->in[0]->type || !rn_copy_is_contiguous(node))
        return false;
    int64_t strides[RN_MAX_RANK];
    *offset = (size_t)rn_copy_strides(node, strides) * rn_type_size(out->type);
    return is_aligned(planner, (int64_t)*offset);
}

static void find_views(rn_planner *planner)
{
    const rn_graph *graph = &planner->plan->graph;
    for (int i = 0; i < graph->node_count; i++) {
        const rn_node *node = graph->nodes[i];
        rn_residence *r = residence_of(planner, node->out[0]);
        if (!node->out[0]->constant && rn_node_has_work(node) &&
            rn_planner_is_view(planner, node, &r->view_offset))
            r->viewed = rn_planner_base(planner, node->in[0], &r->view_offset);
    }
}

static rn_status new_port(rn_planner *planner, rn_slot_kind kind, int index, rn_value *value)
{
    rn_slot *slot = RN_ARENA_NEW(&planner->plan->graph.arena, rn_slot, 1);
    if (!slot)
        return RN_ERR_MEMORY;
    *slot = (rn_slot){kind, RN_SITE_MAIN, (size_t)rn_byte_size(value), (size_t)index};
    residence_of(planner, value)->slots[RN_SITE_MAIN] = slot;
    return RN_OK;
}

/* An output is made right in the caller's memory where possible; schedule.c copies the others. */
static rn_status place_ports(rn_planner *planner)
{
    const rn_graph *graph = &planner->plan->graph;
    for (int i = 0; i < graph->input_count; i++)
        RN_TRY(new_port(planner, RN_SLOT_INPUT, i, graph->inputs[i]));
    for (int i = 0; i < graph->output_count; i++) {
        rn_value *base = movable_base(planner, graph->outputs[i]);
        if (base)
            RN_TRY(new_port(planner, RN_SLOT_OUTPUT, i, base));
        need(planner, graph->outputs[i], RN_SITE_MAIN);
    }
    return RN_OK;
}

/* A concat of whole runs takes no step if all its parts can be made right where they belong. */
static bool dissolve_concat(rn_planner *planner, const rn_node *concat)
{
    rn_value *whole = concat->out[0];
    const rn_concat_attrs *attrs = concat->attrs;
    if (rn_shape_product(&whole->shape, 0, attrs->axis) != 1)
        return false;

    int placed = 0;
    for (int64_t offset = 0; placed < concat->in_count; placed++) {
        rn_value *part = concat->in[placed], *base = movable_base(planner, part);
        if (!base || part->type != whole->type || !is_aligned(planner, offset))
            break;
        residence_of(planner, base)->container = whole;
        residence_of(planner, base)->container_offset = (size_t)offset;
        offset += rn_byte_size(part);
    }
    bool dissolved = placed == concat->in_count;
    for (int i = 0; i < placed; i++) {
        size_t offset = 0;
        rn_residence *r = residence_of(planner, rn_planner_base(planner, concat->in[i], &offset));
        if (dissolved)
            r->needed[RN_SITE_MAIN] = true;
        else
            r->container = NULL;
    }
    return dissolved;
}

static rn_status draft_on(rn_planner *planner, int site, const rn_node *node)
{
    rn_plan *plan = planner->plan;
    rn_site *where = &plan->engine->sites[site];
    planner->draft = (rn_draft){where->device, where->queue, &plan->engine->settings, &plan->graph};
    planner->site = site;
    planner->node = node;
    planner->step = NULL;

    planner->first_step = plan->drafted.count;
    rn_status status = where->device->backend->plan(&planner->draft, node);
    if (rn_draft_drop_excluded(&planner->draft))
        status = where->device->is_host
                     ? rn_draft_reference(&planner->draft, node)
                     : rn_fail(RN_ERR_UNSUPPORTED, "the option 'exclude' names its kernel");
    RN_TRY(planner->draft.status);
    RN_TRY(status);
    RN_TRY(rn_planner_cover_values(planner));

    size_t first = planner->first_step;
    planner->ranges[node->id] = (rn_step_range){first, plan->drafted.count - first};
    for (size_t i = first; i < plan->drafted.count; i++) {
        const rn_step *step = plan->drafted.items[i];
        for (const rn_operand *o = step->operands; o < step->operands + step->operand_count; o++) {
            const rn_node *maker = o->access == RN_ACCESS_WRITE ? o->value->producer : NULL;
            if (o->access == RN_ACCESS_READ)
                need(planner, o->value, site);
            else if (maker && maker->id > node->id)
                planner->ranges[maker->id].count = 0;
        }
    }
    return RN_OK;
}

static rn_status draft(rn_planner *planner, const rn_node *node)
{
    rn_plan *plan = planner->plan;
    const rn_device *device = rn_main_site(plan->engine)->device;
    const rn_settings *settings = &plan->engine->settings;
    bool is_banned =
        !device->is_host && node->name && rn_names_contain(&settings->on_cpu, node->name);
    rn_status status = is_banned ? rn_fail(RN_ERR_UNSUPPORTED, "the option 'on_cpu' names it")
                                 : draft_on(planner, RN_SITE_MAIN, node);
    if (status != RN_ERR_UNSUPPORTED || device->is_host)
        return status;
    if (settings->strict && !is_banned)
        return rn_fail_within(status, "cannot run on %s, and 'strict' forbids the CPU",
                              device->name);

    const char *reason =
        rn_arena_string(&plan->graph.arena, rn_last_error(), strlen(rn_last_error()));
    if (!reason)
        return RN_ERR_MEMORY;
    RN_TRY(draft_on(planner, RN_SITE_FALLBACK, node));
    for (size_t i = planner->ranges[node->id].first; i < plan->drafted.count; i++)
        plan->drafted.items[i]->info.fallback = reason;
    return RN_OK;
}

static bool is_needed(const rn_planner *planner, const rn_node *node)
{
    for (int i = 0; i < node->out_count; i++) {
        const rn_residence *r = residence_of(planner, node->out[i]);
        if (r->needed[RN_SITE_MAIN] || r->needed[RN_SITE_FALLBACK])
            return !node->out[i]->constant && rn_node_has_work(node);
    }
    return false;
}

rn_status rn_planner_place(rn_planner *planner)
{
    const rn_graph *graph = &planner->plan->graph;
    planner->ranges = RN_ARENA_NEW(&planner->scratch, rn_step_range, (size_t)graph->node_count);
    if (!planner->ranges)
        return RN_ERR_MEMORY;
    RN_TRY(rn_planner_cover_values(planner));
    find_views(planner);
    RN_TRY(place_ports(planner));

    for (int i = graph->node_count - 1; i >= 0; i--) {
        const rn_node *node = graph->nodes[i];
        if (!is_needed(planner, node) ||
            (node->op == &rn_op_concat && dissolve_concat(planner, node)))
            continue;
        RN_TRY(rn_poll(&planner->plan->engine->settings.cancellation));
        rn_status status = draft(planner, node);
        if (status != RN_OK)
            return rn_fail_within(status, "%s '%s'", node->op->name, node->name ? node->name : "");
    }
    return RN_OK;
}
