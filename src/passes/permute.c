/* permute.c: how each operator's attributes follow a change in the order of axes. */
#include "passes/permute.h"

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pad.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "ops/softmax.h"
#include "passes/match.h"
#include "passes/pass.h"

/* Makes the node again. `in` is already in the new order, and `order` is that of the result. */
typedef rn_value *permuter(rn_builder *b, const rn_node *node, const rn_order *order,
                           rn_value **in);

static rn_value *permute_inputs_only(rn_builder *b, const rn_node *node, const rn_order *order,
                                     rn_value **in)
{
    (void)order;
    return rn_remake(b, node, node->attrs, in);
}

static rn_value *permute_reshape(rn_builder *b, const rn_node *node, const rn_order *order,
                                 rn_value **in)
{
    rn_shape shape = {.rank = order->rank};
    for (int k = 0; k < order->rank; k++)
        shape.dims[k] = rn_dim(node->out[0], order->axis[k]);
    return rn_reshape(b, in[0], shape);
}

static rn_value *permute_copy(rn_builder *b, const rn_node *node, const rn_order *order,
                              rn_value **in)
{
    const rn_copy_attrs *old = node->attrs;
    rn_copy_attrs attrs = *old;
    for (int k = 0; k < order->rank; k++) {
        int axis = order->axis[k];
        attrs.shape.dims[k] = old->shape.dims[axis];
        attrs.axis[k] = rn_order_find(order, old->axis[axis]);
        attrs.start[k] = old->start[axis];
        attrs.step[k] = old->step[axis];
    }
    return rn_remake(b, node, &attrs, in);
}

static rn_value *permute_concat(rn_builder *b, const rn_node *node, const rn_order *order,
                                rn_value **in)
{
    rn_concat_attrs attrs = *(const rn_concat_attrs *)node->attrs;
    attrs.axis = rn_order_find(order, attrs.axis);
    return rn_remake(b, node, &attrs, in);
}

static rn_value *permute_pad(rn_builder *b, const rn_node *node, const rn_order *order,
                             rn_value **in)
{
    const rn_pad_attrs *old = node->attrs;
    rn_pad_attrs attrs = *old;
    for (int k = 0; k < order->rank; k++) {
        attrs.before[k] = old->before[order->axis[k]];
        attrs.after[k] = old->after[order->axis[k]];
    }
    return rn_remake(b, node, &attrs, in);
}

static rn_value *permute_gather(rn_builder *b, const rn_node *node, const rn_order *order,
                                rn_value **in)
{
    rn_gather_attrs attrs = *(const rn_gather_attrs *)node->attrs;
    attrs.axis = rn_order_find(order, attrs.axis);
    return rn_remake(b, node, &attrs, in);
}

static rn_value *permute_reduce(rn_builder *b, const rn_node *node, const rn_order *order,
                                rn_value **in)
{
    rn_reduce_attrs attrs = *(const rn_reduce_attrs *)node->attrs;
    attrs.axes = rn_order_find_all(order, attrs.axes);
    return rn_remake(b, node, &attrs, in);
}

static rn_value *permute_softmax(rn_builder *b, const rn_node *node, const rn_order *order,
                                 rn_value **in)
{
    rn_softmax_attrs attrs = *(const rn_softmax_attrs *)node->attrs;
    attrs.axis = rn_order_find(order, attrs.axis);
    return rn_remake(b, node, &attrs, in);
}

static rn_value *permute_norm(rn_builder *b, const rn_node *node, const rn_order *order,
                              rn_value **in)
{
    rn_norm_attrs attrs = *(const rn_norm_attrs *)node->attrs;
    attrs.axes = rn_order_find_all(order, attrs.axes);
    return rn_remake(b, node, &attrs, in);
}

static rn_value *permute_resize(rn_builder *b, const rn_node *node, const rn_order *order,
                                rn_value **in)
{
    rn_resize_attrs attrs = *(const rn_resize_attrs *)node->attrs;
    for (int i = 0; i < attrs.count; i++)
        attrs.axes[i] = rn_order_find(order, attrs.axes[i]);
    if (attrs.count == 1 || attrs.axes[0] < attrs.axes[1])
        return rn_remake(b, node, &attrs, in);

    rn_resize_attrs ascending = {.count = 2, .axes = {attrs.axes[1], attrs.axes[0]}};
    return rn_remake(b, node, &ascending, (rn_value *[]){in[0], in[3], in[4], in[1], in[2]});
}

static const struct {
    const rn_op *op;
    permuter *permute;
} permuters[] = {
    {&rn_op_map, permute_inputs_only},      {&rn_op_matmul, permute_inputs_only},
    {&rn_op_quantize, permute_inputs_only}, {&rn_op_dequantize, permute_inputs_only},
    {&rn_op_reshape, permute_reshape},      {&rn_op_copy, permute_copy},
    {&rn_op_concat, permute_concat},        {&rn_op_pad, permute_pad},
    {&rn_op_gather, permute_gather},        {&rn_op_reduce, permute_reduce},
    {&rn_op_softmax, permute_softmax},      {&rn_op_norm, permute_norm},
    {&rn_op_resize, permute_resize},
};

static permuter *find_permuter(const rn_op *op)
{
    for (size_t i = 0; i < RN_COUNT_OF(permuters); i++)
        if (permuters[i].op == op)
            return permuters[i].permute;
    return NULL;
}

bool rn_can_permute(const rn_node *node)
{
    if (!find_permuter(node->op) || (node->expr.count > 0 && node->op != &rn_op_map))
        return false;
    if (rn_count(node->out[0]) == 0 || rn_count(node->in[0]) == 0)
        return false;
    if (node->op == &rn_op_reshape)
        return node->in[0]->type == node->out[0]->type;
    if (node->op == &rn_op_matmul)
        return rn_works_by_rows(node);
    if (node->op == &rn_op_gather)
        return node->in[1]->shape.rank == 1 &&
               ((const rn_gather_attrs *)node->attrs)->batch_rank == 0;
    return true;
}

int rn_permuted_input_count(const rn_node *node)
{
    return rn_is_elementwise(node) || node->op == &rn_op_concat ? node->in_count : 1;
}

rn_axes rn_combined_axes(const rn_node *node)
{
    if (node->op == &rn_op_reduce)
        return ((const rn_reduce_attrs *)node->attrs)->axes;
    if (node->op == &rn_op_norm)
        return ((const rn_norm_attrs *)node->attrs)->axes;
    if (node->op == &rn_op_softmax)
        return rn_axis(((const rn_softmax_attrs *)node->attrs)->axis);
    return 0;
}

rn_value *rn_permute_node(rn_builder *b, const rn_node *node, const rn_order *in,
                          const rn_order *out)
{
    rn_value **inputs = rn_copy_inputs(b, node);
    for (int i = 0; i < node->in_count; i++) {
        inputs[i] = rn_current(inputs[i]);
        bool is_scalar = inputs[i] && inputs[i]->shape.rank == 0 && rn_is_elementwise(node);
        if (i < rn_permuted_input_count(node) && !is_scalar)
            inputs[i] = rn_reorder(b, inputs[i], in);
    }
    return find_permuter(node->op)(b, node, out, inputs);
}
