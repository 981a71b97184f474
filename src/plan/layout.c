/* layout.c: shares the arena between slots whose lifetimes do not overlap.
 *
 * The largest slot goes first, each to the lowest address that is free for its whole life. On real
 * networks that comes close to the lower bound, the largest set of tensors alive at once. Addresses
 * run on through the arena's blocks, and no slot straddles two.
 *
 * That search is quadratic. Where it would take long, one sweep through time reuses only slots of
 * about the same size instead. */
#include <stdlib.h>

#include "plan/planner.h"

/* Slots are searched in groups, so that those long dead are skipped many at a time. */
#define GROUP_SIZE 64

/* In slots looked at; some tens of milliseconds. Real networks take a small part of it. */
#define MOST_EFFORT 40000000
#define EFFORT_TO_SORT 32

/* The sweep rounds sizes up to one of 8 classes for each power of two. */
#define CLASS_BITS 3
#define CLASS_COUNT (64 << CLASS_BITS)

typedef struct {
    uint64_t start, end; /* end is 0 until the slot is placed */
} extent;

typedef struct {
    const rn_slots *slots; /* by first use */
    uint64_t alignment, block_bytes;
    extent *extents;    /* by slot */
    size_t *group_last; /* the latest use of any placed slot in each group */
    extent *taken;      /* scratch */
    size_t effort;
} layout;

typedef struct {
    size_t bytes, index;
} ranked;

static int by_falling_size(const void *a, const void *b)
{
    const ranked *x = a, *y = b;
    if (x->bytes != y->bytes)
        return x->bytes > y->bytes ? -1 : 1;
    return x->index < y->index ? -1 : 1;
}

static int by_start(const void *a, const void *b)
{
    const extent *x = a, *y = b;
    return (x->start > y->start) - (x->start < y->start);
}

/* Lists, in `taken`, the placed slots that are alive at some time when `slot` is. */
static size_t find_taken(layout *l, const rn_slot *slot)
{
    size_t count = 0;
    for (size_t i = 0; i < l->slots->count && l->slots->items[i]->first <= slot->last;
         l->effort++) {
        if (l->group_last[i / GROUP_SIZE] < slot->first) {
            i += GROUP_SIZE;
            continue;
        }
        if (l->extents[i].end > 0 && l->slots->items[i]->last >= slot->first)
            l->taken[count++] = l->extents[i];
        i++;
    }
    l->effort += EFFORT_TO_SORT * count;
    qsort(l->taken, count, sizeof(extent), by_start);
    return count;
}

static extent fit_in_block(const layout *l, uint64_t start, uint64_t bytes)
{
    uint64_t room = l->block_bytes - start % l->block_bytes;
    if (bytes > room)
        start += room;
    return (extent){start, start + bytes};
}

static uint64_t aligned_bytes(const layout *l, const rn_slot *slot)
{
    return (uint64_t)rn_round_up(rn_max_i64((int64_t)slot->bytes, 1), (int64_t)l->alignment);
}

static void place_slot(layout *l, size_t index)
{
    const rn_slot *slot = l->slots->items[index];
    uint64_t bytes = aligned_bytes(l, slot);
    extent found = {0, bytes};
    for (size_t i = 0, count = find_taken(l, slot); i < count && l->taken[i].start < found.end; i++)
        if (l->taken[i].end > found.start)
            found = fit_in_block(l, l->taken[i].end, bytes);
    l->extents[index] = found;
    if (l->group_last[index / GROUP_SIZE] < slot->last)
        l->group_last[index / GROUP_SIZE] = slot->last;
}

/* Sets *bytes to the size of the slot's class. */
static size_t class_of(const layout *l, const rn_slot *slot, uint64_t *bytes)
{
    uint64_t units = aligned_bytes(l, slot) / l->alignment - 1;
    size_t shift = 0;
    while (units >> shift >= 2 << CLASS_BITS)
        shift++;
    *bytes = (((units >> shift) + 1) << shift) * l->alignment;
    *bytes = *bytes < l->block_bytes ? *bytes : l->block_bytes;
    return (shift << CLASS_BITS) + (size_t)(units >> shift);
}

