/* layout.c: operations that only move elements. */
#include "import/nnef/operators.h"

#include <inttypes.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reshape.h"

/* An extent of 0 that comes from a shape is really 0; a literal one copies the input's. */
static bool is_literal_zero(const rn_nnef_call *c, const char *name, int64_t index)
{
    const rn_nnef_term *list = rn_nnef_argument(c, name);
    return rn_nnef_is_list(list) && index < list->count && rn_nnef_is_number(&list->items[index]) &&
           rn_nnef_number(&list->items[index]) == 0;
}

static rn_value *lower_reshape(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int rank = x->shape.rank;
    int64_t first = rn_nnef_int(c, "axis_start"), count = rn_nnef_int(c, "axis_count");
    rn_require(b, first >= 0 && first <= rank && count >= -1 && count <= rank - first,
               "the axes to reshape are not among the %d", rank);
    int64_t end = count == -1 ? rank : first + count;
    rn_nnef_list extents = rn_nnef_ints(c, "shape");
    rn_shape shape = x->shape;
    shape.rank = (int)first;
    for (int64_t i = 0; i < extents.count; i++) {
        bool copies = extents.at[i] == 0 && first + i < rank &&
                      (rn_count(x) > 0 || is_literal_zero(c, "shape", i));
        rn_push_dim(b, &shape, 1);
        shape.dims[shape.rank - 1] = copies ? x->shape.dims[first + i] : extents.at[i];
    }
    for (int64_t axis = end; axis < rank; axis++) {
        rn_push_dim(b, &shape, 1);
        shape.dims[shape.rank - 1] = x->shape.dims[axis];
    }
    return rn_reshape(b, x, shape);
}

static rn_value *lower_squeeze(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    return rn_squeeze(b, x, rn_nnef_axes(c, x->shape.rank));
}

/* Tract inserts the axes one by one from the lowest, so the same one may be named twice. */
static rn_value *lower_unsqueeze(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_nnef_list list = rn_nnef_ints(c, "axes");
    rn_require(b, list.count <= RN_MAX_RANK - x->shape.rank, "the result has too many axes");
    int rank = x->shape.rank + (int)list.count;
    rn_axes axes = 0;
    for (int i = 0; i < list.count; i++) {
        int axis = rn_check_axis(b, list.at[i], rank);
        while (rn_axes_has(axes, axis))
            axis++;
        axes |= rn_axis(axis);
    }
    return rn_unsqueeze(b, x, axes);
}

static rn_value *lower_transpose(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_nnef_list axes = rn_nnef_ints(c, "axes");
    rn_require(b, axes.count <= RN_MAX_RANK, "there are too many axes");
    x = rn_nnef_extend(b, x, (int)axes.count);
    int permutation[RN_MAX_RANK];
    for (int i = 0; i < x->shape.rank; i++)
        permutation[i] = i < axes.count ? rn_check_axis(b, axes.at[i], (int)axes.count) : i;
    return rn_transpose(b, x, permutation);
}

enum { CONCAT, STACK };

static rn_value *lower_join(rn_builder *b, const rn_nnef_call *c)
{
    int count;
    rn_value **parts = rn_nnef_tensors(c, "values", &count);
    const rn_value *model = parts[0];
    for (int i = 1; i < count && model->constant; i++)
        model = parts[i]->constant ? model : parts[i];
    for (int i = 0; i < count; i++)
        parts[i] = rn_cast(b, parts[i], model->type);
    int axis = rn_nnef_axis(c, parts[0]->shape.rank + (c->variant == STACK));
    return c->variant == STACK ? rn_stack(b, parts, count, axis) : rn_concat(b, parts, count, axis);
}

static rn_value *lower_split(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int axis = rn_nnef_axis(c, x->shape.rank), count = c->node->output_count;
    const int64_t *ratios = rn_nnef_ints_or(c, "ratios", count, 1);
    int64_t total = 0, start = 0;
    for (int i = 0; i < count; i++) {
        rn_require(b, ratios[i] >= 0, "a ratio is negative");
        total = rn_check_sum(b, total, ratios[i]);
    }
    rn_require(b, total > 0 && rn_dim(x, axis) % total == 0,
               "cannot split %" PRId64 " into %" PRId64 " equal shares", rn_dim(x, axis), total);
    for (int i = 0; i < count; i++) {
        c->out[i] = rn_slice(b, x, axis, start, rn_dim(x, axis) / total * ratios[i]);
        start += rn_dim(c->out[i], axis);
    }
    return c->out[0];
}

static rn_value *lower_unstack(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int axis = rn_nnef_axis(c, x->shape.rank), count = c->node->output_count;
    rn_require(b, rn_dim(x, axis) == count, "%d names are given %" PRId64 " results", count,
               rn_dim(x, axis));
    for (int i = 0; i < count; i++)
        c->out[i] = rn_squeeze(b, rn_slice(b, x, axis, i, 1), rn_axis(axis));
    return c->out[0];
}

/* From `first` up or down to `end`, which is left out. */
static rn_value *stride_over(rn_builder *b, rn_value *x, int axis, int64_t first, int64_t end,
                             int64_t stride)
{
    rn_require(b, stride != 0, "a stride is 0");
    stride = rn_clamp_i64(stride, -RN_MAX_ELEMENTS, RN_MAX_ELEMENTS);
    int64_t distance = rn_max_i64(stride > 0 ? end - first : first - end, 0);
    rn_copy_attrs attrs = rn_copy_identity(&x->shape);
    attrs.shape.dims[axis] = rn_ceil_div(distance, stride > 0 ? stride : -stride);
    attrs.start[axis] = distance > 0 ? first : 0;
    attrs.step[axis] = stride;
    return rn_copy(b, x, &attrs);
}

