/* lowering.h: one walk over a model, as the layer that runs stages and loops sees it. */
#ifndef RN_IMPORT_LOWERING_H
#define RN_IMPORT_LOWERING_H

#include "import/lower.h"

typedef struct rn_lowering rn_lowering;

/* A loop whose body is to be run as a plan. `loop.in` has the captures of the node's subgraphs
 * among its invariant values, after the first `own_invariant_count`. */
typedef struct {
    rn_loop loop;
    int own_invariant_count;
} rn_repetition;

/* Runs the loop, and sets `out` to values for its carried and collected results. Returns false,
 * with the collected ones unset, if it made no trip. */
typedef bool rn_repeater(rn_lowering *lowering, const rn_repetition *repetition, rn_value **out);

/* Values that the code being lowered still needs, which a stage had better keep. */
typedef struct rn_hold {
    const rn_source_graph *graph; /* what its nodes from `position` on and its outputs read, */
    int position;
    rn_value **values; /* or else these, which may be NULL */
    bool only_grows;   /* `values` is appended to, and never changed */
    int visited;       /* nodes or values, by rn_lowering_live */
    int count;
    struct rn_hold *outer;
} rn_hold;

struct rn_lowering {
    rn_builder b; /* first, so that a builder leads back here */
    const rn_model *model;
    rn_repeater *repeat; /* NULL if nothing can be run */
    rn_cancellation cancellation;

    rn_value **bindings; /* by source value */
    rn_value **state;    /* by slot */
    bool has_capacity;
    rn_hold *holds;
    struct rn_last_read *last_reads; /* by source value; rn_lowering_live's own */
    int depth;
    int64_t nodes_lowered;
    int64_t copies; /* of what is being lowered, that the short loops around it unroll */
};

static inline rn_lowering *rn_lowering_of(rn_builder *b)
{
    return (rn_lowering *)b;
}

/* Call first, under rn_build, with the first group of fields set. */
void rn_lowering_start(rn_lowering *lowering);

/* Counts a node or an unrolled trip. Raises past the limit, or if the run is cancelled. */
void rn_lowering_count(rn_lowering *lowering);

/* Visits the tensors that the rest of the walk is expected to read, some perhaps twice, and
 * leaves out most of those that an earlier call has visited. It is only a hint: one that is missed
 * is computed again. The order is the same in every walk. */
void rn_lowering_live(rn_lowering *lowering, void (*visit)(void *context, rn_value *value),
                      void *context);

/* Builds one trip of a repetition in a walk of its own; `in` and `out` are as for rn_loop_body. */
void rn_lower_trip(rn_lowering *lowering, const rn_repetition *repetition, rn_value *index,
                   rn_value *const *in, rn_value **out);

#endif
