/* concat.c: joins tensors along an axis. */
#include "ops/concat.h"

#include "ops/reshape.h"
#include "ops/rules.h"

static rn_shape joined_shape(rn_builder *b, rn_value *const *parts, int count, int axis)
{
    rn_shape shape = parts[0]->shape;
    rn_expect_axis(b, "concat", axis, shape.rank);
    for (int i = 1; i < count; i++) {
        rn_expect_type(b, "each part to join", parts[i], parts[0]->type);
        rn_shape aligned = parts[i]->shape;
        aligned.dims[axis] = shape.dims[axis];
        rn_require(b, rn_shape_equal(&aligned, &shape), "cannot join %s and %s along axis %d",
                   rn_shape_text(&parts[0]->shape).text, rn_shape_text(&parts[i]->shape).text,
                   axis);
        shape.dims[axis] = rn_check_sum(b, shape.dims[axis], rn_dim(parts[i], axis));
    }
    return shape;
}

static void infer(rn_builder *b, rn_node *node)
{
    const rn_concat_attrs *attrs = node->attrs;
    rn_require(b, node->own_count > 0, "there is nothing to join");
    rn_expect_inputs(b, node, node->own_count, node->own_count);
    rn_add_output(b, node, node->in[0]->type,
                  joined_shape(b, node->in, node->own_count, attrs->axis));
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_concat_attrs *attrs = node->attrs;
    rn_text_printf(text, "axis=%d", attrs->axis);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_concat_attrs *attrs = node->attrs;
    rn_type type = node->out[0]->type;
    rn_lanes lanes = rn_lanes_along(node->out[0], attrs->axis);
    int64_t written = 0;
    for (int64_t outer = 0; outer < lanes.outer; outer++) {
        for (int i = 0; i < node->own_count; i++) {
            const rn_value *part = node->in[i];
            int64_t run = rn_dim(part, attrs->axis) * lanes.inner;
            if (run > 0)
                rn_convert(type, rn_element(type, call->out[0], written), part->type,
                           rn_element(part->type, call->in[i], outer * run), run);
            written += run;
        }
    }
    return RN_OK;
}

const rn_op rn_op_concat = {
    .name = "concat",
    .attrs_size = sizeof(rn_concat_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
};

rn_value *rn_concat(rn_builder *b, rn_value *const *parts, int count, int axis)
{
    rn_require(b, count > 0, "there is nothing to join");
    axis = rn_check_axis(b, axis, parts[0]->shape.rank);
    joined_shape(b, parts, count, axis); /* the empty parts must fit too */

    rn_value **kept = RN_NEW(b, rn_value *, count);
    int kept_count = 0;
    for (int i = 0; i < count; i++)
        if (rn_dim(parts[i], axis) > 0 || (b->graph->is_probe && !parts[i]->constant))
            kept[kept_count++] = parts[i];
    if (kept_count <= 1)
        return kept_count == 1 ? kept[0] : parts[0];
    return rn_emit(b, &rn_op_concat, &(rn_concat_attrs){axis}, kept, kept_count)->out[0];
}

rn_value *rn_stack(rn_builder *b, rn_value *const *parts, int count, int axis)
{
    rn_require(b, count > 0, "there is nothing to stack");
    axis = rn_check_axis(b, axis, parts[0]->shape.rank + 1);
    rn_value **raised = RN_NEW(b, rn_value *, count);
    for (int i = 0; i < count; i++)
        raised[i] = rn_unsqueeze(b, parts[i], rn_axis(axis));
    return rn_concat(b, raised, count, axis);
}
