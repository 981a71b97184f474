/* lower.h: what a format's lowerings may call beyond the builder and the operators.
 *
 * Lowering is a partial evaluator: given the shapes of the inputs, it walks the model forward and
 * builds a graph of core operators. Errors gain the name of the node on their way up. */
#ifndef RN_IMPORT_LOWER_H
#define RN_IMPORT_LOWER_H

#include "import/model.h"

const rn_model *rn_lowered_model(rn_builder *b);

/* A constant whose data lives as long as the model: in its file or its arena. */
rn_value *rn_model_constant(rn_builder *b, const rn_source_tensor *tensor);

/* Lowers a subgraph in line. `in` and `out` have its numbers of inputs and outputs. A branch is
 * rn_read_int of the condition, and then this. */
void rn_lower_graph(rn_builder *b, const rn_source_graph *graph, rn_value *const *in,
                    rn_value **out);

/* ---- Loops ---- */

/* Builds one trip. `index` is the trip's number, an RN_I64 scalar. `in` holds the carried values
 * and then the invariant ones. The function sets `out`: a bool that says whether to go on (or NULL
 * for always), then the carried values, then the collected ones.
 *
 * It may be called long after the node's lowering has returned, with another builder. So it may use
 * only its arguments, the model, and the captures of the node's subgraphs. */
typedef void rn_loop_body(rn_builder *b, const rn_source_node *node, rn_value *index,
                          rn_value *const *in, rn_value **out);

typedef struct {
    const rn_source_node *node;
    rn_loop_body *body;
    rn_value *limit; /* the most trips, one integer; NULL for no limit */
    rn_value *enter; /* one bool: whether to make the first trip; NULL for yes */
    rn_value *const *in;
    int carried_count;   /* these may change shape from trip to trip */
    int invariant_count; /* these may be NULL */
    int collected_count; /* these keep their shape, and are stacked on a new first axis */
} rn_loop;

/* Sets `out` to the final carried values, then the collected ones. A short loop is unrolled; the
 * body of a long one becomes a plan that is run repeatedly. */
void rn_lower_loop(rn_builder *b, const rn_loop *loop, rn_value **out);

/* ---- State ---- */

/* A slot holds a tensor from one run to the next. It is empty (NULL) in a new or reset session. */
rn_value *rn_state_get(rn_builder *b, int slot);
void rn_state_set(rn_builder *b, int slot, rn_value *value);

/* Whether the session gives room to state that grows, which then costs only its new part. */
bool rn_state_has_capacity(rn_builder *b);

/* ---- Sequences and optionals ----
 *
 * They exist only while lowering, as values that no operator accepts: the format must keep them
 * from lowerings that expect tensors. An optional that is present is just its content. */

rn_value *rn_sequence(rn_builder *b, rn_type type, rn_value *const *items, int count);
bool rn_is_sequence(const rn_value *value);

/* Raises unless `sequence` is one. */
rn_value *const *rn_sequence_items(rn_builder *b, const rn_value *sequence, int *count);

rn_value *rn_nothing(rn_builder *b); /* an absent optional */
bool rn_is_nothing(const rn_value *value);

#endif
