/* stablehlo.c: the StableHLO operators that converters from JAX and PyTorch leave in a model when
 * no other builtin fits. The elementwise ones are in arithmetic.c, and composites in control.c. */
#include <inttypes.h>
#include <string.h>

#include "import/tflite/spatial.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gather.h"
#include "ops/iota.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/scatter.h"

/* An option with `count` numbers; if it is missing, each is `otherwise`. */
static const int64_t *read_list(rn_builder *b, const rn_tfl_node *n, const char *name, int count,
                                int64_t otherwise)
{
    const rn_attr *attr = rn_attr_find(n->source, name);
    bool given = attr && attr->count > 0;
    rn_require(b, !given || attr->count == count, "%s must hold %d numbers", name, count);
    int64_t *numbers = RN_NEW(b, int64_t, count);
    for (int i = 0; i < count; i++) {
        numbers[i] = given ? attr->ints[i] : otherwise;
        rn_require(b, numbers[i] >= -INT32_MAX && numbers[i] <= INT32_MAX,
                   "%s cannot hold %" PRId64, name, numbers[i]);
    }
    return numbers;
}

static rn_axes read_axes(rn_builder *b, const rn_tfl_node *n, const char *name, int rank)
{
    const rn_attr *attr = rn_attr_find(n->source, name);
    return attr ? rn_check_axes(b, attr->ints, attr->count, rank) : 0;
}

/* How a subgraph of one node combines its two inputs. */
typedef struct {
    const char *op;
    rn_expr_op pairwise;
    rn_reduce_kind reduction;
    rn_scatter_kind update;
} combiner;

static const combiner *read_combiner(rn_builder *b, const rn_source_graph *body)
{
    static const combiner combiners[] = {
        {"STABLEHLO_ADD", RN_EXPR_ADD, RN_REDUCE_SUM, RN_SCATTER_ADD},
        {"STABLEHLO_MULTIPLY", RN_EXPR_MUL, RN_REDUCE_PRODUCT, RN_SCATTER_MUL},
        {"STABLEHLO_MAXIMUM", RN_EXPR_MAX, RN_REDUCE_MAX, RN_SCATTER_MAX},
        {"STABLEHLO_MINIMUM", RN_EXPR_MIN, RN_REDUCE_MIN, RN_SCATTER_MIN},
    };
    const rn_source_node *node = body->node_count == 1 ? body->nodes : NULL;
    if (node && body->input_count == 2 && node->input_count == 2) {
        int first = node->inputs[0] != body->inputs[0];
        bool combines =
            node->inputs[first] == body->inputs[0] && node->inputs[1 - first] == body->inputs[1];
        for (size_t i = 0; combines && i < RN_COUNT_OF(combiners); i++)
            if (strcmp(node->op, combiners[i].op) == 0)
                return &combiners[i];
    }
    rn_refuse(b, "the body must be a sum, product, maximum or minimum of its inputs");
}

static const rn_source_graph *body_of(rn_builder *b, const rn_tfl_node *n)
{
    return rn_attr_required(b, n->source, "body", RN_ATTR_GRAPH)->graph;
}

/* ---- Padding and windows ---- */

static rn_value *lower_pad(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0];
    int rank = x->shape.rank;
    const int64_t *low = read_list(b, n, "edge_padding_low", rank, 0);
    const int64_t *high = read_list(b, n, "edge_padding_high", rank, 0);
    const int64_t *between = read_list(b, n, "interior_padding", rank, 0);
    for (int i = 0; i < rank; i++) {
        x = rn_tfl_dilate(b, x, i, between[i] + 1, n->in[1]);
        x = rn_tfl_pad_axis(b, x, i, low[i], high[i], n->in[1]);
    }
    return x;
}

/* Every combiner can take the axes one at a time. */
static rn_value *lower_reduce_window(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0], *start = rn_reshape(b, n->in[1], RN_SCALAR_SHAPE);
    const combiner *combine = read_combiner(b, body_of(b, n));
    int rank = x->shape.rank;
    const int64_t *sizes = read_list(b, n, "window_dimensions", rank, 1);
    const int64_t *strides = read_list(b, n, "window_strides", rank, 1);
    const int64_t *spreads = read_list(b, n, "base_dilations", rank, 1);
    const int64_t *dilations = read_list(b, n, "window_dilations", rank, 1);
    const int64_t *padding = read_list(b, n, "padding", 2 * rank, 0);
    for (int i = 0; i < rank; i++) {
        x = rn_tfl_dilate(b, x, i, spreads[i], start);
        x = rn_tfl_pad_axis(b, x, i, padding[2 * i], padding[2 * i + 1], start);
    }
    for (int i = 0; i < rank; i++) {
        rn_window window = {1, {{sizes[i], strides[i], dilations[i]}}};
        rn_window_check(b, &window);
        if (sizes[i] == 1 && strides[i] == 1)
            continue;
        x = rn_reduce(b, rn_tf_unfold(b, x, i, window.axes, start), combine->reduction,
                      rn_axis(i + 1));
        x = rn_squeeze(b, x, rn_axis(i + 1));
    }
    return rn_binary(b, combine->pairwise, x, start);
}

