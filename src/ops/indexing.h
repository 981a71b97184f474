/* indexing.h: the other ways to index, built from gather and scatter. Each index is checked against
 * its own axis, and may be negative. */
#ifndef RN_OPS_INDEXING_H
#define RN_OPS_INDEXING_H

#include "ops/gather.h"
#include "ops/scatter.h"

/* Gathers along `axis`. One known index makes a slice, which passes can merge or make a view. */
rn_value *rn_take(rn_builder *b, rn_value *x, rn_value *index, int axis);

/* `indices` has x's rank, and replaces the coordinate on `axis` of each of its own positions. */
rn_value *rn_gather_elements(rn_builder *b, rn_value *x, rn_value *indices, int axis);
rn_value *rn_scatter_elements(rn_builder *b, rn_value *x, rn_value *indices, rn_value *updates,
                              int axis, rn_scatter_kind kind);

/* The last axis of `indices` holds coordinates on the leading axes of x, after the batch axes. */
rn_value *rn_gather_nd(rn_builder *b, rn_value *x, rn_value *indices, int batch_rank);
rn_value *rn_scatter_nd(rn_builder *b, rn_value *x, rn_value *indices, rn_value *updates,
                        rn_scatter_kind kind);

/* The flat positions, as an ascending RN_I32 vector, of the true elements of a bool tensor. Reads
 * their number, and so ends a stage. */
rn_value *rn_true_positions(rn_builder *b, rn_value *mask);

/* Flat positions [count] in `shape` as RN_I64 coordinates [rank, count]. */
rn_value *rn_unravel(rn_builder *b, rn_value *positions, const rn_shape *shape);

#endif
