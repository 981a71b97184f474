/* draft.c: records the steps and operands that a back end declares. */
#include <string.h>

#include "graph/builder.h"
#include "graph/fold.h"
#include "plan/planner.h"

static rn_planner *planner_of(rn_draft *draft)
{
    return (rn_planner *)draft;
}

/* Keeps the draft's first failure; returns whether all is still well. */
static bool note(rn_draft *draft, rn_status status)
{
    if (draft->status == RN_OK)
        draft->status = status;
    return draft->status == RN_OK;
}

void *rn_draft_alloc(rn_draft *draft, size_t bytes)
{
    void *memory = rn_arena_alloc(&draft->graph->arena, 1, bytes);
    if (!memory)
        note(draft, RN_ERR_MEMORY);
    return memory;
}

rn_step *rn_draft_step(rn_draft *draft, const char *kernel)
{
    rn_planner *planner = planner_of(draft);
    rn_arena *arena = &draft->graph->arena;
    const rn_node *node = planner->node;
    bool is_first = planner->step == NULL;

    rn_step *step = RN_ARENA_NEW(arena, rn_step, 1);
    const char *kept = rn_arena_string(arena, kernel, strlen(kernel));
    if (!step || !kept || rn_steps_add(arena, &planner->plan->drafted, step) != RN_OK) {
        note(draft, RN_ERR_MEMORY);
        if (planner->spare.release)
            planner->spare.release(&planner->spare);
        step = &planner->spare;
    }
    *step = (rn_step){.node = node, .device = draft->device};
    step->info = (rn_step_info){.name = node->name ? node->name : "",
                                .op = node->op->name,
                                .device = draft->device->name,
                                .kernel = kept,
                                .flops = is_first ? rn_node_flops(node) : 0};
    return planner->step = step;
}

static int add_operand(rn_draft *draft, rn_operand operand)
{
    rn_step *step = planner_of(draft)->step;
    if (draft->status != RN_OK)
        return 0;
    rn_operand *operands = rn_arena_grow(&draft->graph->arena, step->operands,
                                         (size_t)step->operand_count, sizeof operand);
    if (!operands) {
        note(draft, RN_ERR_MEMORY);
        return 0;
    }
    if (operand.bytes > draft->device->max_buffer_bytes)
        note(draft, rn_fail(RN_ERR_UNSUPPORTED, "a tensor of %zu bytes exceeds the largest buffer",
                            operand.bytes));
    step->operands = operands;
    step->operands[step->operand_count] = operand;
    if (operand.access != RN_ACCESS_SCRATCH)
        step->info.bytes += (double)operand.bytes;
    return step->operand_count++;
}

static rn_status add_fixed_slot(rn_planner *planner, int site, size_t bytes, rn_slot **out)
{
    rn_arena *arena = &planner->plan->graph.arena;
    if (!(*out = RN_ARENA_NEW(arena, rn_slot, 1)))
        return RN_ERR_MEMORY;
    **out = (rn_slot){.kind = RN_SLOT_FIXED, .site = site, .bytes = bytes};
    return rn_slots_add(arena, &planner->plan->fixed, *out);
}

static rn_status packed_slot(rn_planner *planner, int site, const rn_packing *packing,
                             rn_slot **out)
{
    rn_slot *slot;
    RN_TRY(add_fixed_slot(planner, site, packing->bytes, &slot));
    RN_TRY(rn_weight_acquire(&planner->plan->engine->sites[site], packing, &slot->weight));
    slot->span.buffer = slot->weight->buffer;
    *out = slot;
    return RN_OK;
}

/* A part of a constant is normally folded, so that the rest need not be kept. But where shapes vary
 * it may follow from them, as the first rows of a table of positions do; as a view, all plans share
 * the whole. */
static rn_value *viewed_constant(const rn_planner *planner, rn_value *value, size_t *offset)
{
    size_t start;
    while (!value->data && rn_planner_is_view(planner, value->producer, &start)) {
        rn_value *whole = value->producer->in[0];
        if (rn_byte_size(whole) > rn_byte_size(value) && !planner->plan->graph.varies)
            break;
        *offset += start;
        value = whole;
    }
    return value;
}

