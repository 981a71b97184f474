/* product.c: conv, deconv and matmul in register tiles (kernels/product.clh), and depthwise conv.
 */
#include "gpu/embedded.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"
#include "ops/conv.h"
#include "ops/matmul.h"

#define LONE_GROUP_SIZE 128
#define MAX_TEAM_SIZE 64
#define COLUMN_LANES 8 /* that many quads of floats fill a cache line */
#define SPLIT_TILE_ROWS 4
#define MAX_UNROLLED_TAPS 49
#define MAX_STRIP 4

typedef struct {
    int64_t batches, rows, taps, depth, columns;
} product_sizes;

typedef struct {
    int rows, quads; /* of one thread's tile */
    int team_size, group_size;
} tiling;

static int64_t tile_count(const product_sizes *s, const tiling *t)
{
    return s->batches * rn_ceil_div(s->rows, t->rows) * rn_ceil_div(s->columns, 4 * t->quads);
}

/* Each member should have a few steps to take, and its sums must fit in local memory. */
static void split_depth(const rn_draft *draft, const product_sizes *s, tiling *t)
{
    const rn_gpu_caps *caps = rn_caps(draft);
    int64_t steps = rn_ceil_div(s->depth, 4);
    int64_t limit = rn_min_i64(s->taps > 1 ? steps : steps / 2, MAX_TEAM_SIZE);
    int sum_bytes = t->rows * 4 * (int)sizeof(uint64_t);
    int group_size = RN_TEAM_GROUP_SIZE;
    while (group_size > 1 && group_size * sum_bytes > caps->local_bytes)
        group_size /= 2;

    t->team_size = rn_team_size(draft, tile_count(s, t), rn_min_i64(limit, group_size));
    t->group_size = t->team_size > 1 ? group_size : LONE_GROUP_SIZE;
}

/* A larger tile loads less for each product, and a smaller one makes more threads. */
static tiling choose_tiling(const rn_draft *draft, const product_sizes *s)
{
    const rn_gpu_caps *caps = rn_caps(draft);
    static const tiling large[] = {{8, 2, 1, LONE_GROUP_SIZE}, {4, 2, 1, LONE_GROUP_SIZE}};
    for (size_t i = 0; i < RN_COUNT_OF(large); i++) {
        const tiling *t = &large[i];
        if (t->rows * t->quads <= caps->vector_accumulators && s->rows >= t->rows &&
            s->columns % (4 * t->quads) == 0 && 3 * tile_count(s, t) >= caps->busy_threads)
            return *t;
    }

    tiling t = {.rows = (int)rn_min_i64(s->rows, SPLIT_TILE_ROWS), .quads = 1};
    for (;; t.rows /= 2) {
        split_depth(draft, s, &t);
        if (t.rows == 1 || 4 * tile_count(s, &t) * t.team_size >= caps->busy_threads)
            return t;
    }
}

static product_sizes size_classes(const rn_draft *draft, const rn_node *node, product_sizes s)
{
    if (node->op == &rn_op_matmul)
        s.batches = rn_size_class(draft, s.batches);
    s.rows = rn_size_class(draft, s.rows);
    if (!rn_is_weight(node->in[1])) {
        s.depth = rn_size_class(draft, s.depth);
        s.columns = rn_size_class(draft, s.columns);
    }
    return s;
}