/* ---- Gather and scatter ----
 *
 * Both pair windows of the operand with a second tensor, the result or the updates. Its axes either
 * run through a window or count the windows; the indices say where each window starts. */

typedef struct {
    rn_value *starts;    /* the indices, with each window's on the last axis */
    rn_axes window_axes; /* of the second tensor */
    rn_axes collapsed;   /* axes of the operand that a window does not run along */
    int rank;            /* of the second tensor */
} windows;

static windows read_windows(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *starts = n->in[1];
    int operand_rank = n->in[0]->shape.rank;
    int vector = rn_check_axis(b, rn_tfl_int(b, n, "index_vector_dim"), starts->shape.rank + 1);
    starts = vector == starts->shape.rank ? rn_unsqueeze(b, starts, rn_axis(vector))
                                          : rn_move_axis(b, starts, vector, starts->shape.rank - 1);
    windows w = {starts, .collapsed = read_axes(b, n, "collapsed_dims", operand_rank)};
    int window_rank = operand_rank - __builtin_popcount(w.collapsed);
    w.rank = starts->shape.rank - 1 + window_rank;
    rn_require(b, w.rank <= RN_MAX_RANK, "the windows make a tensor of %d axes", w.rank);
    w.window_axes = read_axes(b, n, "window_dims", w.rank);
    rn_require(b, __builtin_popcount(w.window_axes) == window_rank, "a window must have %d axes",
               window_rank);
    return w;
}

/* The axis of the second tensor that runs along `axis` of the operand, which is not collapsed. */
static int window_axis(const windows *w, int axis)
{
    rn_axes rest = w->window_axes;
    for (int i = __builtin_popcount(~w->collapsed & rn_axes_range(0, axis)); i > 0; i--)
        rest &= rest - 1;
    return __builtin_ctz(rest);
}

/* Where the windows start on `axis`, as RN_I32 within [low, high]. */
static rn_value *start_on(rn_builder *b, const rn_tfl_node *n, const windows *w, int axis,
                          int64_t low, int64_t high)
{
    int last = w->starts->shape.rank - 1;
    const rn_attr *map = rn_attr_find(n->source, "index_map");
    rn_value *start = NULL;
    for (int64_t i = 0; map && i < map->count; i++)
        if (map->ints[i] == axis)
            start = rn_squeeze(b, rn_slice(b, w->starts, last, i, 1), rn_axis(last));
    if (!start) {
        rn_shape shape = w->starts->shape;
        shape.rank--;
        start = rn_fill(b, RN_I32, shape, 0);
    }
    start = rn_cast(b, rn_clamp(b, start, (double)low, (double)high), RN_I32);
    return rn_unsqueeze(b, start, w->window_axes);
}

static rn_value *run_through(rn_builder *b, const windows *w, int axis, rn_value *start,
                             int64_t size)
{
    if (rn_axes_has(w->collapsed, axis))
        return start;
    return rn_add(b, start,
                  rn_along_axis(b, rn_iota(b, RN_I32, size), window_axis(w, axis), w->rank));
}

/* Extends row-major positions by one more axis. */
static rn_value *descend(rn_builder *b, rn_value *positions, int64_t extent, rn_value *coordinates)
{
    return rn_add(b, rn_mul(b, positions, rn_from_shape(rn_scalar_int(b, RN_I32, extent))),
                  coordinates);
}

static rn_value *flat_operand(rn_builder *b, const rn_tfl_node *n)
{
    if (n->in[0]->shape.rank == 0 || rn_count(n->in[0]) >= INT32_MAX)
        rn_refuse(b, "an operand of shape %s is not supported",
                  rn_shape_text(&n->in[0]->shape).text);
    return rn_reshape(b, n->in[0], RN_SHAPE(rn_count(n->in[0])));
}

