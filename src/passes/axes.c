/* axes.c: orders of axes, and what becomes of axes under a reshape. */
#include "passes/axes.h"

#include <string.h>

#include "ops/copy.h"
#include "ops/reshape.h"

static int64_t broadcast_extent(const rn_shape *shape, int rank, int axis)
{
    int own_axis = axis - (rank - shape->rank);
    return own_axis < 0 ? 1 : shape->dims[own_axis];
}

rn_order rn_copy_order(const rn_node *copy)
{
    const rn_copy_attrs *attrs = copy->attrs;
    rn_order order = {.rank = attrs->shape.rank};
    memcpy(order.axis, attrs->axis, sizeof order.axis);
    return order;
}

rn_order rn_order_inverse(const rn_order *order)
{
    rn_order inverse = {.rank = order->rank};
    for (int k = 0; k < order->rank; k++)
        inverse.axis[order->axis[k]] = k;
    return inverse;
}

int rn_order_find(const rn_order *order, int axis)
{
    return rn_order_inverse(order).axis[axis];
}

rn_axes rn_order_find_all(const rn_order *order, rn_axes axes)
{
    rn_axes found = 0;
    for (int k = 0; k < order->rank; k++)
        if (rn_axes_has(axes, order->axis[k]))
            found |= rn_axis(k);
    return found;
}

/* Lists the order's axes that have an extent above 1, and returns their number. */
static int long_axes(const rn_order *order, const rn_shape *shape, int axes[RN_MAX_RANK])
{
    int count = 0;
    for (int k = 0; k < order->rank; k++)
        if (broadcast_extent(shape, order->rank, order->axis[k]) != 1)
            axes[count++] = order->axis[k];
    return count;
}

bool rn_orders_agree(const rn_order *x, const rn_order *y, const rn_shape *shape)
{
    if (x->rank != y->rank)
        return false;
    int x_axes[RN_MAX_RANK], y_axes[RN_MAX_RANK];
    int count = long_axes(x, shape, x_axes);
    long_axes(y, shape, y_axes);
    return memcmp(x_axes, y_axes, (size_t)count * sizeof(int)) == 0;
}

bool rn_order_moves(const rn_order *order, const rn_shape *shape)
{
    int axes[RN_MAX_RANK];
    int count = long_axes(order, shape, axes);
    for (int i = 1; i < count; i++)
        if (axes[i] < axes[i - 1])
            return true;
    return false;
}

bool rn_copy_permutes(const rn_node *copy)
{
    const rn_copy_attrs *attrs = copy->attrs;
    for (int k = 0, previous = -1; k < attrs->shape.rank; k++) {
        if (attrs->shape.dims[k] == 1)
            continue;
        if (attrs->axis[k] < previous)
            return true;
        previous = attrs->axis[k];
    }
    return false;
}

rn_value *rn_reorder(rn_builder *b, rn_value *x, const rn_order *order)
{
    rn_shape extended = {.rank = order->rank}, result = {.rank = order->rank};
    for (int k = 0; k < order->rank; k++) {
        extended.dims[k] = broadcast_extent(&x->shape, order->rank, k);
        result.dims[k] = broadcast_extent(&x->shape, order->rank, order->axis[k]);
    }
    if (!rn_order_moves(order, &x->shape))
        return rn_reshape(b, x, result);

    if (rn_is_transpose(x->producer)) {
        rn_order made = rn_copy_order(x->producer), back = rn_order_inverse(&made);
        if (rn_orders_agree(order, &back, &x->shape))
            return rn_reshape(b, x->producer->in[0], result);
    }
    return rn_transpose(b, rn_reshape(b, x, extended), order->axis);
}

rn_axis_runs rn_match_axes(const rn_shape *from, const rn_shape *to)
{
    rn_axis_runs runs;
    memset(&runs, -1, sizeof runs);
    int64_t from_product = 1, to_product = 1;
    int run = 0, i = 0, j = 0;
    while (i < from->rank || j < to->rank) {
        bool from_is_behind = j == to->rank || (i < from->rank && from_product <= to_product);
        int64_t extent = from_is_behind ? from->dims[i++] : to->dims[j++];
        if (extent == 1)
            continue;
        if (from_is_behind) {
            runs.from[i - 1] = run;
            from_product *= extent;
        } else {
            runs.to[j - 1] = run;
            to_product *= extent;
        }
        if (from_product == to_product)
            run++;
    }
    return runs;
}

bool rn_order_through_reshape(const rn_order *order, const rn_shape *from, const rn_shape *to,
                              rn_order *result)
{
    rn_axis_runs runs = rn_match_axes(from, to);
    int axes[RN_MAX_RANK], moved[RN_MAX_RANK] = {0};
    int count = long_axes(order, from, axes), moved_count = 0;
    rn_axes runs_seen = 0;
    for (int i = 0; i < count; i++) {
        int run = runs.from[axes[i]];
        if (i > 0 && run == runs.from[axes[i - 1]] && axes[i] > axes[i - 1])
            continue;
        if (rn_axes_has(runs_seen, run))
            return false; /* the order tears a run apart */
        runs_seen |= rn_axis(run);
        for (int k = 0; k < to->rank; k++)
            if (runs.to[k] == run)
                moved[moved_count++] = k;
    }

    *result = (rn_order){.rank = to->rank};
    for (int k = 0, next = 0; k < to->rank; k++)
        result->axis[k] = runs.to[k] < 0 ? k : moved[next++];
    return true;
}

bool rn_operand_through_reshape(const rn_shape *operand, const rn_shape *from, const rn_shape *to,
                                rn_shape *result)
{
    rn_axis_runs runs = rn_match_axes(from, to);
    rn_axes varying = 0, repeating = 0;
    for (int k = 0; k < from->rank; k++) {
        if (runs.from[k] < 0)
            continue;
        if (broadcast_extent(operand, from->rank, k) == 1)
            repeating |= rn_axis(runs.from[k]);
        else
            varying |= rn_axis(runs.from[k]);
    }
    if (varying & repeating)
        return false;

    *result = RN_SCALAR_SHAPE;
    for (int k = 0; k < to->rank; k++) {
        bool varies = runs.to[k] >= 0 && rn_axes_has(varying, runs.to[k]);
        if (varies || result->rank > 0)
            result->dims[result->rank++] = varies ? to->dims[k] : 1;
    }
    return true;
}
