/* norm.c: normalisation, in three passes: means, variances, results. */
#include "ops/norm.h"

#include <math.h>
#include <string.h>

#include "ops/rules.h"
#include "ops/writer.h"

#define FLOPS_PER_ELEMENT 6

static void infer(rn_builder *b, rn_node *node)
{
    const rn_norm_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 1, 1);
    const rn_value *x = node->in[0];
    rn_expect_float(b, "a normalisation's input", x);
    rn_expect_axes(b, "norm", attrs->axes, x->shape.rank);
    rn_add_output(b, node, x->type, x->shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_norm_attrs *attrs = node->attrs;
    rn_text_printf(text, "axes=0x%x epsilon=%.17g%s", (unsigned)attrs->axes, attrs->epsilon,
                   attrs->centered ? " centered" : "");
}

/* One element for each set of elements that is normalised together. */
static rn_shape group_shape(const rn_node *node)
{
    const rn_norm_attrs *attrs = node->attrs;
    rn_shape shape = node->in[0]->shape;
    for (int k = 0; k < shape.rank; k++)
        if (rn_axes_has(attrs->axes, k))
            shape.dims[k] = 1;
    return shape;
}

static size_t scratch_bytes(const rn_node *node)
{
    rn_shape groups = group_shape(node);
    return rn_wide_bytes(2 * rn_shape_count(&groups));
}

/* Steps through the elements in order, and returns the group of each. */
static int64_t next_group(const rn_walk *walk, int64_t *index)
{
    int64_t group = rn_offset_of(index, walk->strides, walk->shape.rank);
    rn_next_index(&walk->shape, index);
    return group;
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_norm_attrs *attrs = node->attrs;
    const rn_value *x = node->in[0];
    rn_shape shape = group_shape(node);
    rn_walk walk = rn_walk_broadcast(&shape, &x->shape);
    int64_t groups = rn_shape_count(&shape), count = rn_count(x), index[RN_MAX_RANK] = {0};
    double members = (double)count / (double)groups;
    double *means = memset(call->scratch, 0, scratch_bytes(node)), *spreads = means + groups;

    for (int64_t i = 0; attrs->centered && i < count; i++)
        means[next_group(&walk, index)] += rn_load_float(x->type, call->in[0], i);
    for (int64_t group = 0; group < groups; group++)
        means[group] /= members;

    for (int64_t i = 0; i < count; i++) {
        int64_t group = next_group(&walk, index);
        double deviation = rn_load_float(x->type, call->in[0], i) - means[group];
        spreads[group] += deviation * deviation;
    }
    for (int64_t group = 0; group < groups; group++)
        spreads[group] = sqrt(spreads[group] / members + attrs->epsilon);

    rn_writer writer;
    rn_writer_start(&writer, node, call);
    for (int64_t i = 0; i < count; i++) {
        int64_t group = next_group(&walk, index);
        double result = (rn_load_float(x->type, call->in[0], i) - means[group]) / spreads[group];
        rn_writer_put(&writer, RN_F64, &result, 1);
    }
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return FLOPS_PER_ELEMENT * (double)rn_count(node->in[0]);
}

const rn_op rn_op_norm = {
    .name = "norm",
    .attrs_size = sizeof(rn_norm_attrs),
    .takes_epilogue = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

rn_value *rn_norm(rn_builder *b, rn_value *x, const rn_norm_attrs *attrs)
{
    return rn_emit(b, &rn_op_norm, attrs, &x, 1)->out[0];
}
