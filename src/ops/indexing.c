/* indexing.c: turns coordinates into flat positions, for gather and scatter. */
#include "ops/indexing.h"

#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/rules.h"

static rn_type position_type(const rn_value *x)
{
    return rn_count(x) <= INT32_MAX ? RN_I32 : RN_I64;
}

static rn_value *times(rn_builder *b, rn_value *positions, int64_t stride)
{
    if (stride == 1)
        return positions;
    return rn_mul(b, positions, rn_from_shape(rn_scalar_int(b, positions->type, stride)));
}

/* coordinates * stride. Looking that up in a table has gather check each coordinate against its own
 * axis, and count the negative ones from the end. */
static rn_value *offsets_along(rn_builder *b, const rn_value *x, int axis, rn_value *coordinates,
                               int64_t stride)
{
    rn_value *table = times(b, rn_iota(b, position_type(x), rn_dim(x, axis)), stride);
    return rn_gather(b, table, coordinates, 0, 0);
}

static rn_value *scatter_rows(rn_builder *b, rn_value *x, int row_rank, rn_value *rows,
                              rn_value *updates, rn_scatter_kind kind)
{
    int64_t width = rn_shape_product(&x->shape, row_rank, x->shape.rank), count = rn_count(rows);
    rn_value *matrix = rn_reshape(b, x, RN_SHAPE(rn_shape_product(&x->shape, 0, row_rank), width));
    rows = rn_reshape(b, rows, RN_SHAPE(count));
    updates = rn_reshape(b, updates, RN_SHAPE(count, width));
    return rn_reshape(b, rn_scatter(b, matrix, rows, updates, kind), x->shape);
}

/* ---- One coordinate for each element ---- */

static void check_elements(rn_builder *b, const rn_value *x, const rn_value *indices, int axis)
{
    rn_expect_rank(b, "the indices", indices, x->shape.rank);
    for (int k = 0; k < x->shape.rank; k++)
        rn_require(b, k == axis || rn_dim(indices, k) <= rn_dim(x, k),
                   "indices %s are longer than %s on axis %d", rn_shape_text(&indices->shape).text,
                   rn_shape_text(&x->shape).text, k);
}

static rn_value *element_positions(rn_builder *b, const rn_value *x, rn_value *indices, int axis)
{
    int64_t strides[RN_MAX_RANK];
    rn_shape_strides(&x->shape, strides);
    rn_value *positions = offsets_along(b, x, axis, indices, strides[axis]);
    for (int k = 0; k < x->shape.rank; k++) {
        if (k != axis && rn_dim(indices, k) > 1) {
            rn_value *own = rn_axis_index(b, positions->type, &indices->shape, k);
            positions = rn_add(b, positions, times(b, own, strides[k]));
        }
    }
    return positions;
}

rn_value *rn_gather_elements(rn_builder *b, rn_value *x, rn_value *indices, int axis)
{
    axis = rn_check_axis(b, axis, x->shape.rank);
    check_elements(b, x, indices, axis);
    if (axis == x->shape.rank - 1 &&
        rn_shape_product(&indices->shape, 0, axis) == rn_shape_product(&x->shape, 0, axis) &&
        rn_count(x) > 0)
        return rn_gather(b, x, indices, axis, axis);
    rn_value *positions = element_positions(b, x, indices, axis);
    return rn_gather(b, rn_reshape(b, x, RN_SHAPE(rn_count(x))), positions, 0, 0);
}

rn_value *rn_scatter_elements(rn_builder *b, rn_value *x, rn_value *indices, rn_value *updates,
                              int axis, rn_scatter_kind kind)
{
    axis = rn_check_axis(b, axis, x->shape.rank);
    check_elements(b, x, indices, axis);
    rn_expect_shape(b, "the updates", updates, indices->shape);
    return scatter_rows(b, x, x->shape.rank, element_positions(b, x, indices, axis), updates, kind);
}

/* ---- Several coordinates for each slice ---- */

/* Returns the end of the axes of x that the coordinates address. */
static int check_tuples(rn_builder *b, const rn_value *x, const rn_value *indices, int batch_rank)
{
    rn_expect_indices(b, "the indices", indices);
    rn_require(b,
               batch_rank >= 0 && batch_rank < indices->shape.rank &&
                   rn_dim(indices, -1) <= x->shape.rank - batch_rank,
               "indices %s do not address %s after %d batch axes",
               rn_shape_text(&indices->shape).text, rn_shape_text(&x->shape).text, batch_rank);
    return batch_rank + (int)rn_dim(indices, -1);
}

