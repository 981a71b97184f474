/* move.c: the operators that rearrange elements without computing (kernels/move.clh), and scatter.
 */
#include "gpu/embedded.h"
#include "gpu/ring.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"
#include "gpu/view.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/overwrite.h"
#include "ops/pad.h"
#include "ops/ring.h"
#include "ops/scatter.h"

/* Elements move as plain bits, whatever they mean, unless floats change their width on the way. */
static rn_type carrier(const rn_node *node, rn_type type)
{
    static const rn_type by_size[] = {[1] = RN_U8, [2] = RN_U16, [4] = RN_U32, [8] = RN_U64};
    rn_type result = node->out[0]->type;
    for (int i = 0; i < node->own_count; i++) {
        const rn_value *input = node->in[i];
        if (input && rn_type_is_float(input->type) && input->type != result)
            return type;
    }
    return by_size[rn_type_size(type)];
}

static void read_moved(rn_launch *launch, const rn_node *node, const char *name, rn_value *value)
{
    rn_launch_read_as(launch, name, value, carrier(node, value->type));
}

static void write_moved(rn_launch *launch, const rn_node *node)
{
    rn_launch_write_as(launch, "y", node->out[0], carrier(node, node->out[0]->type));
}

static rn_status launch_moves(rn_launch *launch, int64_t count, bool wide)
{
    rn_launch_extent(launch, "COUNT", count);
    rn_launch_number(launch, "WIDE", wide);
    return rn_launch_items(launch, wide ? count / 4 : count);
}

static rn_status plan_copy(rn_draft *draft, const rn_node *node)
{
    rn_shape shape = node->out[0]->shape;
    int64_t strides[1][RN_MAX_RANK];
    int64_t start = rn_copy_strides(node, strides[0]);
    rn_merge_axes(&shape, strides, 1);
    int last = shape.rank - 1;
    bool wide = strides[0][last] == 1 && shape.dims[last] % 4 == 0 && start % 4 == 0;
    for (int axis = 0; axis < last; axis++)
        wide &= strides[0][axis] % 4 == 0;

    rn_launch launch;
    rn_launch_begin(&launch, draft, "copy", rn_kernel_copy);
    if (rn_feeds_rings(node->out[0])) {
        rn_launch_read(&launch, "x", node->in[0]); /* as numbers: a ring may be narrower */
        rn_launch_write(&launch, "y", node->out[0]);
        rn_launch_feed_rings(&launch, node->out[0]);
    } else {
        read_moved(&launch, node, "x", node->in[0]);
        write_moved(&launch, node);
    }
    rn_launch_constant(&launch, "RANK", shape.rank);
    rn_launch_list(&launch, "DIMS", shape.dims, shape.rank, RN_BIND_EXTENT);
    rn_launch_list(&launch, "STRIDES", strides[0], shape.rank, RN_BIND_EXTENT);
    rn_launch_number(&launch, "START", start);
    return launch_moves(&launch, rn_count(node->out[0]), wide);
}

/* ---- Concat ---- */

static const char *const part_names[] = {"part0", "part1", "part2", "part3",
                                         "part4", "part5", "part6", "part7"};

/* Joins the next few parts that are not empty, and advances *next and *start past them. */
static rn_status launch_parts(rn_draft *draft, const rn_node *node, int *next, int64_t *start)
{
    const rn_concat_attrs *attrs = node->attrs;
    int64_t rows = rn_shape_product(&node->out[0]->shape, 0, attrs->axis);
    int64_t full_width = rn_count(node->out[0]) / rows;
    int64_t widths[RN_COUNT_OF(part_names)], width = 0;
    bool wide = full_width % 4 == 0 && *start % 4 == 0;
    int count = 0;

    rn_launch launch;
    rn_launch_begin(&launch, draft, "concat", rn_kernel_concat);
    for (; *next < node->own_count && count < (int)RN_COUNT_OF(part_names); ++*next) {
        rn_value *part = node->in[*next];
        if (rn_count(part) == 0)
            continue;
        read_moved(&launch, node, part_names[count], part);
        widths[count] = rn_count(part) / rows;
        wide &= widths[count] % 4 == 0;
        width += widths[count++];
    }
    write_moved(&launch, node);
    rn_launch_constant(&launch, "PARTS", count);
    rn_launch_list(&launch, "WIDTHS", widths, count, RN_BIND_EXTENT);
    rn_launch_extent(&launch, "WIDTH", width);
    rn_launch_extent(&launch, "FULL_WIDTH", full_width);
    rn_launch_number(&launch, "START", *start);
    *start += width;
    return launch_moves(&launch, rows * width, wide);
}

