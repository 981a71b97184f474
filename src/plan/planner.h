/* planner.h: what the files that build and run a plan share.
 *
 * Planning has three phases: place.c walks the graph backwards and has the back ends draft steps;
 * schedule.c puts those in order, gives every operand a slot and adds transfers; layout.c gives the
 * slots their addresses. execute.c runs the result. */
#ifndef RN_PLAN_PLANNER_H
#define RN_PLAN_PLANNER_H

#include "plan/plan.h"
#include "plan/weights.h"

typedef enum { RN_SLOT_ARENA, RN_SLOT_INPUT, RN_SLOT_OUTPUT, RN_SLOT_FIXED } rn_slot_kind;

/* A stretch of memory that holds one or more tensors. */
typedef struct rn_slot {
    rn_slot_kind kind;
    int site;
    size_t bytes;
    size_t index;                   /* of the arena's block, the input or the output */
    rn_span span;                   /* FIXED: where it is. ARENA: the offset in its block */
    size_t first, last;             /* ARENA: the steps between which it is in use */
    rn_weight *weight;              /* FIXED: the reference that the plan holds, if any */
    struct rn_writer_list *writers; /* while scheduling: the latest first */
} rn_slot;

typedef struct {
    rn_step **items;
    size_t count;
} rn_steps;

typedef struct {
    rn_slot **items;
    size_t count;
} rn_slots;

/* Consecutive steps that run in the same way. */
typedef struct {
    size_t first, count;
    int site;
    bool is_transfer;
    rn_recording *recording;
} rn_segment;

struct rn_plan {
    rn_engine *engine;
    rn_graph graph;   /* its arena holds everything below */
    rn_steps drafted; /* by back ends, discarded ones included */
    rn_slots fixed;
    rn_steps steps; /* in running order */
    rn_segment *segments;
    size_t segment_count;

    size_t *block_bytes[RN_SITE_COUNT]; /* what each block of the arena must hold */
    size_t block_count[RN_SITE_COUNT];
    size_t weights_held[RN_SITE_COUNT]; /* its part of each site's */

    rn_span *bound; /* the inputs, outputs and blocks from which the steps' spans were worked out */
    bool is_bound, is_recorded;
};

/* What the planner knows of a value. */
typedef struct {
    bool needed[RN_SITE_COUNT]; /* by a step on that site, or as a result */
    rn_value *viewed;           /* it is part of this value's bytes, from `view_offset` on */
    size_t view_offset;
    rn_value *container; /* it is made right inside this value, at `container_offset` */
    size_t container_offset;
    rn_slot *slots[RN_SITE_COUNT];
} rn_residence;

typedef struct {
    size_t first, count; /* in the plan's `drafted` */
} rn_step_range;

typedef struct {
    rn_draft draft; /* first, so that a draft leads back here */
    rn_plan *plan;
    int site;            /* that is drafting */
    const rn_node *node; /* that is being drafted */
    size_t first_step;   /* of that node, in the plan's `drafted` */
    rn_step *step;       /* the latest */
    rn_step spare;       /* stands in for a step that could not be allocated */

    rn_arena scratch;         /* holds what follows */
    rn_residence *residences; /* by value id */
    size_t residence_count;
    rn_step_range *ranges;           /* by node id */
    rn_slots movable[RN_SITE_COUNT]; /* the arena's slots, in the order of their first use */
} rn_planner;

rn_status rn_planner_place(rn_planner *planner);
rn_status rn_planner_schedule(rn_planner *planner);
rn_status rn_planner_lay_out(rn_planner *planner, int site);

/* Gives a residence to each value that the graph has gained. Moves the table. */
rn_status rn_planner_cover_values(rn_planner *planner);

/* Whether the node's output is an aligned run of its input's bytes, and where that starts. */
bool rn_planner_is_view(const rn_planner *planner, const rn_node *node, size_t *offset);

/* Follows views to the value that owns the bytes, and adds their position in it to *offset. */
rn_value *rn_planner_base(const rn_planner *planner, rn_value *value, size_t *offset);

/* The slot of a constant, in its plain layout, on a site. */
rn_status rn_planner_constant(rn_planner *planner, int site, rn_value *value, rn_slot **out);

rn_status rn_steps_add(rn_arena *arena, rn_steps *list, rn_step *step);
rn_status rn_slots_add(rn_arena *arena, rn_slots *list, rn_slot *slot);

/* Groups the plan's steps into segments, and makes room for binding them. */
rn_status rn_plan_segment(rn_plan *plan);
void rn_plan_drop_recordings(rn_plan *plan);

#endif
