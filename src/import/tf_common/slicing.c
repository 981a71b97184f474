/* slicing.c: cuts tensors apart. A position that is only known at run time stays data wherever it
 * leaves the shape alone, so that a loop's trips share one plan. */
#include <inttypes.h>

#include "import/tf_common/lowerings.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/reshape.h"

/* ---- Splitting ---- */

static void split_evenly(rn_builder *b, const rn_tf_node *n, rn_value *x, int axis)
{
    int count = n->source->output_count;
    int64_t extent = rn_dim(x, axis);
    rn_require(b, count > 0 && extent % count == 0, "cannot split %" PRId64 " into %d equal parts",
               extent, count);
    for (int i = 0; i < count; i++)
        n->out[i] = rn_slice(b, x, axis, i * (extent / count), extent / count);
}

rn_value *rn_tf_split(rn_builder *b, const rn_tf_node *n)
{
    split_evenly(b, n, n->in[1], rn_check_axis(b, rn_read_int(b, n->in[0]), n->in[1]->shape.rank));
    return n->out[0];
}

rn_value *rn_tf_unpack(rn_builder *b, const rn_tf_node *n)
{
    int axis = rn_check_axis(b, rn_tf_int(b, n, "axis"), n->in[0]->shape.rank);
    split_evenly(b, n, n->in[0], axis);
    for (int i = 0; i < n->source->output_count; i++)
        n->out[i] = rn_squeeze(b, n->out[i], rn_axis(axis));
    return n->out[0];
}

/* A size of -1 takes what the others leave. */
rn_value *rn_tf_split_v(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    int count = n->source->output_count;
    const int64_t *sizes = rn_tf_read_ints(b, n->in[1], count, "the sizes");
    int axis = rn_check_axis(b, rn_read_int(b, n->in[2]), x->shape.rank);
    int64_t named = 0, start = 0;
    for (int i = 0; i < count; i++)
        named = rn_check_sum(b, named, rn_max_i64(sizes[i], 0));
    for (int i = 0; i < count; i++) {
        int64_t size = sizes[i] == -1 ? rn_dim(x, axis) - named : sizes[i];
        n->out[i] = rn_slice(b, x, axis, start, size);
        start += size;
    }
    rn_require(b, start == rn_dim(x, axis), "the sizes add up to %" PRId64 ", not %" PRId64, start,
               rn_dim(x, axis));
    return n->out[0];
}

/* ---- Slices ---- */

/* The `count` positions from one element of `starts` on. */
static rn_value *positions_from(rn_builder *b, rn_value *starts, int element, int64_t count)
{
    rn_value *start = rn_cast(b, rn_tf_element(b, starts, element), RN_I32);
    return rn_add(b, rn_iota(b, RN_I32, count), start);
}

rn_value *rn_tf_slice(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0], *starts = n->in[1];
    int rank = x->shape.rank;
    const int64_t *sizes = rn_tf_read_ints(b, n->in[2], rank, "the sizes");
    bool starts_are_data = !starts->constant && rn_count(starts) == rank;
    for (int i = 0; i < rank; i++)
        starts_are_data = starts_are_data && sizes[i] >= 0;
    if (starts_are_data) {
        for (int i = 0; i < rank; i++)
            if (sizes[i] != rn_dim(x, i))
                x = rn_gather(b, x, positions_from(b, starts, i, sizes[i]), i, 0);
        return x;
    }

    rn_shape start = rn_check_shape(b, rn_tf_read_ints(b, starts, rank, "the starts"), rank);
    rn_copy_attrs attrs = rn_copy_identity(&x->shape);
    for (int i = 0; i < rank; i++) {
        attrs.start[i] = start.dims[i];
        attrs.shape.dims[i] = sizes[i] == -1 ? rn_dim(x, i) - start.dims[i] : sizes[i];
    }
    return rn_copy(b, x, &attrs);
}

/* A strided slice has a list of entries, as in x[1:5:2, ..., None, 3]. A mask has a bit for each.
 */
typedef struct {
    int count;
    uint32_t open_begin, open_end, ellipsis, new_axis, shrink;
    bool end_is_length;
    const int64_t *begins, *ends, *steps; /* without the first two, begins are data */
} slice_spec;

