/* rows.c: the operators that give a team to each row of a tensor (kernels/rows.clh). */
#include "gpu/embedded.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"
#include "ops/cumulative.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/softmax.h"

#define ELEMENTS_PER_MEMBER 4 /* at least, or combining takes longer than reading */
#define COALESCED_TEAM_SIZE 16
#define SLICE_LENGTH 2048 /* of a row that several teams share */
#define MIN_SLICES 8      /* fewer do not repay a second launch */
#define MAX_SLICES 256

typedef struct {
    rn_shape shape;
    int64_t strides[1][RN_MAX_RANK];
    int64_t count;
} walk;

/* A loop over some of the axes of a dense tensor. */
static walk walk_axes(const rn_shape *shape, rn_axes axes)
{
    int64_t strides[RN_MAX_RANK];
    rn_shape_strides(shape, strides);
    walk w = {.count = 1};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!rn_axes_has(axes, axis))
            continue;
        w.strides[0][w.shape.rank] = strides[axis];
        w.shape.dims[w.shape.rank++] = rn_max_i64(shape->dims[axis], 1); /* kernels divide by it */
        w.count *= shape->dims[axis];
    }
    rn_merge_axes(&w.shape, w.strides, 1);
    return w;
}

/* Gives `slices` teams to each row. */
static rn_status launch_slices(rn_launch *launch, const rn_value *x, rn_axes axes, int64_t slices)
{
    walk kept = walk_axes(&x->shape, ~axes), along = walk_axes(&x->shape, axes);
    bool contiguous = along.strides[0][along.shape.rank - 1] == 1;
    rn_launch_extent(launch, "ROWS", kept.count);
    rn_launch_extent(launch, "LENGTH", along.count);
    rn_launch_constant(launch, "KEPT_RANK", kept.shape.rank);
    rn_launch_list(launch, "KEPT_DIMS", kept.shape.dims, kept.shape.rank, RN_BIND_EXTENT);
    rn_launch_list(launch, "KEPT_STRIDES", kept.strides[0], kept.shape.rank, RN_BIND_EXTENT);
    rn_launch_constant(launch, "ALONG_RANK", along.shape.rank);
    rn_launch_list(launch, "ALONG_DIMS", along.shape.dims, along.shape.rank, RN_BIND_EXTENT);
    rn_launch_list(launch, "ALONG_STRIDES", along.strides[0], along.shape.rank, RN_BIND_EXTENT);
    rn_launch_constant(launch, "MEMBERS_ADJACENT", contiguous);

    const rn_draft *draft = launch->draft;
    int64_t limit =
        rn_min_i64(rn_size_class(draft, along.count) / ELEMENTS_PER_MEMBER, RN_TEAM_GROUP_SIZE);
    int team_size = rn_team_size(draft, rn_size_class(draft, kept.count), limit);
    while (contiguous && team_size < COALESCED_TEAM_SIZE && 2 * team_size <= limit)
        team_size *= 2;
    return rn_launch_teams(launch, kept.count * slices, team_size, RN_TEAM_GROUP_SIZE);
}

static rn_status launch_rows(rn_launch *launch, const rn_value *x, rn_axes axes)
{
    return launch_slices(launch, x, axes, 1);
}

static void begin_rows(rn_launch *launch, rn_draft *draft, const rn_node *node, const char *name,
                       const char *file)
{
    rn_launch_begin(launch, draft, name, file);
    rn_launch_read_in_place(launch, "x", node->in[0]);
    rn_launch_result(launch, node);
}

static rn_combination combination_of(const rn_reduce_attrs *attrs)
{
    static const rn_combination combinations[] = {
        [RN_REDUCE_SUM] = RN_COMBINE_SUM,         [RN_REDUCE_MEAN] = RN_COMBINE_SUM,
        [RN_REDUCE_PRODUCT] = RN_COMBINE_PRODUCT, [RN_REDUCE_MIN] = RN_COMBINE_MIN,
        [RN_REDUCE_MAX] = RN_COMBINE_MAX,         [RN_REDUCE_ARG_MIN] = RN_COMBINE_MIN,
        [RN_REDUCE_ARG_MAX] = RN_COMBINE_MAX,
    };
    return combinations[attrs->kind];
}

static rn_status plan_arg_reduce(rn_draft *draft, const rn_node *node)
{
    const rn_reduce_attrs *attrs = node->attrs;
    rn_launch launch;
    begin_rows(&launch, draft, node, "arg_reduce", rn_kernel_arg_reduce);
    rn_launch_constant(&launch, "LAST_WINS", attrs->last_wins);
    rn_launch_combination(&launch, combination_of(attrs), node->in[0]->type);
    return launch_rows(&launch, node->in[0], attrs->axes);
}

/* For an integer mean, the sum must not wrap, and its sign matters to the division. */
static rn_status launch_integer_mean(rn_launch *launch, const rn_node *node, int64_t length)
{
    const rn_reduce_attrs *attrs = node->attrs;
    rn_type type = node->in[0]->type;
    bool fits = rn_type_bits(type) <= 16 && length < (int64_t)1 << (31 - rn_type_bits(type));
    rn_launch_text(launch, "COMBINE", "PLUS");
    rn_launch_constant(launch, "IDENTITY", 0);
    rn_launch_type(launch, "TOTAL", fits ? RN_I32 : type == RN_U64 ? RN_U64 : RN_I64);
    return launch_rows(launch, node->in[0], attrs->axes);
}