static rn_status plan_concat(rn_draft *draft, const rn_node *node)
{
    const rn_concat_attrs *attrs = node->attrs;
    const rn_shape *shape = &node->out[0]->shape;
    int64_t full_width = rn_shape_product(shape, attrs->axis, shape->rank), start = 0;
    for (int next = 0; start < full_width;)
        RN_TRY(launch_parts(draft, node, &next, &start));
    return RN_OK;
}

/* ---- Pad, gather and scatter ---- */

static rn_status plan_pad(rn_draft *draft, const rn_node *node)
{
    static const char *const folds[] = {
        [RN_PAD_CONSTANT] = "fold_constant", [RN_PAD_EDGE] = "fold_edge",
        [RN_PAD_REFLECT] = "fold_reflect",   [RN_PAD_SYMMETRIC] = "fold_symmetric",
        [RN_PAD_WRAP] = "fold_wrap",
    };
    const rn_pad_attrs *attrs = node->attrs;
    const rn_shape *in = &node->in[0]->shape, *out = &node->out[0]->shape;
    rn_value *fill = node->in[1];
    int last = in->rank - 1;
    bool wide = in->dims[last] % 4 == 0 && out->dims[last] % 4 == 0 &&
                (fill ? attrs->before[last] % 4 == 0 : in->dims[last] == out->dims[last]);

    rn_launch launch;
    rn_launch_begin(&launch, draft, "pad", rn_kernel_pad);
    read_moved(&launch, node, "x", node->in[0]);
    if (fill)
        read_moved(&launch, node, "fill", fill);
    write_moved(&launch, node);
    rn_launch_text(&launch, "FOLD", folds[attrs->mode]);
    rn_launch_constant(&launch, "HAS_FILL", fill != NULL);
    rn_launch_constant(&launch, "RANK", in->rank);
    rn_launch_list(&launch, "IN_DIMS", in->dims, in->rank, RN_BIND_EXTENT);
    rn_launch_list(&launch, "OUT_DIMS", out->dims, in->rank, RN_BIND_EXTENT);
    rn_launch_list(&launch, "BEFORE", attrs->before, in->rank, RN_BIND_NUMBER);
    return launch_moves(&launch, rn_count(node->out[0]), wide);
}

/* The indices of a table are narrow integers, which a load widens anyway. */
static rn_value *narrow_indices(rn_draft *draft, rn_value *indices)
{
    const rn_node *cast = rn_sole_producer(indices, &rn_op_map);
    if (rn_map_operation(cast) != RN_EXPR_CAST || !rn_type_is_integer(cast->in[0]->type) ||
        rn_type_bits(cast->in[0]->type) > 16)
        return indices;
    rn_draft_claim(draft, cast);
    return cast->in[0];
}

