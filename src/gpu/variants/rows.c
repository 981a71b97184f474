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

static rn_status launch_rows(rn_launch *launch, const rn_value *x, rn_axes axes)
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
    return rn_launch_teams(launch, kept.count, team_size, RN_TEAM_GROUP_SIZE);
}

static void begin_rows(rn_launch *launch, rn_draft *draft, const rn_node *node, const char *name,
                       const char *file)
{
    rn_launch_begin(launch, draft, name, file);
    rn_launch_read(launch, "x", node->in[0]);
    rn_launch_result(launch, node);
}

/* The sum must not wrap, and its sign matters to the division. */
static void launch_integer_mean(rn_launch *launch, const rn_node *node)
{
    rn_type type = node->in[0]->type;
    int64_t length = rn_count(node->in[0]) / rn_count(node->out[0]);
    bool fits = rn_type_bits(type) <= 16 && length < (int64_t)1 << (31 - rn_type_bits(type));
    rn_launch_text(launch, "COMBINE", "PLUS");
    rn_launch_constant(launch, "IDENTITY", 0);
    rn_launch_type(launch, "TOTAL", fits ? RN_I32 : type == RN_U64 ? RN_U64 : RN_I64);
}

static rn_status plan_reduce(rn_draft *draft, const rn_node *node)
{
    static const rn_combination combinations[] = {
        [RN_REDUCE_SUM] = RN_COMBINE_SUM,         [RN_REDUCE_MEAN] = RN_COMBINE_SUM,
        [RN_REDUCE_PRODUCT] = RN_COMBINE_PRODUCT, [RN_REDUCE_MIN] = RN_COMBINE_MIN,
        [RN_REDUCE_MAX] = RN_COMBINE_MAX,         [RN_REDUCE_ARG_MIN] = RN_COMBINE_MIN,
        [RN_REDUCE_ARG_MAX] = RN_COMBINE_MAX,
    };
    const rn_reduce_attrs *attrs = node->attrs;
    rn_type type = node->in[0]->type;
    bool mean = attrs->kind == RN_REDUCE_MEAN, integer_mean = mean && !rn_type_is_float(type);

    rn_launch launch;
    if (attrs->kind == RN_REDUCE_ARG_MIN || attrs->kind == RN_REDUCE_ARG_MAX) {
        begin_rows(&launch, draft, node, "arg_reduce", rn_kernel_arg_reduce);
        rn_launch_constant(&launch, "LAST_WINS", attrs->last_wins);
    } else {
        begin_rows(&launch, draft, node, "reduce", rn_kernel_reduce);
        rn_launch_constant(&launch, "FLOAT_MEAN", mean && !integer_mean);
        rn_launch_constant(&launch, "INTEGER_MEAN", integer_mean);
    }
    if (integer_mean)
        launch_integer_mean(&launch, node);
    else
        rn_launch_combination(&launch, combinations[attrs->kind], type);
    return launch_rows(&launch, node->in[0], attrs->axes);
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
