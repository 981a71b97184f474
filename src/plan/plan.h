/* plan.h: a graph made ready to run: a flat list of steps, with kernels, weights and addresses. */
#ifndef RN_PLAN_PLAN_H
#define RN_PLAN_PLAN_H

#include "plan/engine.h"

typedef struct rn_plan rn_plan;

/* Optimises and plans a tidy graph. Takes over the graph, and leaves *graph empty, whatever the
 * outcome. The engine must outlive the plan. */
rn_status rn_plan_new(rn_engine *engine, rn_graph *graph, rn_plan **out);

/* Puts the work on the main queue. The spans, one for each graph input and output, are on the main
 * device; an output overlaps no other span, unless it is that of the input that it updates.
 * Allocates nothing once they stop changing. */
rn_status rn_plan_run(rn_plan *plan, const rn_span *inputs, const rn_span *outputs);

/* The input whose very span an output may have, or -1: one operator makes the output by updating
 * that input (see rn_op), and no step reads the input afterwards. */
int rn_plan_updated_input(const rn_plan *plan, int output);

/* The main queue must be idle. Accepts NULL. */
void rn_plan_free(rn_plan *plan);

size_t rn_plan_step_count(const rn_plan *plan);
const rn_step_info *rn_plan_step(const rn_plan *plan, size_t index);
size_t rn_plan_arena_bytes(const rn_plan *plan);
size_t rn_plan_weight_bytes(const rn_plan *plan);

#endif
