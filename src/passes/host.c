/* host.c: rules that bring a node into a form for which the CPU has a faster kernel. */
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/softmax.h"
#include "passes/match.h"
#include "passes/rewrite.h"

/* ---- Transposed convolutions ---- */

/* Along an axis, `stride` neighbouring outputs are a block, and each is one of its phases. If the
 * stride divides the size, a block is a plain convolution's output, with its phases as channels. */
static bool window_of_blocks(rn_window *window)
{
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis old = window->axes[k];
        int64_t size = old.size / old.stride;
        if (old.dilation != 1 || old.size % old.stride != 0 || old.before < 0 || old.after < 0)
            return false;
        window->axes[k] = (rn_window_axis){size, 1, 1, size - 1 - old.before / old.stride,
                                           size - 1 - old.after / old.stride};
        if (window->axes[k].before < 0 || window->axes[k].after < 0)
            return false;
    }
    return 2 * window->rank + 2 <= RN_MAX_RANK;
}

/* Blocks at the edges multiply padding. That must cost less than summing each output's products. */
static bool blocks_pay(const rn_node *deconv, const rn_window *window)
{
    enum { PRODUCTS_PER_CYCLE = 24, CYCLES_PER_PIXEL = 100, SUMS_PER_CYCLE = 4 };
    const rn_value *x = deconv->in[0], *y = deconv->out[0];
    double blocks = (double)rn_dim(x, 0);
    for (int k = 0; k < window->rank; k++)
        blocks *= (double)rn_window_outputs(&window->axes[k], rn_dim(x, k + 1));
    double extra = blocks - (double)rn_count(x) / (double)rn_dim(x, -1);
    double summing =
        CYCLES_PER_PIXEL / (double)rn_dim(y, -1) + (double)rn_window_taps(window) / SUMS_PER_CYCLE;
    return extra * (double)rn_count(deconv->in[1]) / PRODUCTS_PER_CYCLE <=
           summing * (double)rn_count(y);
}

/* From [M, taps..., C] to [phases... * M, taps of blocks..., C]. */
static rn_value *weights_of_blocks(rn_builder *b, rn_value *weights, const rn_window *window)
{
    const int rank = window->rank;
    rn_shape split = {.rank = 2 * rank + 2}, joined = weights->shape;
    int order[RN_MAX_RANK];
    rn_axes taps = 0;
    split.dims[0] = rn_dim(weights, 0), order[rank] = 0;
    split.dims[2 * rank + 1] = rn_dim(weights, -1), order[2 * rank + 1] = 2 * rank + 1;
    for (int k = 0; k < rank; k++) {
        split.dims[2 * k + 1] = joined.dims[k + 1] = window->axes[k].size / window->axes[k].stride;
        split.dims[2 * k + 2] = window->axes[k].stride;
        joined.dims[0] *= window->axes[k].stride;
        order[k] = 2 * k + 2, order[rank + 1 + k] = 2 * k + 1;
        taps |= rn_axis(2 * k + 1);
    }
    rn_value *flipped = rn_flip(b, rn_reshape(b, weights, split), taps);
    return rn_reshape(b, rn_transpose(b, flipped, order), joined);
}

/* From [N, blocks..., phases... * M] to the deconv's output. */
static rn_value *spread_phases(rn_builder *b, rn_value *blocks, const rn_node *deconv)
{
    const rn_window *window = &((const rn_conv_attrs *)deconv->attrs)->window;
    const int rank = window->rank;
    rn_copy_attrs crop = rn_copy_identity(&deconv->out[0]->shape);
    rn_shape split = blocks->shape, joined = crop.shape;
    int order[RN_MAX_RANK] = {0};
    split.rank = 2 * rank + 2;
    split.dims[2 * rank + 1] = rn_dim(deconv->out[0], -1), order[2 * rank + 1] = 2 * rank + 1;
    for (int k = 0; k < rank; k++) {
        split.dims[rank + 1 + k] = window->axes[k].stride;
        joined.dims[k + 1] = rn_dim(blocks, k + 1) * window->axes[k].stride;
        order[2 * k + 1] = k + 1, order[2 * k + 2] = rank + 1 + k;
        crop.start[k + 1] = window->axes[k].before % window->axes[k].stride;
    }
    rn_value *spread = rn_transpose(b, rn_reshape(b, blocks, split), order);
    return rn_copy(b, rn_reshape(b, spread, joined), &crop);
}

