/* matvec.c: products of one row and a matrix of weights, and all readers of block-quantised ones.
 *
 * Floats keep the layout of the general matmul, so that a prompt and the steps after it share their
 * weights. */
#include "gpu/embedded.h"
#include "gpu/variants/parts.h"
#include "gpu/variants/portable.h"
#include "gpu/variants/tiling.h"
#include "gpu/view.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/norm.h"

enum {
    QUAD = 4,
    MIN_DEPTH = 256, /* of floats; with less, the general tiles do as well */
    LINE_BYTES = 128,
    SECTOR_BYTES = 32, /* the least that neighbouring threads should read together */
    ROOMY_ACCUMULATORS = 16,
    MAX_NORMALIZED_DEPTH = 4096,
    SHARED_BYTES_PER_THREAD = 32, /* at most, besides the row */
};

static int64_t row_count(const rn_node *matmul)
{
    return rn_count(matmul->out[0]) / rn_dim(matmul->out[0], -1);
}

/* The norm that makes the matmul's one row, if each group can do that for itself. Otherwise NULL.
 */
static const rn_node *claimable_norm(const rn_draft *draft, const rn_node *matmul)
{
    const rn_value *row = rn_view_unshaped(matmul->in[0]);
    const rn_node *norm = rn_made_by(row, &rn_op_norm);
    const rn_gpu_caps *caps = rn_caps(draft);
    int64_t depth = rn_count(row), threads = rn_min_i64(RN_TEAM_GROUP_SIZE, caps->max_group_size);
    int64_t spare_bytes = caps->local_bytes - threads * SHARED_BYTES_PER_THREAD;
    if (!norm || row->constant || row->is_output || !rn_type_is_float(row->type) ||
        depth % 4 != 0 || depth > MAX_NORMALIZED_DEPTH ||
        depth * (int64_t)sizeof(float) > spare_bytes || !rn_can_claim(draft, norm))
        return NULL;
    rn_axes axes = ((const rn_norm_attrs *)norm->attrs)->axes;
    for (int k = 0; k < row->shape.rank; k++)
        if (rn_dim(row, k) != 1 && !rn_axes_has(axes, k))
            return NULL;
    return norm;
}

static void begin_matvec(rn_launch *launch, rn_draft *draft, const char *name, const rn_node *node,
                         rn_matrices matrices)
{
    const rn_node *norm = claimable_norm(draft, node);
    rn_launch_begin(launch, draft, name, rn_kernel_matvec);
    matrices.x = norm ? norm->in[0] : NULL;
    rn_launch_factors(launch, node, &matrices, 0, 0);
    rn_launch_constant(launch, "NORMALIZES", norm != NULL);
    if (norm) {
        const rn_norm_attrs *attrs = norm->attrs;
        rn_launch_inner(launch, norm);
        rn_launch_constant(launch, "CENTERED", attrs->centered);
        rn_launch_float(launch, "EPSILON", (float)attrs->epsilon);
    }
}

/* `steps` is the number of loads for each quad, and `most` how many a thread may have under way. */
static rn_status launch_matvec(rn_launch *launch, const rn_node *node, int64_t steps, int team_size,
                               int most)
{
    if (rn_caps(launch->draft)->vector_accumulators < ROOMY_ACCUMULATORS)
        most /= 2;
    rn_launch_constant(launch, "DEPTH", rn_dim(node->in[0], -1));
    rn_launch_constant(launch, "AT_ONCE", rn_min_i64(most, rn_ceil_div(steps, team_size)));
    return rn_launch_teams(launch, rn_ceil_div(rn_count(node->out[0]), QUAD), team_size,
                           RN_TEAM_GROUP_SIZE);
}

/* ---- Floats ---- */

static bool suits_floats(const rn_draft *draft, const rn_node *node)
{
    (void)draft;
    const rn_matmul_attrs *attrs = node->attrs;
    return rn_type_is_float(node->in[0]->type) && rn_is_weight(node->in[1]) &&
           !attrs->transpose_a && row_count(node) == 1 && rn_dim(node->in[0], -1) >= MIN_DEPTH;
}