static rn_status launch_product(rn_launch *launch, const rn_node *node, const product_sizes *s,
                                bool x_transposed)
{
    product_sizes usual = size_classes(launch->draft, node, *s);
    tiling t = choose_tiling(launch->draft, &usual);

    /* A few more lanes than usual are better than a second block that is mostly idle. */
    int64_t column_tiles = rn_ceil_div(usual.columns, 4 * t.quads);
    int64_t column_lanes = column_tiles < 2 * COLUMN_LANES ? column_tiles : COLUMN_LANES;
    int64_t row_lanes =
        rn_clamp_i64(t.group_size / t.team_size / column_lanes, 1, rn_ceil_div(usual.rows, t.rows));

    const rn_value *b = node->in[1];
    rn_launch_int(launch, "BATCHES", s->batches,
                  node->op == &rn_op_matmul ? RN_BIND_EXTENT : RN_BIND_CONSTANT);
    rn_launch_extent(launch, "ROWS", s->rows);
    rn_launch_int(launch, "DEPTH", s->depth, rn_binding_of(b, RN_BIND_EXTENT));
    rn_launch_int(launch, "X_ALIGNED", !x_transposed && s->depth % 4 == 0,
                  x_transposed ? RN_BIND_CONSTANT : rn_binding_of(b, RN_BIND_NUMBER));
    rn_launch_constant(launch, "TILE_ROWS", t.rows);
    rn_launch_constant(launch, "TILE_QUADS", t.quads);
    rn_launch_constant(launch, "ROW_LANES", row_lanes);
    rn_launch_constant(launch, "COLUMN_LANES", column_lanes);

    int64_t blocks = s->batches * rn_ceil_div(s->rows, row_lanes * t.rows) *
                     rn_ceil_div(s->columns, column_lanes * 4 * t.quads);
    return rn_launch_teams(launch, blocks * row_lanes * column_lanes, t.team_size, t.group_size);
}

/* ---- Convolutions ---- */

static int64_t output_pixels(const rn_node *node)
{
    return rn_count(node->out[0]) / rn_dim(node->out[0], -1);
}

static rn_status launch_convolution(rn_launch *launch, const rn_node *node, int64_t rows)
{
    const rn_conv_attrs *attrs = node->attrs;
    product_sizes sizes = {.batches = attrs->groups,
                           .rows = rows,
                           .taps = rn_window_taps(&attrs->window),
                           .depth = rn_dim(node->in[1], -1),
                           .columns = rn_dim(node->in[1], 0) / attrs->groups};
    rn_matrices weights = {attrs->groups, sizes.taps * sizes.depth, sizes.columns, true};
    rn_launch_window(launch, node, &attrs->window);
    rn_launch_factors(launch, node, &weights, attrs->x_zero, attrs->weight_zero);
    return launch_product(launch, node, &sizes, false);
}

static bool is_pointwise(const rn_window *window)
{
    for (int i = 0; i < window->rank; i++) {
        const rn_window_axis *axis = &window->axes[i];
        if (axis->size != 1 || axis->stride != 1 || axis->before != 0 || axis->after != 0)
            return false;
    }
    return true;
}

static rn_status plan_conv(rn_draft *draft, const rn_node *node)
{
    const rn_conv_attrs *attrs = node->attrs;
    RN_TRY(rn_check_window(node, &attrs->window));
    rn_launch launch;
    rn_launch_begin(&launch, draft, "conv", rn_kernel_conv);
    rn_launch_constant(&launch, "POINTWISE", is_pointwise(&attrs->window));
    return launch_convolution(&launch, node, output_pixels(node));
}

static rn_status plan_deconv(rn_draft *draft, const rn_node *node)
{
    const rn_conv_attrs *attrs = node->attrs;
    RN_TRY(rn_check_window(node, &attrs->window));
    int64_t rows = rn_dim(node->out[0], 0);
    for (int i = 0; i < attrs->window.rank; i++) {
        int64_t extent = rn_dim(node->out[0], i + 1), stride = attrs->window.axes[i].stride;
        rows *= rn_ceil_div(extent, stride) * rn_min_i64(stride, extent);
    }
    rn_launch launch;
    rn_launch_begin(&launch, draft, "deconv", rn_kernel_deconv);
    rn_launch_extent(&launch, "IMAGES", rn_dim(node->out[0], 0));
    return launch_convolution(&launch, node, rows);
}

static bool suits_depthwise(const rn_draft *draft, const rn_node *node)
{
    (void)draft;
    const rn_conv_attrs *attrs = node->attrs;
    return attrs->groups > 1 && rn_dim(node->in[1], -1) == 1 && rn_count(node->in[0]) > 0;
}