/* How many teams should share each row. */
static int64_t count_slices(const rn_draft *draft, int64_t rows, int64_t length)
{
    int64_t idle = rn_caps(draft)->busy_threads / RN_TEAM_GROUP_SIZE / rn_size_class(draft, rows);
    int64_t slices = rn_min_i64(rn_size_class(draft, length) / SLICE_LENGTH, MAX_SLICES);
    slices = rn_min_i64(slices, 2 * idle);
    return slices < MIN_SLICES ? 1 : slices;
}

static rn_status plan_slices(rn_draft *draft, const rn_node *node, rn_value *totals)
{
    const rn_reduce_attrs *attrs = node->attrs;
    rn_launch launch;
    rn_launch_begin(&launch, draft, "reduce_slices", rn_kernel_reduce_slices);
    rn_launch_read(&launch, "x", node->in[0]);
    rn_launch_write(&launch, "y", totals);
    rn_launch_constant(&launch, "SLICES", rn_dim(totals, 1));
    rn_launch_combination(&launch, combination_of(attrs), node->in[0]->type);
    return launch_slices(&launch, node->in[0], attrs->axes, rn_dim(totals, 1));
}

static rn_status plan_reduce(rn_draft *draft, const rn_node *node)
{
    const rn_reduce_attrs *attrs = node->attrs;
    if (attrs->kind == RN_REDUCE_ARG_MIN || attrs->kind == RN_REDUCE_ARG_MAX)
        return plan_arg_reduce(draft, node);

    rn_value *x = node->in[0];
    rn_axes axes = attrs->axes;
    bool mean = attrs->kind == RN_REDUCE_MEAN, integer_mean = mean && !rn_type_is_float(x->type);
    int64_t rows = rn_count(node->out[0]), length = rn_count(x) / rows;
    int64_t slices = integer_mean ? 1 : count_slices(draft, rows, length);
    if (slices > 1) { /* integer totals wrap in their own type, as the result does */
        x = rn_draft_temporary(draft, rn_compute_type(x->type), RN_SHAPE(rows, slices));
        axes = rn_axis(1);
        RN_TRY(draft->status);
        RN_TRY(plan_slices(draft, node, x));
    }

    rn_launch launch;
    rn_launch_begin(&launch, draft, "reduce", rn_kernel_reduce);
    rn_launch_read(&launch, "x", x);
    rn_launch_result(&launch, node);
    rn_launch_constant(&launch, "FLOAT_MEAN", mean && !integer_mean);
    rn_launch_constant(&launch, "INTEGER_MEAN", integer_mean);
    rn_launch_extent(&launch, "DIVISOR", length);
    if (integer_mean)
        return launch_integer_mean(&launch, node, length);
    rn_launch_combination(&launch, combination_of(attrs), x->type);
    return launch_rows(&launch, x, axes);
}

static rn_status plan_softmax(rn_draft *draft, const rn_node *node)
{
    const rn_softmax_attrs *attrs = node->attrs;
    rn_launch launch;
    begin_rows(&launch, draft, node, "softmax", rn_kernel_softmax);
    rn_launch_constant(&launch, "LOGARITHM", attrs->log);
    return launch_rows(&launch, node->in[0], rn_axis(attrs->axis));
}

static rn_status plan_norm(rn_draft *draft, const rn_node *node)
{
    const rn_norm_attrs *attrs = node->attrs;
    rn_launch launch;
    begin_rows(&launch, draft, node, "norm", rn_kernel_norm);
    rn_launch_constant(&launch, "CENTERED", attrs->centered);
    rn_launch_float(&launch, "EPSILON", (float)attrs->epsilon);
    return launch_rows(&launch, node->in[0], attrs->axes);
}

static rn_status plan_cumulative(rn_draft *draft, const rn_node *node)
{
    const rn_cumulative_attrs *attrs = node->attrs;
    rn_launch launch;
    begin_rows(&launch, draft, node, "cumulative", rn_kernel_cumulative);
    rn_launch_combination(&launch, attrs->product ? RN_COMBINE_PRODUCT : RN_COMBINE_SUM,
                          node->in[0]->type);
    rn_launch_constant(&launch, "EXCLUSIVE", attrs->exclusive);
    rn_launch_constant(&launch, "REVERSE", attrs->reverse);
    return launch_rows(&launch, node->in[0], rn_axis(attrs->axis));
}

const rn_variant rn_portable_cumulative = {&rn_op_cumulative, NULL, plan_cumulative};
const rn_variant rn_portable_norm = {&rn_op_norm, NULL, plan_norm};
const rn_variant rn_portable_reduce = {&rn_op_reduce, NULL, plan_reduce};
const rn_variant rn_portable_softmax = {&rn_op_softmax, NULL, plan_softmax};