static rn_status plan_gather(rn_draft *draft, const rn_node *node)
{
    const rn_gather_attrs *attrs = node->attrs;
    const rn_shape *x = &node->in[0]->shape, *indices = &node->in[1]->shape;
    int64_t inner = rn_shape_product(x, attrs->axis + 1, x->rank);
    rn_binding own = rn_binding_of(node->in[0], RN_BIND_EXTENT);

    rn_launch launch;
    rn_launch_begin(&launch, draft, "gather", rn_kernel_gather);
    read_moved(&launch, node, "x", node->in[0]);
    rn_launch_read(&launch, "indices", narrow_indices(draft, node->in[1]));
    write_moved(&launch, node);
    rn_launch_fault(&launch);
    rn_launch_int(&launch, "OUTER", rn_shape_product(x, attrs->batch_rank, attrs->axis), own);
    rn_launch_int(&launch, "EXTENT", x->dims[attrs->axis], own);
    rn_launch_int(&launch, "INNER", inner, own);
    rn_launch_extent(&launch, "PICKS", rn_shape_product(indices, attrs->batch_rank, indices->rank));
    return launch_moves(&launch, rn_count(node->out[0]), inner % 4 == 0);
}

static void launch_scatter_operands(rn_launch *launch, const rn_node *node)
{
    static const rn_combination combinations[] = {[RN_SCATTER_ADD] = RN_COMBINE_SUM,
                                                  [RN_SCATTER_MUL] = RN_COMBINE_PRODUCT,
                                                  [RN_SCATTER_MIN] = RN_COMBINE_MIN,
                                                  [RN_SCATTER_MAX] = RN_COMBINE_MAX};
    const rn_scatter_attrs *attrs = node->attrs;
    rn_type type = node->out[0]->type;
    if (attrs->kind == RN_SCATTER_REPLACE) {
        read_moved(launch, node, "x", node->in[0]);
        read_moved(launch, node, "updates", node->in[2]);
        write_moved(launch, node);
        rn_launch_text(launch, "COMBINE", "REPLACE");
        rn_launch_text(launch, "TOTAL", "VALUE(y)");
        return;
    }
    rn_launch_read(launch, "x", node->in[0]);
    rn_launch_read(launch, "updates", node->in[2]);
    rn_launch_write(launch, "y", node->out[0]);
    bool is_any = type == RN_BOOL && attrs->kind == RN_SCATTER_ADD;
    rn_launch_combination(launch, is_any ? RN_COMBINE_MAX : combinations[attrs->kind], type);
}

static rn_status plan_scatter(rn_draft *draft, const rn_node *node)
{
    int64_t rows = rn_dim(node->in[0], 0), inner = rn_dim(node->in[0], 1);
    int64_t band = rn_ceil_div(rows * inner, rn_caps(draft)->busy_threads);
    band = rn_min_i64(band, rows);

    rn_launch launch;
    rn_launch_begin(&launch, draft, "scatter", rn_kernel_scatter);
    launch_scatter_operands(&launch, node);
    rn_launch_read(&launch, "indices", node->in[1]);
    rn_launch_fault(&launch);
    rn_launch_extent(&launch, "EXTENT", rows);
    rn_launch_extent(&launch, "INNER", inner);
    rn_launch_extent(&launch, "UPDATES", rn_count(node->in[1]));
    rn_launch_number(&launch, "BAND", band);
    return rn_launch_items(&launch, rn_ceil_div(rows, band) * inner);
}

static rn_status plan_overwrite(rn_draft *draft, const rn_node *node)
{
    enum { IDLE_SHARE = 8 }; /* of the device's threads, which mostly find nothing to copy */
    const rn_overwrite_attrs *attrs = node->attrs;
    rn_value *cache = node->in[0], *update = node->in[1], *starts = node->in[2];
    int64_t outer = rn_shape_product(&cache->shape, 0, attrs->axis);
    int64_t threads = rn_count(node->out[0]);
    if (node->op->updated_input(node, 0) == 0)
        threads = rn_min_i64(threads, rn_caps(draft)->busy_threads / IDLE_SHARE);
    threads = rn_max_i64(rn_max_i64(threads, rn_count(update)), 1);

    rn_launch launch;
    rn_launch_begin(&launch, draft, "overwrite", rn_kernel_overwrite);
    const rn_node *map = rn_claimable_map(draft, update);
    if (map) {
        rn_launch_read(&launch, "x", cache);
        rn_launch_inner(&launch, map);
        rn_launch_write(&launch, "y", node->out[0]);
    } else {
        read_moved(&launch, node, "x", cache);
        read_moved(&launch, node, "update", update);
        write_moved(&launch, node);
    }
    rn_launch_constant(&launch, "MAKES_UPDATE", map != NULL);
    rn_launch_read(&launch, "starts", starts);
    rn_launch_fault(&launch);
    rn_launch_extent(&launch, "OUTER", outer);
    rn_launch_extent(&launch, "SHARING", outer / rn_count(starts));
    rn_launch_extent(&launch, "INNER",
                     rn_shape_product(&cache->shape, attrs->axis + 1, cache->shape.rank));
    rn_launch_number(&launch, "KEPT", rn_dim(cache, attrs->axis));
    rn_launch_number(&launch, "LENGTH", rn_dim(update, attrs->axis));
    rn_launch_number(&launch, "EXTENT", attrs->extent);
    rn_launch_number(&launch, "THREADS", threads);
    return rn_launch_items(&launch, threads);
}

