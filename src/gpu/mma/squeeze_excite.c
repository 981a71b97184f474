/* squeeze_excite.c: plans a mean over pixels, two small products and the map that scales the
 * pixels by their result, as two launches. */
#include <assert.h>
#include <stdio.h>

#include "gpu/embedded.h"
#include "gpu/mma/mma.h"
#include "gpu/variants/parts.h"
#include "gpu/view.h"
#include "ops/conv.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

#define GROUP_SIZE 256 /* also the most hidden values */
#define SLICE 32       /* channels of a tile */
#define CHUNK 128      /* pixels of a tile */

/* Every group reads all of an image's shares, and a slice of the weights. That pays if they are few
 * beside its pixels, and up to a point while launches are what takes the time. */
#define FEW_READS 1536
#define MAX_READS 24576
#define MAX_GROUPS_PER_UNIT 4

#define MAX_IMAGES 8192 /* a size class that fits in the grid */

typedef struct {
    const rn_node *node;
    rn_mma_part part;
    int64_t terms;
} layer;

typedef struct {
    rn_value *x, *scales;
    const rn_node *mean;
    layer first, second;
    int64_t images, pixels, channels, hidden;
} block;

/* ---- Finding it ---- */

/* A matmul or a pointwise conv that makes `value` from the rows of its input as they lie. */
static bool find_layer(const rn_draft *draft, rn_value *value, layer *out)
{
    const rn_node *node = rn_sole_producer(value, &rn_op_conv);
    node = node ? node : rn_sole_producer(value, &rn_op_matmul);
    rn_mma_product product;
    if (!rn_mma_describe(draft, node, &product) || !rn_can_claim(draft, node) ||
        !rn_type_is_float(value->type))
        return false;
    *out = (layer){node, product.parts[0], product.channels};
    bool is_plain = product.groups == 1 && (product.channel_stride == 1 || product.channels == 1);
    for (int k = 0; k < 2; k++) {
        const rn_mma_axis *axis = &product.axes[k];
        is_plain = is_plain && axis->window.size == 1 && axis->window.before == 0 &&
                   axis->window.after == 0 && axis->inputs == axis->outputs;
    }
    return is_plain;
}

/* The mean must be over all axes between some leading ones and the last. */
static bool measure(block *b)
{
    const rn_reduce_attrs *attrs = b->mean->attrs;
    const rn_shape *shape = &b->x->shape;
    int last = shape->rank - 1, first = 0;
    while (first < last && !rn_axes_has(attrs->axes, first))
        first++;
    if (first >= last || attrs->axes != rn_axes_range(first, last))
        return false;
    b->images = rn_shape_product(shape, 0, first);
    b->pixels = rn_shape_product(shape, first, last);
    b->channels = shape->dims[last];
    b->hidden = b->first.part.columns;
    return attrs->kind == RN_REDUCE_MEAN && b->mean->expr.count == 0 && b->channels % 4 == 0 &&
           b->first.terms == b->channels && b->second.terms == b->hidden &&
           b->second.part.columns == b->channels &&
           rn_shape_equal(&b->scales->shape, &b->mean->out[0]->shape);
}

static int64_t tile_count(int64_t pixels, int64_t channels)
{
    return rn_ceil_div(pixels, CHUNK) * rn_ceil_div(channels, SLICE);
}

static bool pays(const rn_draft *draft, const block *b)
{
    int64_t tiles = tile_count(rn_size_class(draft, b->pixels), b->channels);
    bool is_small = rn_size_class(draft, b->images) * tiles <=
                    (int64_t)MAX_GROUPS_PER_UNIT * rn_caps(draft)->compute_units;
    return b->hidden <= GROUP_SIZE && b->images <= MAX_IMAGES &&
           (tiles + SLICE) * b->hidden <= (is_small ? MAX_READS : FEW_READS);
}

static bool find_block(const rn_draft *draft, const rn_node *map, block *b)
{
    for (int i = 0; i < map->in_count && map->in_count <= RN_MAX_CLAIMED_INPUTS; i++) {
        b->scales = map->in[i];
        if (!find_layer(draft, b->scales, &b->second) ||
            !find_layer(draft, b->second.node->in[0], &b->first))
            continue;
        b->mean = rn_sole_producer(b->first.node->in[0], &rn_op_reduce);
        if (!b->mean || !rn_can_claim(draft, b->mean))
            continue;
        b->x = b->mean->in[0];
        if (rn_shape_equal(&b->x->shape, &map->out[0]->shape) && measure(b) && pays(draft, b))
            return true;
    }
    return false;
}

static bool suits(const rn_draft *draft, const rn_node *node)
{
    block b;
    return find_block(draft, node, &b);
}

/* ---- Weights ---- */

typedef struct {
    const block *b;
    rn_type type;
    bool channels_last;
} packer;

