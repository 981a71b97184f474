/* conv.c: convolution as a product whose rows are windows of the input, read where they lie.
 *
 * The input is first copied if it needs padding, another type or another layout. Every window then
 * has its taps at the same offsets. Where padding would cost more than an address for each tap, the
 * input stays as it is, and taps beyond its edges are left out. */
#include "ops/conv.h"
#include "cpu/drivers.h"
#include "cpu/gemm.h"

/* The part of the padded input that windows reach. False if that is mostly memory that no tap
 * reads, as with a vast dilation. */
static bool padded_shape(const rn_node *node, rn_shape *shape)
{
    enum { MAX_WASTE = 16, HARMLESS_ELEMENTS = 1 << 20 };
    const rn_window *window = &((const rn_conv_attrs *)node->attrs)->window;
    *shape = node->in[0]->shape;
    double count = (double)rn_dim(node->in[0], 0) * (double)rn_dim(node->in[0], -1);
    double read = count * (double)rn_window_taps(window);
    for (int k = 0; k < window->rank; k++) {
        const rn_window_axis *axis = &window->axes[k];
        int64_t outputs = rn_dim(node->out[0], k + 1);
        shape->dims[k + 1] = rn_max_i64(shape->dims[k + 1] + axis->before,
                                        (outputs - 1) * axis->stride + rn_window_span(axis));
        count *= (double)shape->dims[k + 1];
        read *= (double)outputs;
    }
    return count <= MAX_WASTE * (read + (double)rn_count(node->in[0])) + HARMLESS_ELEMENTS &&
           count <= (double)RN_MAX_ELEMENTS;
}

static void clear_padding(rn_cpu_draft *d, rn_cpu_view *inner, const rn_shape *padded, int32_t zero)
{
    const rn_window *window = &((const rn_conv_attrs *)d->node->attrs)->window;
    const rn_cpu_view zeros = {RN_NO_OPERAND, inner->type};
    rn_shape side = *padded;
    for (int k = 1; k <= window->rank; k++) {
        int64_t before = window->axes[k - 1].before, extent = rn_dim(d->node->in[0], k);
        side.dims[k] = before;
        rn_cpu_move(d, &side, inner, &zeros, zero);
        inner->offset += before * inner->strides[k];

        rn_cpu_view after = *inner;
        after.offset += extent * after.strides[k];
        side.dims[k] = padded->dims[k] - before - extent;
        rn_cpu_move(d, &side, &after, &zeros, zero);
        side.dims[k] = extent;
    }
}

static rn_cpu_view read_padded(rn_cpu_draft *d, const rn_shape *padded, const rn_cpu_panels *panels)
{
    rn_value *x = d->node->in[0];
    if (rn_shape_equal(padded, &x->shape))
        return rn_cpu_read_rows(d, x, padded->rank - 1, panels);

    rn_cpu_view whole = rn_cpu_rows_scratch(d, panels->row_type, padded), inner = whole;
    clear_padding(d, &inner, padded, panels->row_zero);
    rn_cpu_move_source(d, x, &inner, panels);
    return whole;
}

/* Makes the rows of a view dense along its last two axes, so that neighbouring taps are one run. */
static rn_cpu_view join_taps(rn_cpu_draft *d, rn_cpu_view view, const rn_shape *shape)
{
    int last = shape->rank - 1;
    bool backwards = false;
    for (int k = 0; k < last; k++)
        backwards |= view.strides[k] < 0;
    if (view.strides[last - 1] == shape->dims[last] && !backwards)
        return view;
    rn_cpu_view dense = rn_cpu_rows_scratch(d, view.type, shape);
    rn_cpu_move(d, shape, &dense, &view, 0);
    return dense;
}

/* The taps along the first `axes` spatial axes. */
static rn_walk walk_taps(const rn_node *node, const rn_cpu_view *x, int axes)
{
    const rn_window *window = &((const rn_conv_attrs *)node->attrs)->window;
    rn_walk taps = {{axes}};
    for (int k = 0; k < axes; k++) {
        taps.shape.dims[k] = window->axes[k].size;
        taps.strides[k] =
            window->axes[k].size > 1 ? window->axes[k].dilation * x->strides[k + 1] : 0;
    }
    return axes > 0 ? taps : rn_cpu_line(1, 0);
}