/* A window that would stick out is moved inside. */
static rn_value *lower_gather(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0], *flat = flat_operand(b, n), *positions = rn_scalar_int(b, RN_I32, 0);
    windows w = read_windows(b, n);
    const int64_t *sizes = read_list(b, n, "slice_sizes", x->shape.rank, 1);
    for (int i = 0; i < x->shape.rank; i++) {
        int64_t extent = rn_dim(x, i);
        rn_require(b, sizes[i] <= extent, "a window of %" PRId64 " does not fit into %" PRId64,
                   sizes[i], extent);
        rn_value *start = start_on(b, n, &w, i, 0, extent - sizes[i]);
        positions = descend(b, positions, extent, run_through(b, &w, i, start, sizes[i]));
    }
    return rn_gather(b, flat, positions, 0, 0);
}

static rn_scatter_kind update_kind(rn_builder *b, const rn_source_graph *body)
{
    bool replaces =
        body->input_count == 2 && body->output_count == 1 && body->outputs[0] == body->inputs[1];
    return replaces ? RN_SCATTER_REPLACE : read_combiner(b, body)->update;
}

/* Updates that fall outside are dropped: they go to a spare last element. */
static rn_value *lower_scatter(rn_builder *b, const rn_tfl_node *n)
{
    rn_value *x = n->in[0], *updates = n->in[2], *flat = flat_operand(b, n);
    windows w = read_windows(b, n);
    rn_tf_require_rank(b, updates, w.rank, "the updates");
    rn_value *positions = rn_scalar_int(b, RN_I32, 0), *inside = rn_scalar_int(b, RN_BOOL, true);
    for (int i = 0; i < x->shape.rank; i++) {
        int64_t extent = rn_dim(x, i);
        int64_t size = rn_axes_has(w.collapsed, i) ? 1 : rn_dim(updates, window_axis(&w, i));
        rn_value *at = run_through(b, &w, i, start_on(b, n, &w, i, -size, extent), size);
        rn_value *clamped = rn_clamp(b, at, 0, (double)(extent - 1));
        inside = rn_binary(b, RN_EXPR_AND, inside, rn_equal(b, at, clamped));
        positions = descend(b, positions, extent, at);
    }
    positions = rn_select(b, inside, positions, rn_scalar_int(b, RN_I32, -1));

    rn_value *column = rn_unsqueeze(b, rn_tfl_pad_axis(b, flat, 0, 0, 1, NULL), rn_axis(1));
    column = rn_scatter(b, column, rn_reshape(b, positions, RN_SHAPE(rn_count(updates))),
                        rn_reshape(b, updates, RN_SHAPE(rn_count(updates), 1)),
                        update_kind(b, body_of(b, n)));
    return rn_reshape(b, rn_slice(b, column, 0, 0, rn_count(x)), x->shape);
}

const rn_tfl_operator rn_tfl_stablehlo_operators[] = {
    {"STABLEHLO_PAD", lower_pad, 2,
     RN_TFL_OPTIONS({"edge_padding_low", RN_TFL_LONGS, 0}, {"edge_padding_high", RN_TFL_LONGS, 1},
                    {"interior_padding", RN_TFL_LONGS, 2})},
    {"STABLEHLO_REDUCE_WINDOW", lower_reduce_window, 2,
     RN_TFL_OPTIONS({"window_dimensions", RN_TFL_LONGS, 0}, {"window_strides", RN_TFL_LONGS, 1},
                    {"base_dilations", RN_TFL_LONGS, 2}, {"window_dilations", RN_TFL_LONGS, 3},
                    {"padding", RN_TFL_LONGS, 4}, {"body", RN_TFL_GRAPH, 5})},
    {"STABLEHLO_GATHER", lower_gather, 2,
     RN_TFL_OPTIONS({"window_dims", RN_TFL_LONGS, 0}, {"collapsed_dims", RN_TFL_LONGS, 1},
                    {"index_map", RN_TFL_LONGS, 2}, {"index_vector_dim", RN_TFL_LONG, 3},
                    {"slice_sizes", RN_TFL_LONGS, 4})},
    {"STABLEHLO_SCATTER", lower_scatter, 3,
     RN_TFL_OPTIONS({"window_dims", RN_TFL_LONGS, 1}, {"collapsed_dims", RN_TFL_LONGS, 2},
                    {"index_map", RN_TFL_LONGS, 3}, {"index_vector_dim", RN_TFL_LONG, 4},
                    {"body", RN_TFL_GRAPH, 6})},
    {0},
};
