/* view.c: follows strides back through copies and reshapes. */
#include "gpu/view.h"

#include "ops/copy.h"
#include "ops/reshape.h"

/* Passes merge neighbours, so only a contrived chain is longer. */
#define MAX_DEPTH 8

rn_view rn_view_dense(rn_value *value)
{
    rn_view view = {.base = value, .shape = value->shape};
    rn_shape_strides(&value->shape, view.strides);
    for (int k = 0; k < view.shape.rank; k++) {
        if (view.shape.dims[k] == 1)
            view.strides[k] = 0;
    }
    return view;
}

static rn_view copied(const rn_view *from, const rn_copy_attrs *copy)
{
    rn_view view = {.base = from->base, .shape = copy->shape, .start = from->start};
    for (int k = 0; k < view.shape.rank; k++) {
        int64_t stride = from->strides[copy->axis[k]];
        view.start += copy->start[k] * stride;
        view.strides[k] = view.shape.dims[k] == 1 ? 0 : copy->step[k] * stride;
    }
    return view;
}

/* Fails if a new axis would span old ones that are not contiguous. */
static bool reshape(rn_view *view, const rn_shape *shape)
{
    rn_view runs = *view;
    rn_merge_axes(&runs.shape, &runs.strides, 1);
    int run = runs.shape.rank - 1;
    int64_t covered = 1;
    view->shape = *shape;
    for (int k = shape->rank - 1; k >= 0; k--) {
        view->strides[k] = 0;
        if (shape->dims[k] == 1)
            continue;
        if (covered == runs.shape.dims[run]) {
            run--;
            covered = 1;
        }
        view->strides[k] = runs.strides[run] * covered;
        covered *= shape->dims[k];
        if (runs.shape.dims[run] % covered != 0)
            return false;
    }
    return true;
}

static bool is_f16_or_f32(const rn_value *value)
{
    return value->type == RN_F16 || value->type == RN_F32;
}

static bool only_moves(const rn_node *node)
{
    if (node->op == &rn_op_reshape)
        return node->in[0]->type == node->out[0]->type;
    return node->op == &rn_op_copy && is_f16_or_f32(node->in[0]) && is_f16_or_f32(node->out[0]);
}

static rn_view follow(rn_value *value, int depth)
{
    const rn_node *node = value->producer;
    if (!node || !only_moves(node) || depth == 0 || value->constant || rn_count(value) == 0)
        return rn_view_dense(value);

    rn_view view = follow(node->in[0], depth - 1);
    if (node->op == &rn_op_copy)
        return copied(&view, node->attrs);
    return reshape(&view, &value->shape) ? view : rn_view_dense(value);
}

rn_view rn_view_deepest(rn_value *value)
{
    return follow(value, MAX_DEPTH);
}

rn_value *rn_view_unshaped(rn_value *value)
{
    const rn_node *reshape = rn_made_by(value, &rn_op_reshape);
    return reshape && only_moves(reshape) ? rn_view_unshaped(reshape->in[0]) : value;
}

const rn_node *rn_sole_producer(rn_value *value, const rn_op *op)
{
    const rn_value *made = rn_view_unshaped(value);
    while (value != made && rn_used_once(value))
        value = value->producer->in[0];
    return rn_used_once(value) && !made->constant ? rn_made_by(made, op) : NULL;
}

static void swap_last_two(int64_t *numbers, int count)
{
    int64_t last = numbers[count - 1];
    numbers[count - 1] = numbers[count - 2];
    numbers[count - 2] = last;
}

void rn_view_transpose(rn_view *view)
{
    swap_last_two(view->shape.dims, view->shape.rank);
    swap_last_two(view->strides, view->shape.rank);
}

bool rn_view_has_runs(const rn_view *view, int64_t count)
{
    int last = view->shape.rank - 1;
    bool aligned = view->shape.dims[last] % count == 0 && view->start % count == 0;
    for (int k = 0; k < last; k++)
        aligned = aligned && view->strides[k] % count == 0;
    return aligned && view->strides[last] == 1;
}
