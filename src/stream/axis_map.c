/* axis_map.c: the axis map of each core operator. One that is missing here mixes all its axes. */
#include "stream/axis_map.h"

#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/cumulative.h"
#include "ops/fft.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/recurrent.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/softmax.h"
#include "ops/sort.h"

const rn_window *rn_window_of(const rn_node *node)
{
    if (node->op == &rn_op_conv || node->op == &rn_op_deconv)
        return &((const rn_conv_attrs *)node->attrs)->window;
    return node->op == &rn_op_pool ? &((const rn_pool_attrs *)node->attrs)->window : NULL;
}

static int kept_if(bool condition, int axis)
{
    return condition ? axis : RN_AXIS_MIXED;
}

static int through_broadcast(const rn_node *node, int input, int axis)
{
    return axis + node->out[0]->shape.rank - node->in[input]->shape.rank;
}

static int through_copy(const rn_copy_attrs *attrs, int axis)
{
    int k = 0;
    while (attrs->axis[k] != axis)
        k++;
    return kept_if(attrs->start[k] == 0 && attrs->step[k] == 1, k);
}

static int through_matmul(const rn_node *node, int input, int axis)
{
    const rn_matmul_attrs *attrs = node->attrs;
    int from_end = node->in[input]->shape.rank - axis, rank = node->out[0]->shape.rank;
    if (input > 1)
        return rank - 1;
    if (from_end > 2)
        return rank - from_end;
    bool transposed = input == 0 ? attrs->transpose_a : attrs->transpose_b;
    int free_from_end = (input == 0) != transposed ? 2 : 1;
    return kept_if(from_end == free_from_end, rank - 2 + input);
}

static int through_window(const rn_node *node, int input, int axis)
{
    const rn_window *window = rn_window_of(node);
    if (input > 0 || axis > window->rank)
        return kept_if(node->op == &rn_op_pool, axis);
    if (axis == 0)
        return axis;
    const rn_window_axis *w = &window->axes[axis - 1];
    return kept_if(w->size == 1 && w->stride == 1 && w->before == 0 && w->after == 0, axis);
}

static int through_gather(const rn_node *node, int input, int axis)
{
    const rn_gather_attrs *attrs = node->attrs;
    if (input == 1)
        return axis < attrs->batch_rank ? axis : attrs->axis + axis - attrs->batch_rank;
    return axis < attrs->axis ? axis
                              : kept_if(axis > attrs->axis, through_broadcast(node, 0, axis));
}

/* Only along the batch, which is axis 1 of whatever also has the steps. */
static int through_recurrent(int input, int axis, int output)
{
    bool has_batch = input != RN_RECURRENT_WEIGHTS && input != RN_RECURRENT_RESET_BIAS;
    return kept_if(has_batch && axis == (input == RN_RECURRENT_GATES), output == 0);
}

/* The axes that an operator works along, if its output has the axes of its first input. */
static rn_axes worked_axes(const rn_node *node)
{
    const rn_op *op = node->op;
    int rank = node->out[0]->shape.rank;
    if (op == &rn_op_reduce)
        return ((const rn_reduce_attrs *)node->attrs)->axes;
    if (op == &rn_op_norm)
        return ((const rn_norm_attrs *)node->attrs)->axes;
    if (op == &rn_op_softmax)
        return rn_axis(((const rn_softmax_attrs *)node->attrs)->axis);
    if (op == &rn_op_cumulative)
        return rn_axis(((const rn_cumulative_attrs *)node->attrs)->axis);
    if (op == &rn_op_sort)
        return rn_axis(((const rn_sort_attrs *)node->attrs)->axis);
    if (op == &rn_op_fft)
        return rn_axes_range(rank - 2, rank);
    if (op == &rn_op_resize) {
        const rn_resize_attrs *attrs = node->attrs;
        return rn_axis(attrs->axes[0]) | rn_axis(attrs->axes[attrs->count - 1]);
    }
    return rn_axes_range(0, RN_MAX_RANK);
}

int rn_follow_axis(const rn_node *node, int input, int axis, int output)
{
    const rn_op *op = node->op;
    if (input >= node->own_count || op == &rn_op_quantize || op == &rn_op_dequantize)
        return through_broadcast(node, input, axis);
    if (op == &rn_op_copy)
        return through_copy(node->attrs, axis);
    if (op == &rn_op_matmul)
        return through_matmul(node, input, axis);
    if (op == &rn_op_conv || op == &rn_op_deconv || op == &rn_op_pool)
        return through_window(node, input, axis);
    if (op == &rn_op_gather)
        return through_gather(node, input, axis);
    if (op == &rn_op_recurrent)
        return through_recurrent(input, axis, output);
    if (op == &rn_op_concat)
        return kept_if(axis != ((const rn_concat_attrs *)node->attrs)->axis, axis);
    if (op == &rn_op_pad) {
        const rn_pad_attrs *attrs = node->attrs;
        return kept_if(input == 0 && attrs->before[axis] == 0 && attrs->after[axis] == 0, axis);
    }
    return kept_if(input == 0 && !rn_axes_has(worked_axes(node), axis), axis);
}
