/* axes.h: orders of axes, and what becomes of axes under a reshape.
 *
 * An axis of extent 1 has no bearing on where elements lie, so everything here ignores where such
 * axes are. No shape may be empty. */
#ifndef RN_PASSES_AXES_H
#define RN_PASSES_AXES_H

#include "graph/builder.h"

/* Axis k of a tensor in this order is axis `axis[k]` of the tensor as it is. */
typedef struct {
    int rank;
    int axis[RN_MAX_RANK];
} rn_order;

/* The order in which a copy writes the axes of its input. */
rn_order rn_copy_order(const rn_node *copy);

rn_order rn_order_inverse(const rn_order *order);

/* Where `axes` are in a tensor in this order. */
int rn_order_find(const rn_order *order, int axis);
rn_axes rn_order_find_all(const rn_order *order, rn_axes axes);

/* Whether two orders of one rank lay out a tensor alike. Here and below, a shape of lower rank is
 * extended as in broadcasting. */
bool rn_orders_agree(const rn_order *x, const rn_order *y, const rn_shape *shape);

/* Whether putting a tensor in this order moves any element. */
bool rn_order_moves(const rn_order *order, const rn_shape *shape);

/* Whether a copy changes the order of any elements that it keeps, flips aside. */
bool rn_copy_permutes(const rn_node *copy);

/* `x` in this order. Undoes a transpose, or makes a reshape, rather than copy. */
rn_value *rn_reorder(rn_builder *b, rn_value *x, const rn_order *order);

/* A reshape turns runs of axes into runs with the same product. These are the numbers of the
 * shortest such runs that each axis is in, on either side; -1 for an extent of 1. */
typedef struct {
    int from[RN_MAX_RANK], to[RN_MAX_RANK];
} rn_axis_runs;

rn_axis_runs rn_match_axes(const rn_shape *from, const rn_shape *to);

/* The order of `to` that lays elements out as `order` does for `from`; false if there is none. */
bool rn_order_through_reshape(const rn_order *order, const rn_shape *from, const rn_shape *to,
                              rn_order *result);

/* For an operand that is broadcast to `from`: its least shape that broadcasts to `to` with the same
 * effect; false if there is none. */
bool rn_operand_through_reshape(const rn_shape *operand, const rn_shape *from, const rn_shape *to,
                                rn_shape *result);

#endif
