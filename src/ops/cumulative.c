/* cumulative.c: running sums and products. */
#include "ops/cumulative.h"

#include "ops/evaluate.h"
#include "ops/rules.h"

static void infer(rn_builder *b, rn_node *node)
{
    const rn_cumulative_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_expect_number(b, "the input of a running sum or product", x);
    rn_expect_axis(b, "cumulative", attrs->axis, x->shape.rank);
    rn_add_output(b, node, x->type, x->shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_cumulative_attrs *attrs = node->attrs;
    rn_text_printf(text, "%s axis=%d%s%s", attrs->product ? "product" : "sum", attrs->axis,
                   attrs->exclusive ? " exclusive" : "", attrs->reverse ? " reverse" : "");
}

static size_t scratch_bytes(const rn_node *node)
{
    const rn_cumulative_attrs *attrs = node->attrs;
    return rn_wide_bytes(2 * rn_lanes_along(node->in[0], attrs->axis).inner);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_cumulative_attrs *attrs = node->attrs;
    rn_type type = node->in[0]->type, wide = rn_wide_type(type), out_type = node->out[0]->type;
    rn_expr_op op = attrs->product ? RN_EXPR_MUL : RN_EXPR_ADD;
    rn_lanes lanes = rn_lanes_along(node->in[0], attrs->axis);
    rn_wide *totals = call->scratch, *slice = totals + lanes.inner;
    for (int64_t outer = 0; outer < lanes.outer; outer++) {
        rn_fill_identity(op, type, totals, lanes.inner);
        for (int64_t step = 0; step < lanes.extent; step++) {
            int64_t position = attrs->reverse ? lanes.extent - 1 - step : step;
            int64_t first = (outer * lanes.extent + position) * lanes.inner;
            rn_convert(wide, slice, type, rn_element(type, call->in[0], first), lanes.inner);
            if (!attrs->exclusive)
                rn_combine(op, wide, totals, slice, lanes.inner);
            rn_convert(out_type, rn_element(out_type, call->out[0], first), wide, totals,
                       lanes.inner);
            if (attrs->exclusive)
                rn_combine(op, wide, totals, slice, lanes.inner);
        }
    }
    return RN_OK;
}

const rn_op rn_op_cumulative = {
    .name = "cumulative",
    .attrs_size = sizeof(rn_cumulative_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
};

rn_value *rn_cumulative(rn_builder *b, rn_value *x, const rn_cumulative_attrs *attrs)
{
    rn_cumulative_attrs checked = *attrs;
    checked.axis = rn_check_axis(b, attrs->axis, x->shape.rank);
    return rn_emit(b, &rn_op_cumulative, &checked, &x, 1)->out[0];
}
