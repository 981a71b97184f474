/* product.c: describes convolutions and matmuls alike, and packs their weights. */
#include "gpu/mma/product.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/half.h"
#include "gpu/ring.h"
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

bool rn_mma_describe(const rn_draft *draft, const rn_node *node, rn_mma_product *out)
{
    if (!node || (node->op != &rn_op_conv && node->op != &rn_op_matmul))
        return false;
    rn_value *weights = node->in[WEIGHTS], *bias = node->in[BIAS];
    if (!rn_mma_takes(draft, node->in[INPUT]) || !rn_mma_takes(draft, weights) ||
        !rn_is_weight(weights) || rn_made_by(weights, &rn_op_blocks) ||
        (bias && !rn_is_weight(bias)))
        return false;

    *out = (rn_mma_product){.parts = {{weights, bias, false, rn_dim(node->out[0], -1)}},
                            .part_count = 1};
    return node->op == &rn_op_conv ? describe_conv(node, out) : describe_matmul(node, out);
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

/* ---- Packing ---- */

/* Where channels lie far apart, as in a planar image, the sum goes through taps fastest. */
static bool takes_taps_first(const rn_mma_product *product)
{
    return product->gathers && product->channel_stride != 1;
}

static int64_t padded_columns(const rn_mma_product *product)
{
    return rn_round_up(product->columns, RN_MMA_TILE_COLUMNS);
}

/* The place of a column of the result among those of all groups, each padded to whole tiles. */
static int64_t packed_column(const rn_mma_product *product, int64_t column)
{
    return column / product->columns * padded_columns(product) + column % product->columns;
}

/* Where a term of a tile's first column goes among a step's halves. A lane has 8 terms, for two
 * instructions, each of which takes two pairs of them from each of the lane's two columns. */
static int place_in_step(const rn_mma_product *product, int term)
{
    int lane = product->gathers ? term % 4 : term / RN_MMA_OCTET;
    int own = product->gathers ? term / 4 : term % RN_MMA_OCTET;
    return (own / 4 * RN_WARP_SIZE + lane) * RN_MMA_OCTET + own / 2 % 2 * 4 + own % 2;
}

static uint16_t half_at(rn_type type, const void *data, int64_t index)
{
    return type == RN_F16 ? ((const uint16_t *)data)[index]
                          : rn_f16_from_float(((const float *)data)[index]);
}

static void pack_part(const rn_mma_product *product, const rn_mma_part *part, const void *source,
                      int64_t first_column, uint16_t *packed)
{
    const int64_t step_halves = RN_MMA_STEP * RN_MMA_TILE_COLUMNS, steps = rn_mma_steps(product);
    const int64_t taps = rn_mma_taps(product), terms = taps * product->channels;
    const bool taps_first = takes_taps_first(product);
    int places[RN_MMA_STEP];
    for (int term = 0; term < RN_MMA_STEP; term++)
        places[term] = place_in_step(product, term);

    for (int64_t n = 0; n < part->columns; n++) {
        int64_t column = packed_column(product, first_column + n);
        int64_t in_tile = column % RN_MMA_TILE_COLUMNS;
        uint16_t *to = packed + column / RN_MMA_TILE_COLUMNS * steps * step_halves +
                       in_tile / 2 * 4 * RN_MMA_OCTET + in_tile % 2 * 2;
        for (int64_t term = 0; term < terms; term++) {
            int64_t k = taps_first ? term % taps * product->channels + term / taps : term;
            int64_t from = part->columns_last ? k * part->columns + n : n * terms + k;
            to[term / RN_MMA_STEP * step_halves + places[term % RN_MMA_STEP]] =
                half_at(part->weights->type, source, from);
        }
    }
}

static void pack_weights(const void *context, const void *const *sources, void *packed)
{
    const rn_mma_product *product = context;
    int64_t first = 0;
    for (int i = 0; i < product->part_count; first += product->parts[i++].columns)
        pack_part(product, &product->parts[i], sources[i], first, packed);
}

static void pack_bias(const void *context, const void *const *sources, void *packed)
{
    const rn_mma_product *product = context;
    int64_t first = 0;
    for (int i = 0; i < product->part_count; first += product->parts[i++].columns) {
        const rn_mma_part *part = &product->parts[i];
        for (int64_t n = 0; part->bias && n < part->columns; n++)
            ((float *)packed)[packed_column(product, first + n)] =
                (float)rn_load_float(part->bias->type, sources[i], n);
    }
}

static void declare_weights(rn_launch *launch, const rn_mma_product *product)
{
    char layout[160];
    rn_packing weights = {.layout = layout, .pack = pack_weights, .context = product};
    rn_packing bias = {.layout = layout, .pack = pack_bias, .context = product};
    int64_t columns[RN_MMA_MAX_PARTS] = {0};
    int transposed = 0;
    for (int i = 0; i < product->part_count; i++) {
        weights.sources[i] = product->parts[i].weights;
        bias.sources[i] = product->parts[i].bias;
        columns[i] = product->parts[i].columns;
        transposed |= product->parts[i].columns_last << i;
    }

    int64_t all_columns = product->groups * padded_columns(product);
    weights.bytes = (size_t)(all_columns * rn_mma_steps(product) * RN_MMA_STEP) * sizeof(uint16_t);
    snprintf(layout, sizeof layout, "mma weights %" PRId64 " %d %d %d", product->groups, transposed,
             product->gathers, takes_taps_first(product));
    rn_launch_packed(launch, "weights", RN_F16, &weights);

    bias.bytes = (size_t)all_columns * sizeof(float);
    snprintf(layout, sizeof layout, "mma bias %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64,
             product->groups, columns[0], columns[1], columns[2]);
    rn_launch_packed(launch, "bias", RN_F32, &bias);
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

void rn_mma_declare(rn_launch *launch, const rn_mma_product *product)
{
    rn_launch_constant(launch, "GROUPS", product->groups);
    rn_launch_constant(launch, "CHANNELS", product->channels);
    rn_launch_constant(launch, "COLUMNS", product->columns);
    rn_launch_constant(launch, "GATHER", product->gathers);
    rn_launch_constant(launch, "TAPS_FIRST", takes_taps_first(product));
    rn_launch_constant(launch, "PADDED",
                       is_padded(launch->draft, &product->axes[0].window) ||
                           is_padded(launch->draft, &product->axes[1].window));
    rn_launch_number(launch, "X_START", product->start);
    rn_launch_number(launch, "X_IMAGE", product->image_stride);
    rn_launch_extent(launch, "X_CHANNEL", product->channel_stride);
    declare_axis(launch, &product->axes[0], false);
    declare_axis(launch, &product->axes[1], true);
    rn_launch_read_in_place(launch, "x", product->x);
    rn_launch_constant(launch, "IDENTITY_PRODUCT", product->part_count == 0);
    if (product->part_count > 0)
        declare_weights(launch, product);
}
