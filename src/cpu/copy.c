/* copy.c: copy, concat and pad, each as a few moves. */
#include "ops/copy.h"
#include "cpu/drivers.h"
#include "cpu/epilogue.h"
#include "cpu/move.h"
#include "ops/concat.h"
#include "ops/pad.h"

/* Storage may widen a float on its way through. */
static bool keeps_type(const rn_node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && node->in[i]->type != node->out[0]->type)
            return false;
    return true;
}

static rn_cpu_view read_dense(rn_cpu_draft *d, rn_value *value)
{
    return rn_cpu_dense(rn_draft_read(d->draft, value), value->type, &value->shape);
}

static rn_cpu_view write_dense(rn_cpu_draft *d, rn_value *value)
{
    return rn_cpu_dense(rn_draft_write(d->draft, value), value->type, &value->shape);
}

static rn_cpu_view read_part(rn_cpu_draft *d, rn_value *value)
{
    return value->type == RN_F32 ? rn_cpu_read_through(d, value) : read_dense(d, value);
}

static bool copy_as_words(rn_cpu_draft *d)
{
    const rn_shape *shape = &d->node->out[0]->shape;
    rn_cpu_begin(d, "move and convert");
    rn_cpu_view from = {rn_cpu_read_words(d, d->node->in[0]), RN_F32};
    from.offset = rn_copy_strides(d->node, from.strides);
    rn_cpu_result result = rn_cpu_declare_result(d);
    rn_cpu_view to = rn_cpu_dense(result.words, RN_F32, shape);
    rn_cpu_move(d, shape, &to, &from, 0);
    rn_cpu_finish_result(d, result);
    return true;
}

bool rn_cpu_copy(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    if (!keeps_type(node))
        return rn_cpu_can_compute(node) && copy_as_words(d);
    rn_cpu_begin(d, "move");
    rn_cpu_view from = read_dense(d, node->in[0]), to = write_dense(d, node->out[0]);
    from.offset = rn_copy_strides(node, from.strides);
    rn_cpu_move(d, &node->out[0]->shape, &to, &from, 0);
    return true;
}

bool rn_cpu_concat(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    int axis = ((const rn_concat_attrs *)node->attrs)->axis;
    if (!keeps_type(node))
        return false;
    rn_cpu_begin(d, "move");
    rn_cpu_view to = write_dense(d, node->out[0]);
    for (int i = 0; i < node->in_count; i++) {
        rn_cpu_view from = read_part(d, node->in[i]);
        rn_cpu_move(d, &node->in[i]->shape, &to, &from, 0);
        to.offset += rn_dim(node->in[i], axis) * to.strides[axis];
    }
    return true;
}

/* Fills `count` positions of one axis from `position` on, which counts from the start of `inner`.
 * Their sources must be evenly spaced. */
static void pad_side(rn_cpu_draft *d, const rn_cpu_view *inner, rn_shape shape, int axis,
                     int64_t position, int64_t count, int fill)
{
    rn_pad_mode mode = ((const rn_pad_attrs *)d->node->attrs)->mode;
    if (count == 0)
        return;
    rn_cpu_view to = *inner, from = {fill, inner->type};
    to.offset += position * to.strides[axis];
    if (mode != RN_PAD_CONSTANT) {
        from = *inner;
        from.offset += rn_pad_source(mode, position, shape.dims[axis]) * from.strides[axis];
        from.strides[axis] *= mode == RN_PAD_EDGE ? 0 : mode == RN_PAD_WRAP ? 1 : -1;
    }
    shape.dims[axis] = count;
    rn_cpu_move(d, &shape, &to, &from, 0);
}

bool rn_cpu_pad(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    const rn_pad_attrs *attrs = node->attrs;
    rn_shape shape = node->in[0]->shape;
    bool repeats = attrs->mode != RN_PAD_CONSTANT && attrs->mode != RN_PAD_EDGE;
    for (int k = 0; k < shape.rank && repeats; k++)
        if (rn_max_i64(attrs->before[k], attrs->after[k]) >= shape.dims[k])
            return false;
    if (!keeps_type(node))
        return false;

    rn_cpu_begin(d, "move");
    rn_cpu_view from = read_part(d, node->in[0]), inner = write_dense(d, node->out[0]);
    rn_value *constant = node->in_count > 1 ? node->in[1] : NULL;
    int fill = constant ? rn_draft_read(d->draft, constant) : RN_NO_OPERAND;
    inner.offset = rn_offset_of(attrs->before, inner.strides, shape.rank);
    rn_cpu_move(d, &shape, &inner, &from, 0);
    for (int k = shape.rank - 1; k >= 0; k--) {
        pad_side(d, &inner, shape, k, -attrs->before[k], attrs->before[k], fill);
        pad_side(d, &inner, shape, k, shape.dims[k], attrs->after[k], fill);
        inner.offset -= attrs->before[k] * inner.strides[k];
        shape.dims[k] = rn_dim(node->out[0], k);
    }
    return true;
}