/* deconv(x) = spread(conv(x)), which needs no memory for the products of each tap. */
static rn_value *deconv_by_blocks(rn_builder *b, const rn_node *deconv)
{
    const rn_conv_attrs *old = deconv->attrs;
    rn_conv_attrs attrs = *old;
    rn_value *x = deconv->in[0], *bias = deconv->in[2];
    if (attrs.groups != 1 || !deconv->in[1]->constant || rn_count(x) == 0 ||
        !window_of_blocks(&attrs.window) || !blocks_pay(deconv, &attrs.window))
        return NULL;
    rn_value *weights = weights_of_blocks(b, deconv->in[1], &old->window);
    if (bias)
        bias = rn_tile(b, bias, (int64_t[]){rn_dim(weights, 0) / rn_count(bias)});
    return spread_phases(b, rn_conv(b, x, weights, bias, &attrs), deconv);
}

/* ---- Work along lines ---- */

/* The kernels take neighbouring axes, so the first run of them is reduced apart from the rest. */
static rn_value *reduce_in_turns(rn_builder *b, const rn_node *reduce)
{
    const rn_reduce_attrs *attrs = reduce->attrs;
    rn_value *x = reduce->in[0];
    if (!rn_types_mix(x->type, RN_F32) || attrs->kind == RN_REDUCE_PRODUCT || rn_count(x) == 0)
        return NULL;
    rn_axes first = 0, later = 0;
    bool past_first = false;
    for (int k = 0; k < x->shape.rank; k++) {
        if (rn_dim(x, k) == 1)
            continue;
        if (rn_axes_has(attrs->axes, k))
            *(past_first ? &later : &first) |= rn_axis(k);
        else
            past_first = first != 0;
    }
    return later ? rn_reduce(b, rn_reduce(b, x, attrs->kind, first), attrs->kind, later) : NULL;
}

/* Many rows that fill little of a vector, as the parts of complex numbers do, are quicker as
 * columns. Returns x as such columns, or NULL. */
static rn_value *short_rows_as_columns(rn_builder *b, rn_value *x, rn_axes axes)
{
    enum { MAX_LENGTH = 4, MIN_ELEMENTS = 512 };
    if (x->type != RN_F32 || rn_count(x) < MIN_ELEMENTS || axes != rn_axis(x->shape.rank - 1) ||
        rn_dim(x, -1) == 1 || rn_dim(x, -1) > MAX_LENGTH)
        return NULL;
    return rn_move_axis(b, rn_reshape(b, x, RN_SHAPE(-1, rn_dim(x, -1))), 1, 0);
}

static rn_value *reduce_short_rows(rn_builder *b, const rn_node *reduce)
{
    rn_reduce_attrs attrs = *(const rn_reduce_attrs *)reduce->attrs;
    rn_value *columns = short_rows_as_columns(b, reduce->in[0], attrs.axes);
    attrs.axes = rn_axis(0);
    return columns ? rn_reshape(b, rn_remake(b, reduce, &attrs, &columns), reduce->out[0]->shape)
                   : NULL;
}

static rn_value *softmax_short_rows(rn_builder *b, const rn_node *softmax)
{
    const rn_softmax_attrs *attrs = softmax->attrs;
    rn_value *columns = short_rows_as_columns(b, softmax->in[0], rn_axis(attrs->axis));
    if (!columns)
        return NULL;
    rn_value *rows = rn_move_axis(b, rn_softmax(b, columns, 0, attrs->log), 0, 1);
    return rn_reshape(b, rows, softmax->out[0]->shape);
}

const rn_rule rn_host_rules[] = {
    {&rn_op_deconv, deconv_by_blocks},
    {&rn_op_reduce, reduce_in_turns},
    {&rn_op_reduce, reduce_short_rows},
    {&rn_op_softmax, softmax_short_rows},
    {0},
};
