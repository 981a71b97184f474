/* conv.c: convolution and its transpose. They differ only in which pixel a tap meets. */
#include "ops/conv.h"

#include <inttypes.h>

#include "ops/products.h"
#include "ops/rules.h"
#include "ops/writer.h"

static rn_shape spread_shape(rn_builder *b, const rn_window *window, const rn_value *x)
{
    rn_window_check(b, window);
    rn_expect_rank(b, "deconv's input", x, window->rank + 2);
    rn_shape shape = x->shape;
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis *axis = &window->axes[k];
        int64_t last = rn_check_product(b, shape.dims[k + 1] - 1, axis->stride);
        shape.dims[k + 1] =
            rn_check_sum(b, last, rn_window_span(axis) - axis->before - axis->after);
        rn_require(b, shape.dims[k + 1] >= 0, "padding exceeds the output on spatial axis %d", k);
    }
    return shape;
}

static void check_weights(rn_builder *b, const rn_conv_attrs *attrs, const rn_value *x,
                          const rn_value *weights)
{
    rn_expect_rank(b, "the weights", weights, x->shape.rank);
    int64_t channels = rn_dim(x, -1), filters = rn_dim(weights, 0), groups = attrs->groups;
    rn_require(b, groups >= 1 && channels % groups == 0 && filters % groups == 0,
               "cannot split %" PRId64 " input and %" PRId64 " output channels into %" PRId64
               " groups",
               channels, filters, groups);
    rn_require(b, rn_dim(weights, -1) == channels / groups,
               "the weights take %" PRId64 " channels a group, but the input has %" PRId64,
               rn_dim(weights, -1), channels / groups);
    for (int k = 0; k < attrs->window.rank; k++)
        rn_require(b, rn_dim(weights, k + 1) == attrs->window.axes[k].size,
                   "the window has %" PRId64 " taps on spatial axis %d, but the weights %" PRId64,
                   attrs->window.axes[k].size, k, rn_dim(weights, k + 1));
}

static void infer(rn_builder *b, rn_node *node)
{
    const rn_conv_attrs *attrs = node->attrs;
    rn_type type = rn_product_type(b, node, attrs->x_zero || attrs->weight_zero, attrs->sum_type);
    const rn_value *x = node->in[0], *weights = node->in[1];
    rn_shape shape = node->op == &rn_op_conv ? rn_window_slide(b, &attrs->window, x)
                                             : spread_shape(b, &attrs->window, x);
    check_weights(b, attrs, x, weights);
    if (node->in[2])
        rn_expect_shape(b, "the bias", node->in[2], RN_SHAPE(rn_dim(weights, 0)));
    shape.dims[shape.rank - 1] = rn_dim(weights, 0);
    rn_add_output(b, node, type, shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_conv_attrs *attrs = node->attrs;
    rn_window_describe(&attrs->window, text);
    rn_text_printf(text, " groups=%" PRId64, attrs->groups);
    rn_product_describe(node, attrs->x_zero, attrs->weight_zero, attrs->sum_type, text);
}

static size_t scratch_bytes(const rn_node *node)
{
    return rn_wide_bytes(rn_dim(node->out[0], -1) + rn_dim(node->in[0], -1));
}

/* The input pixel that `tap` joins to the output pixel at `index`, or -1 if there is none. */
static int64_t source_pixel(const rn_node *node, const int64_t *index, const int64_t *tap)
{
    const rn_window *window = &((const rn_conv_attrs *)node->attrs)->window;
    int64_t pixel = index[0];
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis *axis = &window->axes[k];
        int64_t shift = tap[k] * axis->dilation - axis->before, output = index[k + 1],
                position = -1;
        if (node->op == &rn_op_conv)
            position = output * axis->stride + shift;
        else if ((output - shift) % axis->stride == 0)
            position = (output - shift) / axis->stride;
        int64_t extent = rn_dim(node->in[0], k + 1);
        if (position < 0 || position >= extent)
            return -1;
        pixel = pixel * extent + position;
    }
    return pixel;
}

/* Adds all taps of the output pixel at `index` to `sums`, which has room for a pixel after it. */
static void add_taps(const rn_node *node, const rn_call *call, const int64_t *index, rn_wide *sums)
{
    const rn_conv_attrs *attrs = node->attrs;
    rn_factor x = {node->in[0]->type, call->in[0], attrs->x_zero};
    rn_factor weights = {node->in[1]->type, call->in[1], attrs->weight_zero};
    int64_t channels = rn_dim(node->in[0], -1), filters = rn_dim(node->in[1], 0);
    int64_t depth = channels / attrs->groups, group_filters = filters / attrs->groups;
    rn_wide *pixel = sums + filters;

    rn_shape sizes = {attrs->window.rank};
    for (int k = 0; k < sizes.rank; k++)
        sizes.dims[k] = attrs->window.axes[k].size;
    int64_t taps = rn_shape_count(&sizes), tap[RN_MAX_RANK] = {0};
    for (int64_t t = 0; t < taps; t++, rn_next_index(&sizes, tap)) {
        int64_t source = source_pixel(node, index, tap);
        if (source < 0)
            continue;
        rn_factor_read(&x, source * channels, channels, pixel);
        for (int64_t group = 0; group < attrs->groups; group++)
            for (int64_t m = group * group_filters; m < (group + 1) * group_filters; m++)
                rn_add_dot(&sums[m], pixel + group * depth, &weights, (m * taps + t) * depth,
                           depth);
    }
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    rn_shape pixels = node->out[0]->shape;
    int64_t filters = pixels.dims[--pixels.rank], index[RN_MAX_RANK] = {0};
    rn_type sum_type = rn_sum_type(&(rn_factor){node->in[0]->type});
    rn_writer writer;
    rn_writer_start(&writer, node, call);
    do {
        rn_start_sums(node, call, call->scratch, filters);
        if (rn_count(node->in[0]) > 0)
            add_taps(node, call, index, call->scratch);
        rn_writer_put(&writer, sum_type, call->scratch, filters);
    } while (rn_next_index(&pixels, index));
    return RN_OK;
}

/* Each weight is used once for every output pixel of a conv, or input pixel of a deconv. */
static double flops(const rn_node *node)
{
    const rn_shape *shape = node->op == &rn_op_conv ? &node->out[0]->shape : &node->in[0]->shape;
    return 2.0 * (double)rn_shape_product(shape, 0, shape->rank - 1) *
           (double)rn_count(node->in[1]);
}

/* The reference kernel tries every tap at every output pixel. */
static double deconv_work(const rn_node *node)
{
    const rn_shape *shape = &node->out[0]->shape;
    double tries = (double)rn_shape_product(shape, 0, shape->rank - 1) *
                   (double)rn_window_taps(&((const rn_conv_attrs *)node->attrs)->window);
    return flops(node) + tries;
}

const rn_op rn_op_conv = {
    .name = "conv",
    .attrs_size = sizeof(rn_conv_attrs),
    .takes_epilogue = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

const rn_op rn_op_deconv = {
    .name = "deconv",
    .attrs_size = sizeof(rn_conv_attrs),
    .takes_epilogue = true,
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .reference_work = deconv_work,
    .flops = flops,
};

rn_value *rn_conv(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias,
                  const rn_conv_attrs *attrs)
{
    return rn_emit(b, &rn_op_conv, attrs, (rn_value *[]){x, weights, bias}, 3)->out[0];
}

rn_value *rn_deconv(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias,
                    const rn_conv_attrs *attrs)
{
    return rn_emit(b, &rn_op_deconv, attrs, (rn_value *[]){x, weights, bias}, 3)->out[0];
}
