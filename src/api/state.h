/* state.h: the tensors that a session keeps from one run to the next. */
#ifndef RN_API_STATE_H
#define RN_API_STATE_H

#include "plan/growth.h"

#define RN_MAX_GROWTHS 8

typedef struct {
    size_t argument, result; /* where it enters and leaves the program */
    bool is_full;
    rn_array array; /* lies in one of the blocks */
    rn_room room;
    rn_block dense, roomy;
} rn_memo;

typedef struct {
    rn_memo *memos; /* the model's own state, then the pairs of the `state` option */
    size_t count;
    int64_t capacity; /* 0 for none */

    /* By result: the argument that it will be, or -1; and the same if it may take that one's bytes.
     */
    int *sources, *heirs;

    rn_growth *growths[RN_MAX_GROWTHS]; /* the latest first */
    bool is_growing;                    /* some memo did so in the latest run */
    int64_t failures, patience; /* to find a growth, in a row; runs until the next attempt */
} rn_state;

/* Call once the memos have their `argument` and `result`. */
rn_status rn_state_init(rn_state *state, size_t result_count, rn_arena *arena);

/* The queue must be idle. */
void rn_state_drop_growths(rn_state *state);
void rn_state_free(rn_state *state, rn_site *site);

void rn_state_reset(rn_state *state);

/* Gives the memo memory of zeros in the form of its `array`. */
rn_status rn_memo_fill_with_zeros(rn_memo *memo, rn_site *site);

/* Whether these bytes may overlap memory that a run writes. */
bool rn_state_owns(const rn_state *state, const rn_device *device, rn_span span, size_t bytes);

/* Fails if a result would outgrow the capacity. */
rn_status rn_state_check(const rn_state *state, const rn_model *model, const rn_argument *in,
                         const rn_argument *results);

/* Sets *growth to the one that serves this run, or to NULL if `program` must, and lays out the
 * memos for it. The argument of a memo that is used points to its `array`. */
rn_status rn_state_prepare(rn_state *state, rn_site *site, const rn_program *program,
                           const rn_argument *in, rn_growth **growth);

/* Keeps the results of that run. */
rn_status rn_state_remember(rn_state *state, rn_site *site, const rn_growth *growth,
                            const rn_argument *in, const rn_argument *results);

#endif