static const ptrdiff_t *list_runs(rn_cpu_draft *d, const rn_cpu_view *x, int axes, int64_t count)
{
    const rn_walk taps = walk_taps(d->node, x, axes);
    ptrdiff_t *runs = rn_draft_alloc(d->draft, (size_t)count * sizeof *runs);
    for (int64_t i = 0; i < count && runs; i++)
        runs[i] = rn_cpu_offset(&taps, i) * (int64_t)rn_type_size(x->type);
    return runs;
}

static rn_walk walk_windows(const rn_node *node, const rn_cpu_view *x)
{
    const rn_window *window = &((const rn_conv_attrs *)node->attrs)->window;
    rn_shape outputs = node->out[0]->shape;
    outputs.rank--;
    int64_t strides[RN_MAX_RANK] = {x->strides[0]};
    for (int k = 1; k < outputs.rank; k++)
        strides[k] = outputs.dims[k] > 1 ? x->strides[k] * window->axes[k - 1].stride : 0;
    return rn_walk_strided(&outputs, strides);
}

/* Reads the windows where they lie in a stream's ring, if that holds them and no padding is due. */
static bool read_ring(rn_cpu_draft *d, rn_cpu_gemm *gemm, const rn_shape *padded, int run_axes)
{
    const rn_value *x = d->node->in[0];
    const rn_cpu_view dense = rn_cpu_dense(RN_NO_OPERAND, x->type, padded);
    const rn_walk runs = walk_taps(d->node, &dense, run_axes);
    gemm->rows = walk_windows(d->node, &dense);
    return rn_shape_equal(padded, &x->shape) &&
           rn_cpu_read_rows_in_ring(d, gemm, x, &runs, gemm->panels.run_length);
}

/* Whether to leave out taps rather than pad the input. */
static bool prefers_masks(const rn_cpu_draft *d, const rn_shape *padded)
{
    enum { MAX_TAPS = 64, MIN_DEPTH = 16, ELEMENTS_PER_ADDRESS = 8 };
    const rn_node *node = d->node;
    const rn_conv_attrs *attrs = node->attrs;
    int64_t taps = rn_window_taps(&attrs->window);
    int64_t windows = rn_count(node->out[0]) / rn_dim(node->out[0], -1);
    rn_ring_view ring; /* padding takes its frames straight from there */
    return !rn_shape_equal(padded, &node->in[0]->shape) && taps <= MAX_TAPS &&
           !rn_find_ring_view(node->in[0], &ring) && rn_dim(node->in[1], -1) >= MIN_DEPTH &&
           rn_shape_count(padded) / windows > taps * attrs->groups * ELEMENTS_PER_ADDRESS;
}

/* The taps that meet the input along axis `k`, for output position `at`, as bits. */
static uint64_t taps_inside(const rn_node *node, int k, int64_t at)
{
    const rn_window *window = &((const rn_conv_attrs *)node->attrs)->window;
    const rn_window_axis *axis = &window->axes[k];
    int64_t first, count = rn_window_taps_within(axis, at, 0, rn_dim(node->in[0], k + 1), &first);
    uint64_t mask = 0;
    int64_t inner = 1;
    for (int later = k + 1; later < window->rank; later++)
        inner *= window->axes[later].size;
    for (int64_t tap = 0, taps = rn_window_taps(window); tap < taps; tap++) {
        int64_t along = tap / inner % axis->size;
        mask |= (uint64_t)(along >= first && along < first + count) << tap;
    }
    return mask;
}

/* Gives each window of an image its mask, and moves the windows back by their padding. */
static void mask_windows(rn_cpu_draft *d, const rn_cpu_view *x, rn_cpu_gemm *gemm)
{
    const rn_window *window = &((const rn_conv_attrs *)d->node->attrs)->window;
    const rn_shape *out = &d->node->out[0]->shape;
    gemm->mask_count = rn_shape_product(out, 1, window->rank + 1);
    uint64_t *masks = rn_draft_alloc(d->draft, (size_t)gemm->mask_count * sizeof *masks);
    if (!(gemm->masks = masks))
        return;
    masks[0] = UINT64_MAX;
    for (int k = window->rank - 1; k >= 0; k--) {
        int64_t known = rn_shape_product(out, k + 2, window->rank + 1);
        for (int64_t at = out->dims[k + 1] - 1; at >= 0; at--) {
            uint64_t inside = taps_inside(d->node, k, at);
            for (int64_t i = 0; i < known; i++)
                masks[at * known + i] = masks[i] & inside;
        }
        gemm->offset -= window->axes[k].before * x->strides[k + 1];
    }
}