static rn_status plan_depthwise(rn_draft *draft, const rn_node *node)
{
    const rn_conv_attrs *attrs = node->attrs;
    RN_TRY(rn_check_window(node, &attrs->window));
    int64_t taps = rn_window_taps(&attrs->window), channels = rn_dim(node->in[1], 0);
    int64_t pixels = output_pixels(node), width = rn_dim(node->out[0], -2);
    int64_t quads = rn_ceil_div(channels, 4), usual_threads = rn_size_class(draft, pixels) * quads;
    bool unrolls = taps <= MAX_UNROLLED_TAPS;
    int strip = 1;
    while (unrolls && channels % 4 == 0 && strip < MAX_STRIP && width > 1 &&
           usual_threads / (2 * strip) >= rn_caps(draft)->busy_threads)
        strip *= 2;

    rn_launch launch;
    rn_launch_begin(&launch, draft, "depthwise", rn_kernel_depthwise);
    rn_launch_window(&launch, node, &attrs->window);
    rn_launch_factors(&launch, node, &(rn_matrices){1, taps, channels, true}, attrs->x_zero,
                      attrs->weight_zero);
    rn_launch_constant(&launch, "MULTIPLIER", channels / attrs->groups);
    rn_launch_constant(&launch, "UNROLL_TAPS", unrolls);
    rn_launch_constant(&launch, "STRIP", strip);
    rn_launch_extent(&launch, "LINES", pixels / width);
    return rn_launch_items(&launch, pixels / width * rn_ceil_div(width, strip) * quads);
}

/* ---- Matrix products ---- */

/* Defines how the batches broadcast, in strides that count matrices. */
static void launch_batches(rn_launch *launch, const rn_node *node, rn_shape batch)
{
    int64_t strides[2][RN_MAX_RANK] = {{0}};
    for (int i = 0; i < 2 && batch.rank > 0; i++) {
        rn_shape own = node->in[i]->shape;
        own.rank -= 2;
        rn_broadcast_strides(&own, &batch, strides[i]);
    }
    rn_merge_axes(&batch, strides, 2);
    rn_launch_constant(launch, "BATCH_RANK", batch.rank);
    rn_launch_list(launch, "BATCH_DIMS", batch.dims, batch.rank, RN_BIND_EXTENT);
    rn_launch_list(launch, "X_BATCH_STRIDES", strides[0], batch.rank, RN_BIND_EXTENT);
    rn_launch_list(launch, "B_BATCH_STRIDES", strides[1], batch.rank, RN_BIND_EXTENT);
}

static rn_status plan_matmul(rn_draft *draft, const rn_node *node)
{
    const rn_matmul_attrs *attrs = node->attrs;
    const rn_shape *b_shape = &node->in[1]->shape;
    rn_matmul_sizes m = rn_matmul_measure(node);
    rn_matrices b = {rn_shape_product(b_shape, 0, b_shape->rank - 2), m.k, m.n, attrs->transpose_b};
    if (b.count == 1 && !attrs->transpose_a) { /* the batches are only more rows */
        m.m *= rn_shape_count(&m.batch);
        m.batch = RN_SCALAR_SHAPE;
    }

    rn_launch launch;
    rn_launch_begin(&launch, draft, "matmul", rn_kernel_matmul);
    rn_launch_constant(&launch, "X_TRANSPOSED", attrs->transpose_a);
    launch_batches(&launch, node, m.batch);
    rn_launch_factors(&launch, node, &b, attrs->a_zero, attrs->b_zero);
    product_sizes sizes = {rn_shape_count(&m.batch), m.m, 1, m.k, m.n};
    return launch_product(&launch, node, &sizes, attrs->transpose_a);
}

const rn_variant rn_portable_conv = {&rn_op_conv, NULL, plan_conv};
const rn_variant rn_portable_deconv = {&rn_op_deconv, NULL, plan_deconv};
const rn_variant rn_portable_depthwise = {&rn_op_conv, suits_depthwise, plan_depthwise};
const rn_variant rn_portable_matmul = {&rn_op_matmul, NULL, plan_matmul};
