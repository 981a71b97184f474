/* product.c: conv, deconv and matmul in register tiles (kernels/product.clh), and depthwise conv.
 */
#include "gpu/embedded.h"
#include "gpu/variants/dot.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"
#include "gpu/variants/tiling.h"
#include "ops/conv.h"
#include "ops/matmul.h"

#define MAX_UNROLLED_TAPS 49
#define MAX_STRIP 4
#define LEAST_SHARED_DEPTH 64

typedef enum { PLAIN, BYTE_DOTS, HALVES } arithmetic;

static bool suits_halves(const rn_draft *draft, const rn_node *node, int64_t depth)
{
    const rn_value *x = node->in[0], *b = node->in[1];
    return rn_caps(draft)->half_products && draft->settings->half && x->type == RN_F16 &&
           (b->type == RN_F16 || b->type == RN_F32) && rn_is_weight(b) && rn_count(b) > 0 &&
           depth % 4 == 0 && !rn_splits_rows(x);
}

/* A thread divides by the product's sizes only to find its tile, which a long sum makes up for.
 * Integer layers differ in their zero points and scales, and would share nothing. */
static void begin_product(rn_launch *launch, rn_draft *draft, const rn_node *node, const char *name,
                          const char *file, arithmetic kind, int64_t sum_length)
{
    rn_launch_begin(launch, draft, name, file);
    launch->shares_program = rn_caps(draft)->slow_compiler && !draft->settings->tune &&
                             rn_type_is_float(node->in[0]->type) && rn_is_weight(node->in[1]) &&
                             sum_length >= LEAST_SHARED_DEPTH;
    if (kind == HALVES)
        rn_launch_constant(launch, "HALF_PRODUCTS", true);
}

/* ---- Convolutions ---- */

static int64_t output_pixels(const rn_node *node)
{
    return rn_count(node->out[0]) / rn_dim(node->out[0], -1);
}

static rn_status launch_convolution(rn_launch *launch, const rn_node *node, int64_t rows,
                                    arithmetic kind)
{
    const rn_conv_attrs *attrs = node->attrs;
    rn_product sizes = {.batches = attrs->groups,
                        .rows = rows,
                        .taps = rn_window_taps(&attrs->window),
                        .depth = rn_dim(node->in[1], -1),
                        .columns = rn_dim(node->in[1], 0) / attrs->groups,
                        .own_arithmetic = kind != PLAIN};
    rn_matrices weights = {attrs->groups, sizes.taps * sizes.depth, sizes.columns,
                           true,          kind == BYTE_DOTS,        .only_quads = true};
    rn_launch_window(launch, node, &attrs->window);
    rn_launch_factors(launch, node, &weights, attrs->x_zero, attrs->weight_zero);
    return rn_launch_product(launch, node, &sizes);
}

static rn_status draft_conv(rn_draft *draft, const rn_node *node, const char *name, arithmetic kind)
{
    const rn_conv_attrs *attrs = node->attrs;
    RN_TRY(rn_check_window(node, &attrs->window));
    rn_launch launch;
    begin_product(&launch, draft, node, name, rn_kernel_conv, kind,
                  rn_window_taps(&attrs->window) * rn_dim(node->in[1], -1));
    rn_launch_constant(&launch, "POINTWISE", rn_window_is_pointwise(&attrs->window));
    return launch_convolution(&launch, node, output_pixels(node), kind);
}

static rn_status plan_conv(rn_draft *draft, const rn_node *node)
{
    return draft_conv(draft, node, "conv", PLAIN);
}

static bool suits_conv_dot(const rn_draft *draft, const rn_node *node)
{
    const rn_conv_attrs *attrs = node->attrs;
    return rn_suits_byte_dots(draft, node, rn_dim(node->in[1], -1), attrs->x_zero,
                              attrs->weight_zero);
}

