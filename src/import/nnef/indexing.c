/* indexing.c: operations that pick by index, or make indices. */
#include "import/nnef/operators.h"

#include <math.h>

#include "ops/copy.h"
#include "ops/indexing.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/sort.h"

static rn_value *indices_of(const rn_nnef_call *c)
{
    rn_value *indices = rn_nnef_tensor(c, "indices");
    return indices->type == RN_I32 ? indices : rn_cast(c->b, indices, RN_I64);
}

static rn_value *lower_gather(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    return rn_take(b, x, indices_of(c), rn_nnef_axis(c, x->shape.rank));
}

static rn_value *lower_gather_elements(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    return rn_gather_elements(b, x, indices_of(c), rn_nnef_axis(c, x->shape.rank));
}

static rn_value *lower_gather_nd(rn_builder *b, const rn_nnef_call *c)
{
    int batch_rank = (int)rn_clamp_i64(rn_nnef_int(c, "batch_dims"), -1, RN_MAX_RANK);
    return rn_gather_nd(b, rn_nnef_operand(c), indices_of(c), batch_rank);
}

enum { ELEMENTS, SLICES };

static rn_value *lower_scatter(rn_builder *b, const rn_nnef_call *c)
{
    static const char *const reductions[] = {"none", "add", "mul", "min", "max", NULL};
    rn_scatter_kind kind = (rn_scatter_kind)rn_nnef_choice(c, "reduction", reductions);
    rn_value *x = rn_nnef_operand(c), *updates = rn_nnef_tensor(c, "updates");
    x = rn_type_is_float(updates->type) && !rn_type_is_float(x->type) ? rn_cast(b, x, updates->type)
                                                                      : x;
    updates = rn_cast(b, updates, x->type);
    if (c->variant == SLICES)
        return rn_scatter_nd(b, x, indices_of(c), updates, kind);
    return rn_scatter_elements(b, x, indices_of(c), updates, rn_nnef_axis(c, x->shape.rank), kind);
}

static rn_value *lower_range(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *start = rn_reshape(b, rn_nnef_operand(c), RN_SCALAR_SHAPE);
    rn_value *step = rn_reshape(b, rn_nnef_tensor(c, "step"), RN_SCALAR_SHAPE);
    rn_nnef_unify(b, &start, &step);
    double count =
        ceil((rn_nnef_real(c, "end") - rn_read_float(b, start)) / rn_read_float(b, step));
    rn_require(b, count < (double)RN_MAX_ELEMENTS, "the range has no end");
    return rn_add(b, rn_mul(b, rn_iota(b, start->type, count > 0 ? (int64_t)count : 0), step),
                  start);
}

static rn_value *lower_one_hot(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_cast(b, rn_nnef_operand(c), RN_I64);
    int rank = x->shape.rank + 1, axis = rn_nnef_axis(c, rank);
    int64_t count = rn_nnef_int(c, "dim");
    x = rn_unsqueeze(b, x, rn_axis(axis));
    rn_value *classes = rn_along_axis(b, rn_iota(b, RN_I64, count), axis, rank);
    x = rn_select(b, rn_less(b, x, rn_scalar_int(b, RN_I64, 0)),
                  rn_add(b, x, rn_scalar_int(b, RN_I64, count)), x);
    rn_value *on = rn_nnef_tensor(c, "value_on"), *off = rn_nnef_tensor(c, "value_off");
    rn_nnef_unify(b, &on, &off);
    return rn_select(b, rn_equal(b, x, classes), on, off);
}

static rn_value *lower_trilu(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_nnef_check_rank(b, x, "the input", 2, RN_MAX_RANK);
    rn_value *k = rn_reshape(b, rn_cast(b, rn_nnef_tensor(c, "k"), RN_I64), RN_SCALAR_SHAPE);
    rn_value *rows = rn_add(b, rn_axis_index(b, RN_I64, &x->shape, x->shape.rank - 2), k);
    rn_value *columns = rn_axis_index(b, RN_I64, &x->shape, x->shape.rank - 1);
    rn_value *kept = rn_nnef_int(c, "upper") ? rn_binary(b, RN_EXPR_LE, rows, columns)
                                             : rn_binary(b, RN_EXPR_LE, columns, rows);
    return rn_select(b, kept, x, rn_scalar(b, x->type, 0));
}

static rn_value *lower_topk(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_sort_attrs attrs = {rn_nnef_axis(c, x->shape.rank), rn_nnef_int(c, "k"),
                           rn_nnef_int(c, "largest")};
    const rn_node *sort = rn_sort(b, x, &attrs);
    c->out[1] = rn_cast(b, sort->out[1], RN_I64);
    return sort->out[0];
}

static rn_value *lower_non_zero(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    return rn_unravel(b, rn_true_positions(b, rn_cast(b, x, RN_BOOL)), &x->shape);
}

rn_value *rn_nnef_frames(rn_builder *b, rn_value *x, int axis, int64_t size, int64_t stride,
                         int64_t dilation)
{
    rn_require(b, size >= 1 && stride >= 1 && dilation >= 1, "a window's sizes must be positive");
    int64_t room = rn_dim(x, axis) - 1 - rn_check_product(b, size - 1, dilation);
    rn_value *starts = rn_iota(b, RN_I64, room < 0 ? 0 : room / stride + 1);
    starts = rn_along_axis(b, rn_mul(b, starts, rn_scalar_int(b, RN_I64, stride)), 0, 2);
    rn_value *taps = rn_mul(b, rn_iota(b, RN_I64, size), rn_scalar_int(b, RN_I64, dilation));
    return rn_gather(b, x, rn_add(b, starts, taps), axis, 0);
}

const rn_nnef_op rn_nnef_index_ops[] = {
    {"gather(input, indices, axis = 0)", lower_gather},
    {"tract_core_gather(input, indices, axis, datum_type = '') = "
     "tract_core_cast(gather(input, indices, axis), datum_type) if datum_type != '' "
     "else gather(input, indices, axis)"},
    {"tract_core_gather_elements(input, indices, axis)", lower_gather_elements},
    {"tract_core_gather_nd(input, indices, batch_dims = 0)", lower_gather_nd},
    {"tract_core_scatter_elements(input, indices, updates, axis, reduction = 'none')",
     lower_scatter, ELEMENTS},
    {"tract_core_scatter_nd(input, indices, updates, reduction = 'none')", lower_scatter, SLICES},
    {"tract_core_range(start, end, step)", lower_range},
    {"tract_core_one_hot(input, axis, dim, value_off = 0.0, value_on = 1.0)", lower_one_hot},
    {"tract_core_trilu(input, k, upper)", lower_trilu},
    {"tract_core_topk(input, k, axis, largest)", lower_topk, 0, 1},
    {"tract_onnx_non_zero(input, count_symbol = '')", lower_non_zero},
    {0},
};
