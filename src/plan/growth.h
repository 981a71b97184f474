/* growth.h: a program whose state grows, for a whole range of that state's lengths.
 *
 * Tensors that grow lie in memory with room to spare, and the length is data, so that all those
 * runs share one plan. Each still gives what the program would give for its arguments. */
#ifndef RN_PLAN_GROWTH_H
#define RN_PLAN_GROWTH_H

#include "plan/program.h"

typedef struct rn_growth rn_growth;

/* How a tensor lies in memory: as if `axis` had the extent `extent`. A zeroed one is dense. */
typedef struct {
    int axis;
    int64_t extent;
} rn_room;

/* Copies a tensor that lies in one way to `to`, in another. Both have the same axis, or are dense.
 */
rn_status rn_copy_between_rooms(rn_site *site, rn_span to, rn_room to_room, const rn_array *from,
                                rn_room from_room);

size_t rn_bytes_with_room(const rn_array *array, rn_room room);

/* The first axis on which a result is longer than the argument that it succeeds, or -1. */
int rn_grown_axis(const rn_shape *before, const rn_shape *after);

/* Makes the growth that serves `in`, whose spans do not matter. `sources` has for each result the
 * argument that it will be in the next run, or -1. No such state may outgrow `capacity`. A failure
 * only means that `program` must do the run itself. */
rn_status rn_growth_new(const rn_program *program, const rn_argument *in, const int *sources,
                        int64_t capacity, rn_growth **out);

/* The main queue must be idle. Accepts NULL. */
void rn_growth_free(rn_growth *growth);

bool rn_growth_serves(const rn_growth *growth, const rn_argument *in);

/* How an argument must lie, and how a result does. */
rn_room rn_growth_argument_room(const rn_growth *growth, int argument);
rn_room rn_growth_result_room(const rn_growth *growth, int result);

/* As rn_program_run, for arguments that it serves. */
rn_status rn_growth_run(rn_growth *growth, const rn_argument *in, const rn_array *targets,
                        const rn_argument **out);

const rn_program *rn_growth_program(const rn_growth *growth);

#endif