static rn_status whole_constant(rn_planner *planner, int site, rn_value *value, size_t element,
                                rn_slot **out)
{
    size_t bytes = (size_t)rn_byte_size(value);

    bool on_host = planner->plan->engine->sites[site].device->is_host;
    if (on_host && value->data && (uintptr_t)value->data % element == 0) {
        RN_TRY(add_fixed_slot(planner, site, bytes, out));
        (*out)->span.buffer = (void *)value->data; /* the model and the graph outlive the plan */
        return RN_OK;
    }
    return packed_slot(planner, site, &(rn_packing){"plain", {value}, bytes}, out);
}

rn_status rn_planner_constant(rn_planner *planner, int site, rn_value *value, rn_slot **out)
{
    size_t offset = 0;
    rn_value *whole = viewed_constant(planner, value, &offset);
    RN_TRY(whole_constant(planner, site, whole, rn_type_size(value->type), out));
    (*out)->span.offset = offset;
    return RN_OK;
}

int rn_draft_read(rn_draft *draft, rn_value *value)
{
    rn_operand operand = {RN_ACCESS_READ, (size_t)rn_byte_size(value), value};
    if (value->constant && draft->status == RN_OK) {
        operand.access = RN_ACCESS_WEIGHT;
        note(draft,
             rn_planner_constant(planner_of(draft), planner_of(draft)->site, value, &operand.slot));
    }
    return add_operand(draft, operand);
}

int rn_draft_write(rn_draft *draft, rn_value *value)
{
    return add_operand(draft, (rn_operand){RN_ACCESS_WRITE, (size_t)rn_byte_size(value), value});
}

int rn_draft_scratch(rn_draft *draft, size_t bytes)
{
    return add_operand(draft, (rn_operand){RN_ACCESS_SCRATCH, bytes});
}

int rn_draft_packed(rn_draft *draft, const rn_packing *packing)
{
    rn_operand operand = {RN_ACCESS_WEIGHT, packing->bytes};
    if (draft->status == RN_OK)
        note(draft,
             packed_slot(planner_of(draft), planner_of(draft)->site, packing, &operand.slot));
    return add_operand(draft, operand);
}

static void make_temporary(rn_builder *b, void *context)
{
    rn_value **value = context;
    *value = rn_new_value(b, (*value)->type, (*value)->shape);
}

rn_value *rn_draft_temporary(rn_draft *draft, rn_type type, rn_shape shape)
{
    rn_value wanted = {.type = type, .shape = shape}, *value = &wanted;
    bool made = note(draft, rn_build(&(rn_builder){.graph = draft->graph}, make_temporary, &value));
    return made ? value
                : planner_of(draft)->node->out[0]; /* any value will do for a failed draft */
}

const void *rn_draft_fold(rn_draft *draft, rn_value *constant)
{
    const void *data;
    return note(draft, rn_fold_keep(draft->graph, constant, &data)) ? data : NULL;
}

void rn_draft_claim(rn_draft *draft, const rn_node *producer)
{
    planner_of(draft)->step->info.flops += rn_node_flops(producer);
}

rn_step *const *rn_draft_steps(rn_draft *draft, size_t *count)
{
    const rn_planner *planner = planner_of(draft);
    *count = planner->plan->drafted.count - planner->first_step;
    return *count ? planner->plan->drafted.items + planner->first_step : NULL;
}

void rn_draft_drop(rn_draft *draft)
{
    rn_planner *planner = planner_of(draft);
    planner->first_step = planner->plan->drafted.count;
    planner->step = NULL;
}

bool rn_draft_drop_excluded(rn_draft *draft)
{
    size_t count;
    rn_step *const *steps = rn_draft_steps(draft, &count);
    for (size_t i = 0; i < count; i++) {
        if (rn_names_contain(&draft->settings->exclude, steps[i]->info.kernel)) {
            rn_draft_drop(draft);
            return true;
        }
    }
    return false;
}
