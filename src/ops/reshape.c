/* reshape.c: the operator that changes no byte. */
#include "ops/reshape.h"

#include <string.h>

#include "ops/rules.h"

static void infer(rn_builder *b, rn_node *node)
{
    const rn_reshape_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_type type = attrs->type == RN_TYPE_UNKNOWN ? x->type : attrs->type;
    rn_shape shape = rn_check_shape(b, attrs->shape.dims, attrs->shape.rank);
    rn_require(b, rn_type_size(type) > 0, "cannot reshape to an unknown type");
    rn_require(b, rn_shape_count(&shape) * (int64_t)rn_type_size(type) == rn_byte_size(x),
               "cannot reshape %s%s to %s%s", rn_type_name(x->type), rn_shape_text(&x->shape).text,
               rn_type_name(type), rn_shape_text(&shape).text);
    rn_add_output(b, node, type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_reshape_attrs *attrs = node->attrs;
    rn_text_add_ints(text, attrs->shape.dims, attrs->shape.rank);
    if (attrs->type != RN_TYPE_UNKNOWN)
        rn_text_printf(text, " as %s", rn_type_name(attrs->type));
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    memcpy(call->out[0], call->in[0], (size_t)rn_byte_size(node->out[0]));
    return RN_OK;
}

const rn_op rn_op_reshape = {
    .name = "reshape",
    .attrs_size = sizeof(rn_reshape_attrs),
    .is_view = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
};

/* Replaces an extent of -1, if there is one. */
static void infer_extent(rn_builder *b, const rn_value *x, rn_type type, rn_shape *shape)
{
    int open = -1;
    int64_t slice_bytes = (int64_t)rn_type_size(type);
    for (int k = 0; k < shape->rank; k++) {
        if (shape->dims[k] == -1 && open < 0)
            open = k;
        else
            slice_bytes = rn_check_product(b, slice_bytes, rn_max_i64(shape->dims[k], 0));
    }
    if (open < 0)
        return;
    rn_require(b, slice_bytes > 0 && rn_byte_size(x) % slice_bytes == 0, "cannot reshape %s to %s",
               rn_shape_text(&x->shape).text, rn_shape_text(shape).text);
    shape->dims[open] = rn_byte_size(x) / slice_bytes;
}

rn_value *rn_reinterpret(rn_builder *b, rn_value *x, rn_type type, rn_shape shape)
{
    infer_extent(b, x, type, &shape);
    if (type == x->type && rn_shape_equal(&shape, &x->shape))
        return x;
    rn_reshape_attrs attrs = {shape, type == x->type ? RN_TYPE_UNKNOWN : type};
    return rn_emit(b, &rn_op_reshape, &attrs, &x, 1)->out[0];
}

rn_value *rn_reshape(rn_builder *b, rn_value *x, rn_shape shape)
{
    return rn_reinterpret(b, x, x->type, shape);
}

rn_value *rn_squeeze(rn_builder *b, rn_value *x, rn_axes axes)
{
    rn_expect_axes(b, "squeeze", axes, x->shape.rank);
    rn_shape shape = RN_SCALAR_SHAPE;
    for (int k = 0; k < x->shape.rank; k++) {
        if (rn_axes_has(axes, k))
            rn_require(b, rn_dim(x, k) == 1, "cannot squeeze axis %d of %s", k,
                       rn_shape_text(&x->shape).text);
        else
            rn_push_dim(b, &shape, rn_dim(x, k));
    }
    return rn_reshape(b, x, shape);
}

rn_value *rn_unsqueeze(rn_builder *b, rn_value *x, rn_axes axes)
{
    rn_shape shape = RN_SCALAR_SHAPE;
    for (int next = 0; next < x->shape.rank || rn_axes_has(axes, shape.rank);)
        rn_push_dim(b, &shape, rn_axes_has(axes, shape.rank) ? 1 : rn_dim(x, next++));
    rn_expect_axes(b, "unsqueeze", axes, shape.rank);
    return rn_reshape(b, x, shape);
}

rn_value *rn_along_axis(rn_builder *b, rn_value *vector, int axis, int rank)
{
    rn_expect_axis(b, "broadcast", axis, rank);
    rn_require(b, vector->shape.rank <= 1, "expected a vector, not shape %s",
               rn_shape_text(&vector->shape).text);
    rn_shape shape = RN_SCALAR_SHAPE;
    for (int k = 0; k < rank; k++)
        rn_push_dim(b, &shape, k == axis ? rn_count(vector) : 1);
    return rn_reshape(b, vector, shape);
}
