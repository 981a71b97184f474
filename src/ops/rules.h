/* rules.h: checks and sums that the operators' definitions share. Each check raises RN_ERR_MODEL
 * with a message that starts with `what`, such as "conv's bias". */
#ifndef RN_OPS_RULES_H
#define RN_OPS_RULES_H

#include "graph/builder.h"

/* The node has `count` inputs of its own, of which the first `required` are present. */
void rn_expect_inputs(rn_builder *b, const rn_node *node, int required, int count);

/* Axes here never count from the end. */
void rn_expect_axis(rn_builder *b, const char *what, int axis, int rank);
void rn_expect_axes(rn_builder *b, const char *what, rn_axes axes, int rank);

void rn_expect_rank(rn_builder *b, const char *what, const rn_value *x, int rank);
void rn_expect_shape(rn_builder *b, const char *what, const rn_value *x, rn_shape shape);

/* `type`, or a float width that mixes with it. */
void rn_expect_type(rn_builder *b, const char *what, const rn_value *x, rn_type type);

/* A float of 16 bits or more; that or an integer; RN_I32 or RN_I64. */
void rn_expect_float(rn_builder *b, const char *what, const rn_value *x);
void rn_expect_number(rn_builder *b, const char *what, const rn_value *x);
void rn_expect_indices(rn_builder *b, const char *what, const rn_value *x);

/* Positions along an axis of this extent fit RN_I32. Raises RN_ERR_UNSUPPORTED. */
void rn_expect_short_axis(rn_builder *b, const char *what, int64_t extent);

/* Whether a copy or pad of `x` that changes nothing is to stay; see rn_graph's `is_probe`. */
static inline bool rn_keeps_place(const rn_builder *b, const rn_value *x)
{
    return b->graph->is_probe && (!x->constant || x->from_shape);
}

/* Scratch bytes for `count` elements of a wide type; more than can be had, if that overflows. */
size_t rn_wide_bytes(int64_t count);

/* A tensor seen as [outer, extent, inner] around one axis. */
typedef struct {
    int64_t outer, extent, inner;
} rn_lanes;

rn_lanes rn_lanes_along(const rn_value *x, int axis);

/* Element `at` of `indices` as a position in [0, extent), counting from the end if it is negative.
 */
rn_status rn_load_index(rn_type type, const void *indices, int64_t at, int64_t extent,
                        int64_t *position);

#endif
