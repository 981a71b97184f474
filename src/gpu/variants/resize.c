/* resize.c: resampling by tables. With one axis, that is the kernel's columns. */
#include "ops/resize.h"

#include "gpu/embedded.h"
#include "gpu/variants/portable.h"

/* Up to a cubic filter's, taps follow from the model; beyond, they grow with the scale. */
#define MAX_FIXED_TAPS 4

typedef struct {
    const char *positions, *weights, *inputs, *outputs, *taps;
} axis_names;

static const axis_names rows = {"row_positions", "row_weights", "IN_ROWS", "OUT_ROWS", "ROW_TAPS"};
static const axis_names columns = {"column_positions", "column_weights", "IN_COLUMNS",
                                   "OUT_COLUMNS", "COLUMN_TAPS"};

static void launch_table(rn_launch *launch, const rn_node *node, int index, const axis_names *names)
{
    const rn_resize_attrs *attrs = node->attrs;
    rn_value *positions = node->in[1 + 2 * index], *weights = node->in[2 + 2 * index];
    int64_t taps = rn_dim(positions, 1);
    rn_launch_read(launch, names->positions, positions);
    if (weights)
        rn_launch_read(launch, names->weights, weights);
    rn_launch_extent(launch, names->inputs, rn_dim(node->in[0], attrs->axes[index]));
    rn_launch_extent(launch, names->outputs, rn_dim(positions, 0));
    rn_launch_int(launch, names->taps, taps,
                  taps <= MAX_FIXED_TAPS ? RN_BIND_CONSTANT : RN_BIND_EXTENT);
}

static rn_status plan_resize(rn_draft *draft, const rn_node *node)
{
    const rn_resize_attrs *attrs = node->attrs;
    const rn_shape *shape = &node->out[0]->shape;
    int first = attrs->axes[0], last = attrs->axes[attrs->count - 1];
    int64_t inner = rn_shape_product(shape, last + 1, shape->rank);
    bool has_rows = attrs->count == 2;

    rn_launch launch;
    rn_launch_begin(&launch, draft, "resize", rn_kernel_resize);
    rn_launch_read(&launch, "x", node->in[0]);
    rn_launch_result(&launch, node);
    launch_table(&launch, node, attrs->count - 1, &columns);
    if (has_rows) {
        launch_table(&launch, node, 0, &rows);
    } else {
        rn_launch_constant(&launch, rows.inputs, 1);
        rn_launch_constant(&launch, rows.outputs, 1);
        rn_launch_constant(&launch, rows.taps, 1);
    }
    rn_launch_constant(&launch, "HAS_ROWS", has_rows);
    rn_launch_constant(&launch, "WEIGHTED", node->in[2] != NULL);
    rn_launch_extent(&launch, "OUTER", rn_shape_product(shape, 0, first));
    rn_launch_extent(&launch, "MIDDLE", has_rows ? rn_shape_product(shape, first + 1, last) : 1);
    rn_launch_extent(&launch, "INNER", inner);
    rn_launch_number(&launch, "ALIGNED", inner % 4 == 0);
    return rn_launch_items(&launch, rn_count(node->out[0]) / inner * rn_ceil_div(inner, 4));
}

const rn_variant rn_portable_resize = {&rn_op_resize, NULL, plan_resize};
