/* softmax.c: softmax and its logarithm. */
#include "ops/softmax.h"

#include <math.h>

#include "ops/rules.h"
#include "ops/writer.h"

#define FLOPS_PER_ELEMENT 5

static void infer(rn_builder *b, rn_node *node)
{
    const rn_softmax_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_expect_float(b, "softmax's input", x);
    rn_expect_axis(b, "softmax", attrs->axis, x->shape.rank);
    rn_add_output(b, node, x->type, x->shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_softmax_attrs *attrs = node->attrs;
    rn_text_printf(text, "axis=%d%s", attrs->axis, attrs->log ? " log" : "");
}

static size_t scratch_bytes(const rn_node *node)
{
    const rn_softmax_attrs *attrs = node->attrs;
    rn_lanes lanes = rn_lanes_along(node->in[0], attrs->axis);
    return rn_wide_bytes(lanes.extent * lanes.inner);
}

static void softmax_lane(double *x, int64_t length, int64_t stride, bool logarithm)
{
    int64_t end = length * stride;
    double largest = -INFINITY, peaks = 0, rest = 0;
    for (int64_t i = 0; i < end; i += stride)
        largest = x[i] > largest ? x[i] : largest;
    for (int64_t i = 0; i < end; i += stride) {
        double shifted = x[i] - largest, power = exp(shifted);
        x[i] = logarithm ? shifted : power;
        *(shifted == 0 ? &peaks : &rest) += power;
    }
    /* Added to 1, a small rest would be lost, and a likely class's logarithm would be 0. */
    double sum = peaks + rest, log_sum = log1p(peaks - 1 + rest);
    for (int64_t i = 0; i < end; i += stride)
        x[i] = logarithm ? x[i] - log_sum : x[i] / sum;
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_softmax_attrs *attrs = node->attrs;
    rn_type type = node->in[0]->type;
    rn_lanes lanes = rn_lanes_along(node->in[0], attrs->axis);
    int64_t size = lanes.extent * lanes.inner;
    double *slab = call->scratch;
    rn_writer writer;
    rn_writer_start(&writer, node, call);
    for (int64_t outer = 0; outer < lanes.outer; outer++) {
        rn_convert(RN_F64, slab, type, rn_element(type, call->in[0], outer * size), size);
        for (int64_t inner = 0; inner < lanes.inner; inner++)
            softmax_lane(slab + inner, lanes.extent, lanes.inner, attrs->log);
        rn_writer_put(&writer, RN_F64, slab, size);
    }
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return FLOPS_PER_ELEMENT * (double)rn_count(node->in[0]);
}

const rn_op rn_op_softmax = {
    .name = "softmax",
    .attrs_size = sizeof(rn_softmax_attrs),
    .takes_epilogue = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

rn_value *rn_softmax(rn_builder *b, rn_value *x, int axis, bool log)
{
    rn_softmax_attrs attrs = {rn_check_axis(b, axis, x->shape.rank), log};
    return rn_emit(b, &rn_op_softmax, &attrs, &x, 1)->out[0];
}