/* A slot is first in the list of those that end at its last step, then in its class's list of free
 * ones. Lists hold a slot's index plus 1, and end with 0. */
static rn_status sweep(layout *l, size_t step_count, rn_arena *scratch)
{
    size_t *next = RN_ARENA_NEW(scratch, size_t, l->slots->count + 1);
    size_t *ending = RN_ARENA_NEW(scratch, size_t, step_count + 1);
    size_t *unused = RN_ARENA_NEW(scratch, size_t, CLASS_COUNT);
    if (!next || !ending || !unused)
        return RN_ERR_MEMORY;
    uint64_t top = 0, bytes;
    for (size_t i = 0, now = 0; i < l->slots->count; i++) {
        const rn_slot *slot = l->slots->items[i];
        for (; now < slot->first; now++) {
            for (size_t ended; (ended = ending[now]);) {
                size_t *list = &unused[class_of(l, l->slots->items[ended - 1], &bytes)];
                ending[now] = next[ended];
                next[ended] = *list;
                *list = ended;
            }
        }
        size_t *list = &unused[class_of(l, slot, &bytes)];
        l->extents[i] = *list ? l->extents[*list - 1] : fit_in_block(l, top, bytes);
        top = *list ? top : l->extents[i].end;
        *list = next[*list];
        next[i + 1] = ending[slot->last];
        ending[slot->last] = i + 1;
    }
    return RN_OK;
}

static rn_status assign_blocks(const layout *l, rn_plan *plan, int site)
{
    size_t *count = &plan->block_count[site];
    for (size_t i = 0; i < l->slots->count; i++) {
        rn_slot *slot = l->slots->items[i];
        slot->index = (size_t)(l->extents[i].start / l->block_bytes);
        slot->span.offset = (size_t)(l->extents[i].start % l->block_bytes);
        if (*count <= slot->index)
            *count = slot->index + 1;
    }
    size_t *sizes = plan->block_bytes[site] = RN_ARENA_NEW(&plan->graph.arena, size_t, *count);
    if (!sizes)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < l->slots->count; i++) {
        const rn_slot *slot = l->slots->items[i];
        if (sizes[slot->index] < slot->span.offset + slot->bytes)
            sizes[slot->index] = slot->span.offset + slot->bytes;
    }
    return RN_OK;
}

rn_status rn_planner_lay_out(rn_planner *planner, int site)
{
    const rn_slots *slots = &planner->movable[site];
    if (slots->count == 0)
        return RN_OK;
    const rn_device *device = planner->plan->engine->sites[site].device;
    rn_arena *scratch = &planner->scratch;
    layout l = {
        .slots = slots,
        .alignment = device->alignment,
        .block_bytes = device->max_buffer_bytes / device->alignment * device->alignment,
        .extents = RN_ARENA_NEW(scratch, extent, slots->count),
        .group_last = RN_ARENA_NEW(scratch, size_t, slots->count / GROUP_SIZE + 1),
        .taken = RN_ARENA_NEW(scratch, extent, slots->count),
    };
    ranked *order = RN_ARENA_NEW(scratch, ranked, slots->count);
    if (!l.extents || !l.group_last || !l.taken || !order)
        return RN_ERR_MEMORY;

    for (size_t i = 0; i < slots->count; i++)
        order[i] = (ranked){slots->items[i]->bytes, i};
    qsort(order, slots->count, sizeof *order, by_falling_size);
    if (order[0].bytes > l.block_bytes)
        return rn_fail(RN_ERR_MEMORY, "a tensor of %zu bytes exceeds the largest buffer of %s",
                       order[0].bytes, device->name);
    for (size_t i = 0; i < slots->count && l.effort <= MOST_EFFORT; i++)
        place_slot(&l, order[i].index);
    if (l.effort > MOST_EFFORT)
        RN_TRY(sweep(&l, planner->plan->steps.count, scratch));
    return assign_blocks(&l, planner->plan, site);
}