static slice_spec read_slice_spec(rn_builder *b, const rn_tf_node *n)
{
    int64_t count = rn_count(n->in[3]);
    rn_require(b, count <= 2 * (int64_t)RN_MAX_RANK, "a slice cannot have %" PRId64 " entries",
               count);
    slice_spec s = {(int)count,
                    (uint32_t)rn_tf_int(b, n, "begin_mask"),
                    (uint32_t)rn_tf_int(b, n, "end_mask"),
                    (uint32_t)rn_tf_int(b, n, "ellipsis_mask"),
                    (uint32_t)rn_tf_int(b, n, "new_axis_mask"),
                    (uint32_t)rn_tf_int(b, n, "shrink_axis_mask"),
                    rn_tf_int(b, n, "offset"),
                    .steps = rn_read_ints(b, n->in[3])};
    uint32_t entries = rn_axes_range(0, s.count);
    s.ellipsis &= entries;
    s.new_axis &= entries & ~s.ellipsis;
    rn_require(b, (s.ellipsis & (s.ellipsis - 1)) == 0, "a slice can have only one ellipsis");

    uint32_t known_extent = (s.open_begin & s.open_end) | s.ellipsis | s.new_axis | s.shrink;
    if (n->in[1]->constant || (entries & ~known_extent)) {
        s.begins = rn_tf_read_ints(b, n->in[1], count, "the begins");
        bool needs_ends = entries & ~(known_extent | s.open_end);
        s.ends = needs_ends ? rn_tf_read_ints(b, n->in[2], count, "the ends") : NULL;
    }
    return s;
}

/* A bound counts from the end if negative, and stops just outside the axis. */
static int64_t clamp_bound(int64_t bound, int64_t extent, int64_t step)
{
    bound = bound < 0 ? bound + extent : bound;
    return step > 0 ? rn_clamp_i64(bound, 0, extent) : rn_clamp_i64(bound, -1, extent - 1);
}

static void slice_axis(rn_builder *b, const slice_spec *s, int entry, int axis, rn_copy_attrs *cut)
{
    int64_t extent = cut->shape.dims[axis];
    int64_t step = rn_clamp_i64(s->steps[entry], -RN_MAX_ELEMENTS, RN_MAX_ELEMENTS);
    rn_require(b, step != 0, "a slice cannot have a stride of 0");
    int64_t begin = step > 0 ? 0 : extent - 1, end = step > 0 ? extent : -1;
    if (s->begins && !rn_axes_has(s->open_begin, entry))
        begin = clamp_bound(s->begins[entry], extent, step);
    if (s->ends && !rn_axes_has(s->open_end, entry))
        end = clamp_bound(rn_check_sum(b, s->ends[entry], s->end_is_length ? begin : 0), extent,
                          step);

    int64_t distance = rn_max_i64(step > 0 ? end - begin : begin - end, 0);
    cut->shape.dims[axis] = rn_ceil_div(distance, step > 0 ? step : -step);
    cut->start[axis] = distance ? begin : 0;
    cut->step[axis] = step;
}

rn_value *rn_tf_strided_slice(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    slice_spec s = read_slice_spec(b, n);
    int rank = x->shape.rank, axis = 0;
    int unnamed = rank - (s.count - __builtin_popcount(s.ellipsis | s.new_axis));
    rn_require(b, unnamed >= 0, "the slice has more entries than shape %s has axes",
               rn_shape_text(&x->shape).text);

    rn_copy_attrs cut = rn_copy_identity(&x->shape);
    rn_shape shape = {0};
    for (int entry = 0; entry < s.count; entry++) {
        if (rn_axes_has(s.ellipsis, entry)) {
            for (int i = 0; i < unnamed; i++)
                rn_push_dim(b, &shape, rn_dim(x, axis++));
        } else if (rn_axes_has(s.new_axis, entry)) {
            rn_push_dim(b, &shape, 1);
        } else if (!rn_axes_has(s.shrink, entry)) {
            slice_axis(b, &s, entry, axis, &cut);
            rn_push_dim(b, &shape, cut.shape.dims[axis++]);
        } else {
            if (s.begins && !rn_axes_has(s.open_begin, entry))
                cut.start[axis] = s.begins[entry] + (s.begins[entry] < 0 ? rn_dim(x, axis) : 0);
            else if (!rn_axes_has(s.open_begin, entry))
                x = rn_gather(b, x, positions_from(b, n->in[1], entry, 1), axis, 0);
            cut.shape.dims[axis++] = 1;
        }
    }
    while (axis < rank)
        rn_push_dim(b, &shape, rn_dim(x, axis++));
    return rn_reshape(b, rn_copy(b, x, &cut), shape);
}