static rn_status plan_conv_dot(rn_draft *draft, const rn_node *node)
{
    return draft_conv(draft, node, "conv_dot", BYTE_DOTS);
}

static bool suits_conv_half(const rn_draft *draft, const rn_node *node)
{
    return suits_halves(draft, node, rn_dim(node->in[1], -1));
}

static rn_status plan_conv_half(rn_draft *draft, const rn_node *node)
{
    return draft_conv(draft, node, "conv_half", HALVES);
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
    return launch_convolution(&launch, node, rows, PLAIN);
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
    rn_launch_factors(&launch, node, &(rn_matrices){1, taps, channels, true, .only_quads = true},
                      attrs->x_zero, attrs->weight_zero);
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

static rn_status draft_matmul(rn_draft *draft, const rn_node *node, const char *name,
                              arithmetic kind)
{
    const rn_matmul_attrs *attrs = node->attrs;
    const rn_shape *b_shape = &node->in[1]->shape;
    rn_matmul_sizes m = rn_matmul_measure(node);
    rn_matrices b = {rn_shape_product(b_shape, 0, b_shape->rank - 2),
                     m.k,
                     m.n,
                     attrs->transpose_b,
                     kind == BYTE_DOTS,
                     .only_quads = true};
    if (b.count == 1 && !attrs->transpose_a) { /* the batches are only more rows */
        m.m *= rn_shape_count(&m.batch);
        m.batch = RN_SCALAR_SHAPE;
    }

    rn_launch launch;
    begin_product(&launch, draft, node, name, rn_kernel_matmul, kind, m.k);
    rn_launch_constant(&launch, "X_TRANSPOSED", attrs->transpose_a);
    launch_batches(&launch, node, m.batch);
    rn_launch_factors(&launch, node, &b, attrs->a_zero, attrs->b_zero);
    rn_product sizes = {rn_shape_count(&m.batch), m.m,          1, m.k, m.n,
                        attrs->transpose_a,       kind != PLAIN};
    return rn_launch_product(&launch, node, &sizes);
}

static rn_status plan_matmul(rn_draft *draft, const rn_node *node)
{
    return draft_matmul(draft, node, "matmul", PLAIN);
}

static bool suits_matmul_dot(const rn_draft *draft, const rn_node *node)
{
    const rn_matmul_attrs *attrs = node->attrs;
    return !attrs->transpose_a &&
           rn_suits_byte_dots(draft, node, rn_dim(node->in[0], -1), attrs->a_zero, attrs->b_zero);
}

static rn_status plan_matmul_dot(rn_draft *draft, const rn_node *node)
{
    return draft_matmul(draft, node, "matmul_dot", BYTE_DOTS);
}

static bool suits_matmul_half(const rn_draft *draft, const rn_node *node)
{
    const rn_matmul_attrs *attrs = node->attrs;
    return !attrs->transpose_a && suits_halves(draft, node, rn_dim(node->in[0], -1));
}

static rn_status plan_matmul_half(rn_draft *draft, const rn_node *node)
{
    return draft_matmul(draft, node, "matmul_half", HALVES);
}

const rn_variant rn_portable_conv_dot = {&rn_op_conv, suits_conv_dot, plan_conv_dot};
const rn_variant rn_portable_matmul_dot = {&rn_op_matmul, suits_matmul_dot, plan_matmul_dot};
const rn_variant rn_portable_conv_half = {&rn_op_conv, suits_conv_half, plan_conv_half};
const rn_variant rn_portable_matmul_half = {&rn_op_matmul, suits_matmul_half, plan_matmul_half};
const rn_variant rn_portable_conv = {&rn_op_conv, NULL, plan_conv};
const rn_variant rn_portable_deconv = {&rn_op_deconv, NULL, plan_deconv};
const rn_variant rn_portable_depthwise = {&rn_op_conv, suits_depthwise, plan_depthwise};
const rn_variant rn_portable_matmul = {&rn_op_matmul, NULL, plan_matmul};