/* A group's teams lie side by side in a row of the matrix. They cover a line of it, or as little as
 * a sector if that leaves compute units without a group. */
static rn_status plan_floats(rn_draft *draft, const rn_node *node)
{
    const rn_gpu_caps *caps = rn_caps(draft);
    const rn_matmul_attrs *attrs = node->attrs;
    rn_matmul_sizes m = rn_matmul_measure(node);
    int64_t quads = rn_ceil_div(m.n, QUAD);
    int quad_bytes = QUAD * (int)rn_type_size(draft->settings->half ? RN_F16 : node->in[1]->type);
    int teams = LINE_BYTES / quad_bytes;
    while (teams * quad_bytes > SECTOR_BYTES && quads < (int64_t)teams * caps->compute_units)
        teams /= 2;
    int64_t largest = rn_min_i64(RN_TEAM_GROUP_SIZE, caps->max_group_size) / teams;

    rn_launch launch;
    begin_matvec(&launch, draft, "matvec", node, (rn_matrices){1, m.k, m.n, attrs->transpose_b});
    return launch_matvec(&launch, node, m.k, rn_team_size(draft, quads, largest), 8);
}

/* ---- Block-quantised weights ---- */

static bool suits_packed(const rn_draft *draft, const rn_node *node)
{
    (void)draft;
    const rn_matmul_attrs *attrs = node->attrs;
    rn_strips strips;
    return attrs->transpose_b && !attrs->transpose_a &&
           rn_strips_of_blocks(node->in[1], QUAD, &strips);
}

static rn_status plan_packed(rn_draft *draft, const rn_node *node)
{
    enum { LINE_STEPS = LINE_BYTES / (QUAD * sizeof(uint32_t)) };
    rn_strips s;
    rn_strips_of_blocks(node->in[1], QUAD, &s);
    int64_t rows = row_count(node), steps = s.codes.length;
    rn_launch launch;
    const rn_matrices matrices = {1, s.depth, s.columns, .strips = &s};
    if (rows > 1) {
        rn_launch_begin(&launch, draft, "packed_matmul", rn_kernel_packed_matmul);
        rn_launch_factors(&launch, node, &matrices, 0, 0);
        return rn_launch_product(&launch, node, &(rn_product){1, rows, 1, s.depth, s.columns});
    }
    begin_matvec(&launch, draft, "packed_matvec", node, matrices);

    /* Members read neighbouring words, at least a line of them, and take two steps or more. */
    int team_size = rn_team_size(draft, s.codes.strips, rn_min_i64(steps / 2, RN_TEAM_GROUP_SIZE));
    return launch_matvec(&launch, node, steps, (int)rn_max_i64(team_size, LINE_STEPS), 4);
}

static bool suits_gather(const rn_draft *draft, const rn_node *node)
{
    (void)draft;
    rn_strips strips;
    return ((const rn_gather_attrs *)node->attrs)->axis == 0 &&
           rn_strips_of_blocks(node->in[0], QUAD, &strips);
}

static rn_status plan_gather(rn_draft *draft, const rn_node *node)
{
    rn_strips strips;
    rn_strips_of_blocks(node->in[0], QUAD, &strips);
    rn_launch launch;
    rn_launch_begin(&launch, draft, "packed_gather", rn_kernel_packed_gather);
    rn_launch_constant(&launch, "EXTENT", strips.columns);
    rn_launch_constant(&launch, "DEPTH", strips.depth);
    rn_launch_extent(&launch, "COUNT", rn_count(node->out[0]));
    rn_launch_strips(&launch, &strips);
    rn_launch_read(&launch, "indices", node->in[1]);
    rn_launch_write(&launch, "y", node->out[0]);
    rn_launch_fault(&launch);
    return rn_launch_items(&launch, rn_count(node->out[0]));
}

const rn_variant rn_portable_matvec = {&rn_op_matmul, suits_floats, plan_floats};
const rn_variant rn_portable_packed_matmul = {&rn_op_matmul, suits_packed, plan_packed};
const rn_variant rn_portable_packed_gather = {&rn_op_gather, suits_gather, plan_gather};