static int64_t position_in(int64_t index, int64_t extent, int64_t lowest)
{
    return rn_clamp_i64(index < 0 ? index + extent : index, lowest, extent + lowest);
}

static rn_value *lower_slice(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    rn_nnef_list axes = rn_nnef_ints(c, "axes");
    rn_require(b, axes.count <= RN_MAX_RANK, "there are too many axes");
    int count = (int)axes.count;
    const int64_t *begins = rn_nnef_ints_or(c, "begin", count, 0);
    const int64_t *ends = rn_nnef_ints_or(c, "end", count, INT64_MAX);
    const int64_t *strides = rn_nnef_ints_or(c, "stride", count, 1);
    for (int i = 0; i < count; i++) {
        int axis = rn_check_axis(b, axes.at[i], x->shape.rank);
        /* Tract takes the range first, and then walks it in either direction. */
        bool descends = strides[i] < 0 && !c->is_tract;
        bool to_the_end =
            is_literal_zero(c, "end", i) && (c->is_tract ? begins[i] != 0 : !descends);
        int64_t extent = rn_dim(x, axis), first = position_in(begins[i], extent, -descends);
        int64_t end = to_the_end ? extent : position_in(ends[i], extent, -descends);
        x = strides[i] < 0 && c->is_tract ? stride_over(b, x, axis, end - 1, first - 1, strides[i])
                                          : stride_over(b, x, axis, first, end, strides[i]);
    }
    return x;
}

static rn_value *lower_downsample(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int axis = rn_nnef_axis(c, x->shape.rank);
    int64_t extent = rn_dim(x, axis), stride = rn_nnef_int(c, "stride");
    int64_t first = rn_clamp_i64(rn_nnef_int(c, "modulo"), 0, extent);
    return stride < 0 ? stride_over(b, x, axis, extent - 1, first - 1, stride)
                      : stride_over(b, x, axis, first, extent, stride);
}

static rn_value *lower_tile(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    const int64_t *repeats = rn_nnef_ints_or(c, "repeats", x->shape.rank, 1);
    rn_shape stretched = x->shape;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (repeats[axis] != 1 && rn_dim(x, axis) != 1)
            return rn_tile(b, x, repeats);
        stretched.dims[axis] *= repeats[axis];
    }
    return rn_broadcast(b, x, rn_check_shape(b, stretched.dims, stretched.rank));
}

static rn_value *lower_broadcast(rn_builder *b, const rn_nnef_call *c)
{
    rn_nnef_list extents = rn_nnef_ints(c, "shape");
    return rn_broadcast(b, rn_nnef_operand(c), rn_check_shape(b, extents.at, extents.count));
}

rn_value *rn_nnef_pad(const rn_nnef_call *c, rn_value *x, rn_pad_attrs attrs, rn_value *fill)
{
    static const char *const borders[] = {"constant", "ignore",       "replicate", "replicated",
                                          "reflect",  "reflect-even", NULL};
    static const rn_pad_mode modes[] = {RN_PAD_CONSTANT, RN_PAD_CONSTANT, RN_PAD_EDGE,
                                        RN_PAD_EDGE,     RN_PAD_REFLECT,  RN_PAD_SYMMETRIC};
    attrs.mode = modes[rn_nnef_choice(c, "border", borders)];
    return rn_pad(c->b, x, &attrs, attrs.mode == RN_PAD_CONSTANT ? fill : NULL);
}

static rn_value *lower_pad(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c), *fill = rn_nnef_tensor(c, "value");
    const int64_t *padding = rn_nnef_ints_or(c, "padding", 2 * x->shape.rank, 0);
    rn_pad_attrs attrs = {0};
    for (int axis = 0; axis < x->shape.rank; axis++) {
        attrs.before[axis] = *padding++;
        attrs.after[axis] = *padding++;
    }
    return rn_nnef_pad(c, x, attrs, rn_cast(b, fill, x->type));
}

static rn_value *lower_shape_of(rn_builder *b, const rn_nnef_call *c)
{
    return rn_shape_of(b, rn_nnef_operand(c), RN_I64);
}

const rn_nnef_op rn_nnef_layout_ops[] = {
    {"reshape(input, shape, axis_start = 0, axis_count = -1)", lower_reshape},
    {"squeeze(input, axes)", lower_squeeze},
    {"unsqueeze(input, axes)", lower_unsqueeze},
    {"transpose(input, axes)", lower_transpose},
    {"concat(values, axis)", lower_join, CONCAT},
    {"stack(values, axis)", lower_join, STACK},
    {"split(value, axis, ratios)", lower_split, 0, RN_NNEF_MANY},
    {"unstack(value, axis)", lower_unstack, 0, RN_NNEF_MANY},
    {"slice(input, axes, begin, end, stride = [])", lower_slice},
    {"tile(input, repeats)", lower_tile},
    {"pad(input, padding, border = 'constant', value = 0.0)", lower_pad},
    {"shape_of(input)", lower_shape_of},
    {"tract_core_shape_of(input)", lower_shape_of},
    {"tract_core_broadcast(input, shape)", lower_broadcast},
    {"tract_core_downsample(input, axis, stride, modulo = 0)", lower_downsample},
    {"_range_of_rows(input, first, end) = slice(input, [0], [first], [copy(end)])"},
    {"tract_core_dyn_slice(input, start, end, len, axis) = "
     "slice(input, [axis], [start], [copy(end)])"},
    {0},
};
