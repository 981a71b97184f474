/* product.c: describes convolutions and matmuls alike. */
#include "gpu/mma/product.h"

#include <string.h>

#include "gpu/ring.h"
#include "gpu/variants/dot.h"
#include "gpu/view.h"
#include "ops/blocks.h"
#include "ops/conv.h"
#include "ops/matmul.h"

enum { INPUT, WEIGHTS, BIAS };

static const rn_window_axis one_tap = {.size = 1, .stride = 1, .dilation = 1};

/* ---- Describing ---- */

bool rn_mma_takes(const rn_draft *draft, const rn_value *value)
{
    bool allowed = value->type == RN_F16 || (value->type == RN_F32 && draft->settings->half);
    return rn_caps(draft)->ptx_level >= RN_MMA_PTX_LEVEL && allowed && rn_count(value) > 0;
}

void rn_window_as_image(const rn_window *window, rn_window_axis axes[2])
{
    axes[0] = window->rank == 2 ? window->axes[0] : one_tap;
    axes[1] = window->axes[window->rank - 1];
}

/* Claims the copies before `x`, unless they are what allows wide loads. */
static rn_view choose_view(rn_value *x, bool transposed)
{
    rn_view deepest = rn_view_deepest(x), dense = rn_view_dense(x);
    if (transposed) {
        rn_view_transpose(&deepest);
        rn_view_transpose(&dense);
    }
    bool claims =
        rn_view_has_runs(&deepest, RN_MMA_OCTET) || !rn_view_has_runs(&dense, RN_MMA_OCTET);
    return claims ? deepest : dense;
}

static void read_view(rn_mma_product *product, const rn_view *view)
{
    product->x = view->base;
    product->start = view->start;
    product->channel_stride = view->strides[view->shape.rank - 1];
    rn_ring_view ring;
    bool is_in_ring = rn_find_ring_view(view->base, &ring);
    product->x_type = is_in_ring ? ring.store->type : view->base->type;
    product->gathers = !rn_view_has_runs(view, RN_MMA_OCTET) ||
                       product->channels % RN_MMA_OCTET != 0 ||
                       (is_in_ring && ring.run % RN_MMA_OCTET != 0);
}

static bool describe_conv(const rn_node *node, rn_mma_product *out)
{
    const rn_conv_attrs *attrs = node->attrs;
    int rank = attrs->window.rank;
    out->groups = attrs->groups;
    out->channels = rn_dim(node->in[WEIGHTS], -1);
    out->columns = rn_dim(node->in[WEIGHTS], 0) / attrs->groups;
    if (rank > 2 || (out->groups > 1 && out->channels == 1))
        return false;

    rn_view view = choose_view(node->in[INPUT], false);
    read_view(out, &view);
    out->images = view.shape.dims[0];
    out->image_stride = view.strides[0];
    out->axes[0] = (rn_mma_axis){one_tap, 1, 1, 0};
    for (int k = 0; k < rank; k++) {
        out->axes[2 - rank + k] = (rn_mma_axis){attrs->window.axes[k], view.shape.dims[k + 1],
                                                rn_dim(node->out[0], k + 1), view.strides[k + 1]};
    }
    return true;
}

/* The axes that number a matmul's rows become the images' and the pixels'. */
static bool describe_matmul(const rn_node *node, rn_mma_product *out)
{
    const rn_matmul_attrs *attrs = node->attrs;
    rn_matmul_sizes sizes = rn_matmul_measure(node);
    if (rn_count(node->in[WEIGHTS]) != sizes.k * sizes.n)
        return false;
    out->groups = 1;
    out->channels = sizes.k;
    out->columns = sizes.n;
    out->parts[0].columns_last = !attrs->transpose_b;

    rn_view rows = choose_view(node->in[INPUT], attrs->transpose_a);
    read_view(out, &rows);
    rows.shape.rank--;
    rn_merge_axes(&rows.shape, &rows.strides, 1);
    out->images = rows.shape.dims[0];
    out->image_stride = rows.strides[0];
    for (int k = 0; k < 2; k++) {
        bool exists = k + 1 < rows.shape.rank;
        int64_t extent = exists ? rows.shape.dims[k + 1] : 1;
        out->axes[k] = (rn_mma_axis){one_tap, extent, extent, exists ? rows.strides[k + 1] : 0};
    }
    return rows.shape.rank <= 3;
}

static bool describe(const rn_draft *draft, const rn_node *node, rn_mma_product *out)
{
    if (rn_caps(draft)->ptx_level < RN_MMA_PTX_LEVEL || !node ||
        (node->op != &rn_op_conv && node->op != &rn_op_matmul))
        return false;
    rn_value *weights = node->in[WEIGHTS], *bias = node->in[BIAS];
    if (rn_count(node->in[INPUT]) == 0 || rn_count(weights) == 0 || !rn_is_weight(weights) ||
        rn_made_by(weights, &rn_op_blocks) || (bias && !rn_is_weight(bias)))
        return false;

    *out = (rn_mma_product){.parts = {{weights, bias, false, rn_dim(node->out[0], -1)}},
                            .part_count = 1};
    return node->op == &rn_op_conv ? describe_conv(node, out) : describe_matmul(node, out);
}

static bool takes_as_halves(const rn_draft *draft, const rn_node *node)
{
    return rn_mma_takes(draft, node->in[INPUT]) && rn_mma_takes(draft, node->in[WEIGHTS]);
}

bool rn_mma_describe(const rn_draft *draft, const rn_node *node, rn_mma_product *out)
{
    return describe(draft, node, out) && takes_as_halves(draft, node);
}