/* Declares a ring's geometry and ends the launch, which moves the elements of `frames`. */
static rn_status launch_ring(rn_launch *launch, const rn_node *node, const rn_value *frames)
{
    const rn_value *store = node->in[RN_RING_STORE];
    rn_launch_read(launch, "cursors", node->in[RN_RING_CURSORS]);
    write_moved(launch, node);
    rn_launch_constant(launch, "LANES", rn_dim(store, 0));
    rn_launch_constant(launch, "OUTER", rn_dim(store, 1));
    rn_launch_constant(launch, "SLOTS", rn_dim(store, 2));
    rn_launch_constant(launch, "INNER", rn_dim(store, 3));
    return launch_moves(launch, rn_count(frames), rn_dim(store, 3) % 4 == 0);
}

static rn_status plan_ring_write(rn_draft *draft, const rn_node *node)
{
    rn_launch launch;
    rn_launch_begin(&launch, draft, "ring_write", rn_kernel_ring_write);
    read_moved(&launch, node, "x", node->in[RN_RING_FRAMES]);
    read_moved(&launch, node, "fill", node->in[RN_RING_FILL]);
    rn_launch_constant(&launch, "FRAMES", rn_dim(node->in[RN_RING_FRAMES], 2));
    return launch_ring(&launch, node, node->in[RN_RING_FRAMES]);
}

static rn_status plan_ring_read(rn_draft *draft, const rn_node *node)
{
    const rn_ring_read_attrs *attrs = node->attrs;
    rn_launch launch;
    rn_launch_begin(&launch, draft, "ring_read", rn_kernel_ring_read);
    read_moved(&launch, node, "x", node->in[RN_RING_STORE]);
    rn_launch_constant(&launch, "ROWS", rn_dim(node->out[0], 0));
    rn_launch_constant(&launch, "FIRST", attrs->first);
    rn_launch_constant(&launch, "FROM_ZERO", attrs->from_zero);
    rn_launch_constant(&launch, "WINDOWS", attrs->count);
    rn_launch_constant(&launch, "STRIDE", attrs->stride);
    rn_launch_constant(&launch, "TAPS", attrs->taps);
    rn_launch_constant(&launch, "DILATION", attrs->dilation);
    return launch_ring(&launch, node, node->out[0]);
}

const rn_variant rn_portable_concat = {&rn_op_concat, NULL, plan_concat};
const rn_variant rn_portable_copy = {&rn_op_copy, NULL, plan_copy};
const rn_variant rn_portable_gather = {&rn_op_gather, NULL, plan_gather};
const rn_variant rn_portable_overwrite = {&rn_op_overwrite, NULL, plan_overwrite};
const rn_variant rn_portable_pad = {&rn_op_pad, NULL, plan_pad};
const rn_variant rn_portable_ring_read = {&rn_op_ring_read, NULL, plan_ring_read};
const rn_variant rn_portable_ring_write = {&rn_op_ring_write, NULL, plan_ring_write};
const rn_variant rn_portable_scatter = {&rn_op_scatter, NULL, plan_scatter};
