/* tiling.c: chooses how to share out a product among threads.
 *
 * A larger tile loads less for each multiplication, but makes fewer threads. So tilings are tried
 * from the largest down, and the first that keeps the device busy is taken. The thresholds were
 * fitted to the layers of image models at batches of 1 to 16 on an H100. */
#include "gpu/variants/tiling.h"

#include "gpu/expression.h"
#include "gpu/variants/parts.h"
#include "ops/conv.h"
#include "ops/matmul.h"

#define GROUP_SIZE 128
#define LINE_QUADS 8 /* that many quads of floats fill a cache line */
#define EXCHANGE_BYTES \
    16384                 /* more local memory for a team's sums would leave fewer groups running */
#define STAGE_BYTES 16384 /* the most that a staged shape needs */

typedef struct {
    int rows, quads; /* of one thread's tile */
    int stage_depth; /* 0 if the factors do not go through local memory */
    int team_size;   /* exactly this if staged, else at most this */
    int min_steps;   /* of four multiplications deep, that each member should have to take */
    bool is_stopgap; /* only for a device with no room for a larger tile */
    double min_load; /* threads that it should make, as a share of those that fill the device */
} shape;

static const shape shapes[] = {
    {8, 2, 16, 1, 8, false, 1.0}, {8, 2, 16, 2, 8, false, 0.7},  {8, 2, 32, 4, 16, false, 0.7},
    {8, 2, 0, 16, 4, false, 0.5}, {4, 2, 0, 16, 4, false, 0.5},  {3, 2, 0, 16, 4, true, 0.5},
    {4, 1, 0, 64, 1, false, 0.5}, {2, 1, 0, 64, 1, false, 0.25}, {1, 1, 0, 64, 1, false, 0},
};

typedef struct {
    const rn_gpu_caps *caps;
    rn_product sizes; /* their classes */
    int sum_bytes;    /* of a vector of sums */
} problem;

typedef struct {
    int rows, quads, stage_depth;
    int team_size, group_size;
    int column_lanes, row_lanes; /* tiles in a block */
    int sums_at_once;
    bool splits_taps;
} tiling;

static int64_t block_count(const rn_product *s, const tiling *t)
{
    return s->batches * rn_ceil_div(s->rows, t->row_lanes * t->rows) *
           rn_ceil_div(s->columns, t->column_lanes * 4 * t->quads);
}

static int64_t tile_count(const rn_product *s, const shape *form)
{
    return s->batches * rn_ceil_div(s->rows, form->rows) * rn_ceil_div(s->columns, 4 * form->quads);
}

static bool fits(const problem *p, const shape *form)
{
    const rn_product *s = &p->sizes;
    int64_t steps = rn_ceil_div(s->depth, 4);
    int spare = p->caps->vector_accumulators - form->rows * form->quads;
    if (spare < 0 || (spare > 0 && form->is_stopgap) || form->rows >= 2 * s->rows)
        return false;
    if (!form->stage_depth)
        return form->quads == 1 || (s->columns % (4 * form->quads) == 0 &&
                                    s->taps * steps >= form->min_steps && 2 * steps >= form->rows);

    int64_t block_columns = rn_round_up(s->columns, LINE_QUADS * 4 * form->quads);
    return !p->caps->emulated_local && !s->own_arithmetic &&
           p->caps->max_group_size >= GROUP_SIZE && p->caps->local_bytes >= STAGE_BYTES &&
           p->sum_bytes == 4 * sizeof(float) && s->depth >= form->stage_depth &&
           s->taps * steps >= form->min_steps * form->team_size &&
           4 * s->columns >= 3 * block_columns;
}

static int largest_team(const problem *p, const shape *form)
{
    const rn_product *s = &p->sizes;
    int64_t steps = rn_ceil_div(s->depth, 4);
    int64_t limit = rn_min_i64(rn_max_i64(steps, s->taps / 2), s->taps * steps / form->min_steps);
    return (int)rn_min_i64(limit, rn_min_i64(form->team_size, p->caps->max_group_size));
}

static int usual_group_size(const problem *p, int team_size)
{
    int size = team_size * LINE_QUADS > GROUP_SIZE ? 2 * GROUP_SIZE : GROUP_SIZE;
    return (int)rn_min_i64(size, p->caps->max_group_size);
}

static tiling make_tiling(const problem *p, const shape *form, int team_size, int group_size)
{
    const rn_product *s = &p->sizes;
    tiling t = {form->rows, form->quads, form->stage_depth, team_size, group_size, LINE_QUADS};
    t.row_lanes = t.group_size / team_size / LINE_QUADS;
    if (!form->stage_depth) {
        /* A few more lanes than usual are better than a second block that is mostly idle. */
        int64_t column_tiles = rn_ceil_div(s->columns, 4 * t.quads);
        t.column_lanes = column_tiles < 2 * LINE_QUADS ? (int)column_tiles : LINE_QUADS;
        t.row_lanes = (int)rn_clamp_i64(t.group_size / team_size / t.column_lanes, 1,
                                        rn_ceil_div(s->rows, t.rows));
        t.splits_taps = team_size > 1 && team_size > rn_ceil_div(s->depth, 4);
    }

    int64_t room = rn_min_i64(p->caps->local_bytes, EXCHANGE_BYTES);
    t.sums_at_once = t.rows * t.quads;
    while (t.sums_at_once > 1 && t.sums_at_once * t.group_size * p->sum_bytes > room)
        t.sums_at_once /= 2;
    return t;
}