/* The position of each tuple within axes `first` to `end` - 1 of x. */
static rn_value *tuple_positions(rn_builder *b, const rn_value *x, rn_value *indices, int first,
                                 int end)
{
    rn_shape shape = indices->shape;
    shape.rank--;
    if (end == first)
        return rn_fill(b, RN_I32, shape, 0);
    if (end == first + 1)
        return rn_reshape(b, indices, shape);
    rn_value *positions = NULL;
    for (int k = first; k < end; k++) {
        rn_value *coordinates = rn_reshape(b, rn_slice(b, indices, -1, k - first, 1), shape);
        rn_value *offsets =
            offsets_along(b, x, k, coordinates, rn_shape_product(&x->shape, k + 1, end));
        positions = positions ? rn_add(b, positions, offsets) : offsets;
    }
    return positions;
}

static void push_dims(rn_builder *b, rn_shape *shape, const rn_value *x, int first)
{
    for (int k = first; k < x->shape.rank; k++)
        rn_push_dim(b, shape, rn_dim(x, k));
}

rn_value *rn_gather_nd(rn_builder *b, rn_value *x, rn_value *indices, int batch_rank)
{
    int end = check_tuples(b, x, indices, batch_rank);
    rn_value *positions = tuple_positions(b, x, indices, batch_rank, end);
    rn_shape merged = x->shape;
    merged.rank = batch_rank;
    rn_push_dim(b, &merged, rn_shape_product(&x->shape, batch_rank, end));
    push_dims(b, &merged, x, end);
    return rn_gather(b, rn_reshape(b, x, merged), positions, batch_rank, batch_rank);
}

rn_value *rn_scatter_nd(rn_builder *b, rn_value *x, rn_value *indices, rn_value *updates,
                        rn_scatter_kind kind)
{
    int end = check_tuples(b, x, indices, 0);
    rn_value *positions = tuple_positions(b, x, indices, 0, end);
    rn_shape shape = positions->shape;
    push_dims(b, &shape, x, end);
    rn_expect_shape(b, "the updates", updates, shape);
    return scatter_rows(b, x, end, positions, updates, kind);
}

/* ---- Positions as results ---- */

/* A true element goes to the slot that the number of true ones before it names. The false ones all
 * go to a spare slot at the end. */
rn_value *rn_true_positions(rn_builder *b, rn_value *mask)
{
    int64_t length = rn_count(mask);
    rn_expect_type(b, "a mask", mask, RN_BOOL);
    rn_expect_short_axis(b, "a mask", length);
    mask = rn_reshape(b, mask, RN_SHAPE(length));
    rn_value *ones = rn_cast(b, mask, RN_I32);
    int64_t count = rn_read_int(b, rn_reduce(b, ones, RN_REDUCE_SUM, rn_axis(0)));

    rn_value *slots = rn_cumulative(b, ones, &(rn_cumulative_attrs){.exclusive = true});
    slots = rn_select(b, mask, slots, rn_scalar_int(b, RN_I32, -1));
    rn_value *blank = rn_from_shape(rn_fill(b, RN_I32, RN_SHAPE(count + 1), 0));
    rn_value *filled =
        scatter_rows(b, blank, 1, slots, rn_iota(b, RN_I32, length), RN_SCATTER_REPLACE);
    return rn_slice(b, filled, 0, 0, count);
}

rn_value *rn_unravel(rn_builder *b, rn_value *positions, const rn_shape *shape)
{
    int64_t dense[RN_MAX_RANK] = {0};
    rn_shape_strides(shape, dense);
    rn_shape column = RN_SHAPE(shape->rank, 1);
    rn_value *strides = rn_from_shape(rn_constant(b, RN_I64, column, dense));
    rn_value *extents = rn_from_shape(rn_constant(b, RN_I64, column, shape->dims));
    return rn_binary(b, RN_EXPR_REM, rn_div(b, rn_cast(b, positions, RN_I64), strides), extents);
}

rn_value *rn_take(rn_builder *b, rn_value *x, rn_value *index, int axis)
{
    axis = rn_check_axis(b, axis, x->shape.rank);
    if (x->constant || !index->constant || index->shape.rank > 1 || rn_count(index) != 1)
        return rn_gather(b, x, index, axis, 0);
    int64_t at = rn_read_int(b, index), extent = rn_dim(x, axis);
    if (at < -extent || at >= extent) /* that fails only if it is run */
        return rn_gather(b, x, index, axis, 0);
    rn_value *slice = rn_slice(b, x, axis, at < 0 ? at + extent : at, 1);
    return index->shape.rank == 0 ? rn_squeeze(b, slice, rn_axis(axis)) : slice;
}