/* The weights must be symmetric: the zero point of any others would take a sum of each row. */
static bool pair_bytes(const rn_node *node, rn_mma_product *p)
{
    const rn_conv_attrs *conv = node->attrs;
    const rn_matmul_attrs *matmul = node->attrs;
    bool is_conv = node->op == &rn_op_conv;
    rn_type weight_type = node->in[WEIGHTS]->type;
    p->factors = p->x_type == RN_U8 ? RN_MMA_UNSIGNED : RN_MMA_SIGNED;
    p->x_zero = is_conv ? conv->x_zero : matmul->a_zero;
    bool fits =
        rn_holds_bytes(p->x, p->x_zero) && rn_type_is_byte(weight_type) &&
        (is_conv ? conv->weight_zero : matmul->b_zero) == rn_type_min(weight_type) - INT8_MIN;

    int64_t *counts[] = {&p->channels, &p->start, &p->image_stride, &p->axes[0].stride,
                         &p->axes[1].stride};
    for (size_t i = 0; i < RN_COUNT_OF(counts); i++) {
        fits = fits && *counts[i] / 2 % RN_MMA_OCTET == 0;
        *counts[i] /= 2;
    }
    return fits;
}

bool rn_mma_describe_any(const rn_draft *draft, const rn_node *node, rn_mma_product *out)
{
    if (!describe(draft, node, out))
        return false;
    if (takes_as_halves(draft, node))
        return true;
    rn_ring_view ring;
    if (out->gathers || rn_find_ring_view(out->x, &ring))
        return false;
    out->factors = RN_MMA_BFLOATS;
    bool fits =
        (out->x_type == RN_BF16 && node->in[WEIGHTS]->type == RN_BF16) || pair_bytes(node, out);
    out->x_type = RN_F16;
    return fits;
}

rn_mma_product rn_mma_identity(rn_value *image)
{
    int64_t height = image->shape.rank == 4 ? rn_dim(image, 1) : 1;
    int64_t width = rn_dim(image, -2), columns = rn_dim(image, -1);
    return (rn_mma_product){
        .x = image,
        .x_type = image->type,
        .image_stride = height * width * columns,
        .channel_stride = 1,
        .images = rn_dim(image, 0),
        .axes = {{one_tap, height, height, width * columns}, {one_tap, width, width, columns}},
        .groups = 1,
        .channels = 1,
        .columns = columns,
    };
}

static bool same_axis(const rn_mma_axis *a, const rn_mma_axis *b)
{
    return memcmp(&a->window, &b->window, offsetof(rn_window_axis, same)) == 0 &&
           a->inputs == b->inputs && a->outputs == b->outputs && a->stride == b->stride;
}

bool rn_mma_join(rn_mma_product *product, const rn_mma_product *other)
{
    bool same_rows = product->x == other->x && product->start == other->start &&
                     product->images == other->images &&
                     product->image_stride == other->image_stride &&
                     same_axis(&product->axes[0], &other->axes[0]) &&
                     same_axis(&product->axes[1], &other->axes[1]);
    bool same_terms =
        product->channels == other->channels && product->channel_stride == other->channel_stride;
    if (!same_rows || !same_terms || product->groups != 1 || other->groups != 1 ||
        product->part_count + other->part_count > RN_MMA_MAX_PARTS)
        return false;
    for (int i = 0; i < other->part_count; i++)
        product->parts[product->part_count++] = other->parts[i];
    product->columns += other->columns;
    return true;
}

/* ---- Definitions ---- */

static bool is_padded(const rn_draft *draft, const rn_window_axis *window)
{
    /* Padding may follow from the extent, and then be 0 for some extents only. */
    return window->before > 0 || window->after > 0 || (draft->graph->varies && window->size > 1);
}

static void declare_axis(rn_launch *launch, const rn_mma_axis *axis, bool across)
{
    rn_launch_constant(launch, across ? "TAPS_W" : "TAPS_H", axis->window.size);
    rn_launch_constant(launch, across ? "STRIDE_W" : "STRIDE_H", axis->window.stride);
    rn_launch_constant(launch, across ? "DILATION_W" : "DILATION_H", axis->window.dilation);
    rn_launch_number(launch, across ? "BEFORE_W" : "BEFORE_H", axis->window.before);
    rn_launch_extent(launch, across ? "IN_W" : "IN_H", axis->inputs);
    rn_launch_extent(launch, across ? "OUT_W" : "OUT_H", axis->outputs);
    rn_launch_number(launch, across ? "X_ACROSS" : "X_DOWN", axis->stride);
}

void rn_mma_declare_input(rn_launch *launch, const rn_mma_product *product)
{
    rn_launch_constant(launch, "GROUPS", product->groups);
    rn_launch_constant(launch, "CHANNELS", product->channels);
    rn_launch_constant(launch, "COLUMNS", product->columns);
    rn_launch_constant(launch, "GATHER", product->gathers);
    rn_launch_constant(launch, "TAPS_FIRST", rn_mma_takes_taps_first(product));
    rn_launch_constant(launch, "PADDED",
                       is_padded(launch->draft, &product->axes[0].window) ||
                           is_padded(launch->draft, &product->axes[1].window));
    rn_launch_number(launch, "X_START", product->start);
    rn_launch_number(launch, "X_IMAGE", product->image_stride);
    rn_launch_extent(launch, "X_CHANNEL", product->channel_stride);
    declare_axis(launch, &product->axes[0], false);
    declare_axis(launch, &product->axes[1], true);
    if (product->factors == RN_MMA_HALVES) {
        rn_launch_read_in_place(launch, "x", product->x);
        return;
    }
    rn_launch_constant(launch, "FACTORS", product->factors);
    rn_launch_constant(launch, "X_FILL", rn_mma_fills(product) ? (uint8_t)product->x_zero : 0);
    rn_launch_read_as(launch, "x", product->x, RN_F16);
}