/* Where a vector of channels holds several whole groups, one product serves them all. */
static bool add_small_groups(rn_cpu_draft *d, const rn_shape *padded)
{
    const rn_node *node = d->node;
    const rn_conv_attrs *attrs = node->attrs;
    rn_value *weights = node->in[1];
    const int64_t lanes = d->kernels->lanes, group = rn_dim(weights, -1);
    const int64_t channels = rn_dim(weights, 0);
    if (!rn_type_is_float(node->in[0]->type) || channels != attrs->groups * group ||
        group >= lanes || lanes % group != 0 || channels % lanes != 0)
        return false;

    rn_cpu_begin(d, "grouped gemm");
    rn_cpu_view stored = rn_cpu_read_weights(d, weights);
    rn_cpu_gemm gemm = {.batches = rn_cpu_line(channels / lanes, lanes),
                        .panels = rn_cpu_pack_small_groups(d, weights, &stored),
                        .matrices = rn_cpu_line(channels / lanes, 1),
                        .side_by_side = true};
    rn_cpu_view x = read_padded(d, padded, &gemm.panels);
    gemm.operand = x.operand, gemm.offset = x.offset;
    gemm.rows = walk_windows(node, &x);
    gemm.runs = list_runs(d, &x, attrs->window.rank, gemm.panels.run_count);
    gemm.epilogue = rn_cpu_plan_epilogue(d);
    rn_cpu_add_gemm(d, &gemm);
    return true;
}

bool rn_cpu_conv(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    const rn_conv_attrs *attrs = node->attrs;
    if (!rn_cpu_can_multiply(node, attrs->x_zero, attrs->weight_zero, attrs->sum_type))
        return false;
    if (rn_cpu_depthwise(d) || rn_cpu_winograd(d))
        return true;
    rn_shape padded;
    if (!padded_shape(node, &padded))
        return false;
    if (add_small_groups(d, &padded))
        return true;

    rn_value *weights = node->in[1];
    const rn_window_axis *last = &attrs->window.axes[attrs->window.rank - 1];
    int64_t taps = rn_window_taps(&attrs->window), channels = rn_dim(weights, -1);
    int64_t joined = attrs->groups == 1 && last->dilation == 1 ? last->size : 1;
    int64_t columns = rn_dim(weights, 0) / attrs->groups;
    rn_cpu_begin(d, taps == 1 ? "gemm" : "window gemm");

    rn_cpu_view stored = rn_cpu_read_weights(d, weights);
    rn_cpu_matrices matrices = {.matrices = rn_cpu_line(attrs->groups, columns * taps * channels),
                                .columns = columns,
                                .column_stride = taps * channels,
                                .run_count = taps / joined,
                                .run_length = joined * channels,
                                .row_stride = 1,
                                .zero = attrs->weight_zero,
                                .row_zero = attrs->x_zero,
                                .row_type = node->in[0]->type};
    bool masked = prefers_masks(d, &padded) && rn_cpu_takes_float_panels(d, weights, &matrices);
    if (masked)
        joined = 1, matrices.run_count = taps, matrices.run_length = channels;
    rn_cpu_gemm gemm = {.batches = rn_cpu_line(attrs->groups, channels),
                        .panels = rn_cpu_pack_panels(d, weights, &stored, &matrices),
                        .matrices = rn_cpu_line(attrs->groups, 1),
                        .side_by_side = true};
    int run_axes = attrs->window.rank - (joined > 1);
    if (!read_ring(d, &gemm, &padded, run_axes)) {
        rn_cpu_view x = read_padded(d, masked ? &node->in[0]->shape : &padded, &gemm.panels);
        if (taps > 1 && !masked)
            x = join_taps(d, x, &padded);
        gemm.operand = x.operand;
        gemm.offset = x.offset;
        gemm.rows = walk_windows(node, &x);
        gemm.runs = list_runs(d, &x, run_axes, matrices.run_count);
        if (masked)
            mask_windows(d, &x, &gemm);
    }
    gemm.epilogue = rn_cpu_plan_epilogue(d);
    rn_cpu_add_gemm(d, &gemm);
    return true;
}