/* As kernels/squeeze_tile.clh reads them. */
static void pack_weights(const void *context, const void *const *sources, void *packed)
{
    const packer *p = context;
    const int64_t channels = p->b->channels, hidden = p->b->hidden;
    float *to = packed;
    for (int64_t c = 0; c < channels; c++) {
        for (int64_t h = 0; h < hidden; h++)
            to[(c / SLICE * hidden + h) * SLICE + c % SLICE] = (float)rn_load_float(
                p->type, sources[0], p->channels_last ? h * channels + c : c * hidden + h);
    }
}

/* The second layer's, and then the first's. */
static void pack_biases(const void *context, const void *const *sources, void *packed)
{
    const block *b = context;
    const rn_mma_part *parts[] = {&b->second.part, &b->first.part};
    float *to = packed;
    for (int i = 0; i < 2; to += parts[i++]->columns) {
        for (int64_t n = 0; parts[i]->bias && n < parts[i]->columns; n++)
            to[n] = (float)rn_load_float(parts[i]->bias->type, sources[i], n);
    }
}

/* ---- The launches ---- */

static void declare_tiles(rn_launch *launch, const block *b, const layer *l)
{
    rn_launch_constant(launch, "SLICE", SLICE);
    rn_launch_constant(launch, "CHUNK", CHUNK);
    rn_launch_constant(launch, "CHANNELS", b->channels);
    rn_launch_constant(launch, "HIDDEN", b->hidden);
    rn_launch_extent(launch, "PIXELS", b->pixels);

    packer p = {b, l->part.weights->type, (l == &b->first) != l->part.columns_last};
    char layout[64];
    snprintf(layout, sizeof layout, "slices of channels %d %d", p.channels_last, (int)b->hidden);
    rn_packing packing = {
        .layout = layout,
        .sources = {l->part.weights},
        .bytes = (size_t)(rn_round_up(b->channels, SLICE) * b->hidden) * sizeof(float),
        .pack = pack_weights,
        .context = &p,
    };
    rn_launch_packed(launch, "weights", RN_F32, &packing);
}

static rn_status launch_tiles(rn_launch *launch, const block *b)
{
    return rn_launch_grid(launch, rn_ceil_div(b->pixels, CHUNK), rn_ceil_div(b->channels, SLICE),
                          b->images, GROUP_SIZE);
}

static rn_status plan_squeeze(rn_draft *draft, const block *b, rn_value *shares)
{
    rn_launch launch;
    rn_launch_begin(&launch, draft, "squeeze", rn_kernel_squeeze);
    declare_tiles(&launch, b, &b->first);
    rn_launch_read(&launch, "x", b->x);
    rn_launch_write(&launch, "shares", shares);
    rn_draft_claim(draft, b->mean);
    return launch_tiles(&launch, b);
}

/* A copy of `map` that takes `scales` as the result of an operator. NULL without memory. */
static const rn_node *as_epilogue(rn_draft *draft, const rn_node *map, const rn_value *scales)
{
    rn_node *copy = rn_draft_alloc(draft, sizeof *copy);
    rn_term *terms = rn_draft_alloc(draft, (size_t)map->expr.count * sizeof *terms);
    if (!copy || !terms)
        return NULL;
    for (int i = 0; i < map->expr.count; i++) {
        terms[i] = map->expr.terms[i];
        if (terms[i].op == RN_EXPR_INPUT && map->in[terms[i].input] == scales)
            terms[i].op = RN_EXPR_RESULT;
    }
    *copy = *map;
    copy->expr.terms = terms;
    return copy;
}

static rn_status plan_excite(rn_draft *draft, const block *b, rn_value *shares, const rn_node *map)
{
    const rn_node *scaling = as_epilogue(draft, map, b->scales);
    if (!scaling)
        return RN_ERR_MEMORY;
    rn_packing biases = {
        .layout = "biases of two layers",
        .sources = {b->second.part.bias, b->first.part.bias},
        .bytes = (size_t)(b->channels + b->hidden) * sizeof(float),
        .pack = pack_biases,
        .context = b,
    };
    rn_launch launch;
    rn_launch_begin(&launch, draft, "excite", rn_kernel_excite);
    declare_tiles(&launch, b, &b->second);
    rn_launch_packed(&launch, "biases", RN_F32, &biases);
    rn_launch_read(&launch, "shares", shares);
    rn_launch_inner(&launch, b->first.node);
    rn_launch_second(&launch, b->second.node);
    rn_launch_result(&launch, scaling);
    return launch_tiles(&launch, b);
}

static rn_status plan(rn_draft *draft, const rn_node *node)
{
    block b;
    bool found = find_block(draft, node, &b);
    assert(found); /* `suits` has found it too */
    (void)found;
    int64_t tiles = tile_count(b.pixels, b.channels);
    rn_value *shares = rn_draft_temporary(draft, RN_F32, RN_SHAPE(b.images, tiles, b.hidden));
    RN_TRY(draft->status);
    RN_TRY(plan_squeeze(draft, &b, shares));
    return plan_excite(draft, &b, shares, node);
}

const rn_variant rn_variant_squeeze_excite = {&rn_op_map, suits, plan};