static tiling usual_tiling(const rn_draft *draft, const problem *p, const shape *form)
{
    int team_size = form->stage_depth
                        ? form->team_size
                        : rn_team_size(draft, tile_count(&p->sizes, form), largest_team(p, form));
    return make_tiling(p, form, team_size, usual_group_size(p, team_size));
}

/* The last shape fits every product, and asks for no load. */
static const shape *choose(const rn_draft *draft, const problem *p)
{
    for (const shape *form = shapes;; form++) {
        if (!fits(p, form))
            continue;
        tiling t = usual_tiling(draft, p, form);
        double threads = (double)tile_count(&p->sizes, form) * t.team_size;
        if (threads >= form->min_load * p->caps->busy_threads)
            return form;
    }
}

static rn_status launch_tiling(rn_launch *launch, const rn_product *product, const tiling *t)
{
    rn_launch_constant(launch, "TILE_ROWS", t->rows);
    rn_launch_constant(launch, "TILE_QUADS", t->quads);
    rn_launch_constant(launch, "ROW_LANES", t->row_lanes);
    rn_launch_constant(launch, "COLUMN_LANES", t->column_lanes);
    rn_launch_constant(launch, "STAGE_DEPTH", t->stage_depth);
    rn_launch_constant(launch, "SUMS_AT_ONCE", t->sums_at_once);
    rn_launch_constant(launch, "SPLITS_TAPS", t->splits_taps);
    int64_t blocks = block_count(product, t);
    if (!t->stage_depth)
        return rn_launch_teams(launch, blocks * t->row_lanes * t->column_lanes, t->team_size,
                               t->group_size);
    rn_launch_constant(launch, "TEAM_SIZE", t->team_size);
    return rn_launch_grid(launch, blocks, 1, 1, t->group_size);
}

/* Every shape that fits, and those that are not staged with half their usual team too. */
static rn_status launch_rivals(const rn_launch *launch, const rn_product *product, const problem *p)
{
    for (const shape *form = shapes; form < shapes + RN_COUNT_OF(shapes); form++) {
        if (!fits(p, form))
            continue;
        rn_launch rival = *launch;
        tiling t = usual_tiling(launch->draft, p, form);
        RN_TRY(launch_tiling(&rival, product, &t));
        if (!form->stage_depth && t.team_size > 1) {
            rival = *launch;
            t = make_tiling(p, form, t.team_size / 2, usual_group_size(p, t.team_size / 2));
            RN_TRY(launch_tiling(&rival, product, &t));
        }
    }
    return RN_OK;
}

/* A shape that is not staged, in groups from a quarter to twice the usual size. */
static rn_status launch_group_rivals(const rn_launch *launch, const rn_product *product,
                                     const problem *p, const shape *form, const tiling *usual)
{
    for (int size = 2 * usual->group_size; 4 * size >= usual->group_size; size /= 2) {
        if (size < usual->team_size)
            break;
        if (size == usual->group_size || size > p->caps->max_group_size)
            continue;
        rn_launch rival = *launch;
        tiling t = make_tiling(p, form, usual->team_size, size);
        RN_TRY(launch_tiling(&rival, product, &t));
    }
    return RN_OK;
}

static rn_product size_classes(const rn_draft *draft, const rn_node *node, rn_product s)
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

rn_status rn_launch_product(rn_launch *launch, const rn_node *node, const rn_product *product)
{
    const rn_value *b = node->in[1];
    rn_launch_int(launch, "BATCHES", product->batches,
                  node->op == &rn_op_matmul ? RN_BIND_EXTENT : RN_BIND_CONSTANT);
    rn_launch_extent(launch, "ROWS", product->rows);
    rn_launch_int(launch, "DEPTH", product->depth, rn_extent_binding(launch, b));
    rn_launch_int(launch, "X_ALIGNED", !product->x_transposed && product->depth % 4 == 0,
                  product->x_transposed ? RN_BIND_CONSTANT : rn_binding_of(b, RN_BIND_NUMBER));

    rn_draft *draft = launch->draft;
    rn_type sum_type = rn_wrapping_type(rn_expression_result_type(node));
    problem p = {rn_caps(draft), size_classes(draft, node, *product),
                 4 * (int)rn_type_size(sum_type)};
    if (draft->settings->tune)
        RN_TRY(launch_rivals(launch, product, &p));
    const shape *form = choose(draft, &p);
    tiling t = usual_tiling(draft, &p, form);
    if (rn_tunes_groups(draft) && !form->stage_depth)
        RN_TRY(launch_group_rivals(launch, product, &p, form, &t));
    return launch_tiling(launch, product, &t);
}
