/* large_tiling.c: ranks the tilings of a large product by a model of their time on Hopper. */
#include "gpu/mma/large_tiling.h"

#include <math.h>

#include "gpu/mma/cost.h"
#include "gpu/ring.h"
#include "gpu/variant.h"

#define TILE RN_WARPGROUP_TILE
#define LINE_BYTES (TILE * 2)
#define SIGNAL_BYTES 8
/* Larger groups never won: several small ones on a unit fill each other's waits. */
#define MAX_WARPGROUPS 3
#define MAX_COLUMN_TILES 2
#define MAX_DEPTH 4

/* With few rows, the best is to look as far ahead as still leaves room on a unit for the next
 * kernel to start. The model knows nothing of that. */
#define FEW_ROWS_DEPTH 5
#define FEW_ROWS_GROUPS 2 /* on a unit */

#define MAX_MASKED_TAPS 31
#define MAX_REACH 256

/* In nanoseconds, for one of each: a least-squares fit to the tilings of ResNet-50's layers at
 * batch 64 on an H100. A tile's product is over one step. */
#define TILE_PRODUCT 79
#define LINE 1.03
#define STEP 69
#define OVERLAPPED_STEP 52
#define TILE_IN_TURN 67
#define COPY 1.5
#define PATCH_WAIT 590.0
#define WEIGHTS_WAIT 225.0
#define TILE_STORE 55
#define TILE_FETCH 164

typedef struct {
    const rn_gpu_caps *caps;
    int64_t rows, channel_groups, columns, steps, taps;
    int reach;
    bool fetches; /* the epilogue reads a tensor as large as the result */
    rn_large_tiling *best;
    int count;
} search;

static int group_rows(const rn_large_tiling *t)
{
    return t->warpgroups * TILE;
}

int64_t rn_large_groups(const rn_large_tiling *tiling, int64_t rows, int64_t columns)
{
    return rn_ceil_div(rows, group_rows(tiling)) *
           rn_ceil_div(columns, (int64_t)tiling->column_tiles * TILE);
}

/* How many pixels lie between the first tap and the last, if the taps can share a patch; else 0. */
static int find_reach(const rn_draft *draft, const rn_mma_product *p)
{
    const rn_mma_axis *down = &p->axes[0], *across = &p->axes[1];
    rn_ring_view ring;
    bool keeps_extents = down->inputs == down->outputs && across->inputs == across->outputs &&
                         down->window.stride == 1 && across->window.stride == 1;
    bool is_even = (down->inputs == 1 || down->stride == across->inputs * across->stride) &&
                   (p->images == 1 || p->image_stride == rn_mma_pixels(p) * across->stride);
    int64_t reach = (down->window.size - 1) * down->window.dilation * across->inputs +
                    (across->window.size - 1) * across->window.dilation;
    bool shares = keeps_extents && is_even && !draft->graph->varies && p->channels % TILE == 0 &&
                  rn_mma_taps(p) <= MAX_MASKED_TAPS && reach <= MAX_REACH &&
                  !rn_find_ring_view(p->x, &ring);
    return shares ? (int)reach : 0;
}

static int thread_registers(const rn_large_tiling *t)
{
    return (t->reach ? 40 : 44) + (t->fetch_early ? 48 : 32) * t->column_tiles;
}

/* False if not even one group fits on a unit. */
static bool place(const search *s, rn_large_tiling *t)
{
    t->weight_slots = (int)rn_min_i64(t->depth + t->overlaps, s->steps);
    t->patch_slots =
        (int)(t->reach ? rn_min_i64(2, s->steps / s->taps) : rn_min_i64(t->depth, s->steps));
    int lines =
        t->weight_slots * t->column_tiles * TILE + t->patch_slots * (group_rows(t) + t->reach) + 1;
    t->local_bytes = lines * LINE_BYTES + t->weight_slots * SIGNAL_BYTES;
    t->resident =
        (int)rn_min_i64(RN_SCHEDULER_REGISTERS /
                            (t->warpgroups * rn_round_up(thread_registers(t), RN_REGISTER_GRAIN)),
                        (s->caps->dynamic_local_bytes + RN_RESERVED_LOCAL_BYTES) /
                            (t->local_bytes + RN_RESERVED_LOCAL_BYTES));
    return t->resident > 0;
}

static double mean_groups(const search *s, const rn_large_tiling *t)
{
    return (double)(s->channel_groups * rn_large_groups(t, s->rows, s->columns)) /
           s->caps->compute_units;
}

/* The largest of three bounds, with the corners rounded. */
static double estimate(const search *s, const rn_large_tiling *t)
{
    double mean = mean_groups(s, t);
    double most = ceil(mean), steps = (double)s->steps, tiles = t->warpgroups * t->column_tiles;
    double waves = (ceil(most / t->resident) + fmax(mean / t->resident, 1)) / 2;
    double pixels = (group_rows(t) + t->reach) / (t->reach ? (double)s->taps : 1); /* in a step */

    double step = (t->overlaps ? OVERLAPPED_STEP : STEP) +
                  TILE_IN_TURN * (tiles - t->column_tiles) + COPY * pixels / t->warpgroups +
                  (t->reach ? WEIGHTS_WAIT : PATCH_WAIT) / (t->depth - 1);
    double finish = tiles * (TILE_STORE + (s->fetches && !t->fetch_early ? TILE_FETCH : 0));
    const double bounds[] = {
        most * steps * tiles * TILE_PRODUCT,
        mean * steps * (t->column_tiles * TILE + pixels) * LINE,
        waves * (steps * step + finish),
    };
    double sum = 0;
    for (size_t i = 0; i < RN_COUNT_OF(bounds); i++)
        sum += bounds[i] * bounds[i] * bounds[i] * bounds[i];
    return sqrt(sqrt(sum));
}

static void offer(search *s, rn_large_tiling t)
{
    int at = s->count;
    if (s->count < RN_MAX_LARGE_TILINGS)
        s->count++;
    for (; at > 0 && s->best[at - 1].nanoseconds > t.nanoseconds; at--) {
        if (at < RN_MAX_LARGE_TILINGS)
            s->best[at] = s->best[at - 1];
    }
    if (at < RN_MAX_LARGE_TILINGS)
        s->best[at] = t;
}

static void try_pipelines(search *s, rn_large_tiling t)
{
    for (t.depth = 2; t.depth <= MAX_DEPTH && t.depth <= s->steps + 1; t.depth++) {
        for (int overlaps = 0; overlaps <= (s->steps > MAX_DEPTH); overlaps++) {
            for (int early = 0; early <= s->fetches; early++) {
                t.overlaps = overlaps;
                t.fetch_early = early;
                if (!place(s, &t))
                    continue;
                t.nanoseconds = estimate(s, &t);
                offer(s, t);
            }
        }
    }
}

static bool fetches_much(const rn_node *node)
{
    for (int i = 0; i < node->expr.count; i++) {
        const rn_term *term = &node->expr.terms[i];
        if (term->op == RN_EXPR_INPUT && rn_count(node->in[term->input]) == rn_count(node->out[0]))
            return true;
    }
    return false;
}

int rn_rank_large_tilings(const rn_draft *draft, const rn_mma_product *product, const rn_node *node,
                          int64_t added_steps, rn_large_tiling best[RN_MAX_LARGE_TILINGS])
{
    search s = {.caps = rn_caps(draft),
                .rows = rn_size_class(draft, product->images * rn_mma_pixels(product)),
                .channel_groups = product->groups,
                .columns = product->columns,
                .steps = rn_ceil_div(rn_mma_terms(product), TILE) + added_steps,
                .taps = rn_mma_taps(product),
                .reach = added_steps ? 0 : find_reach(draft, product),
                .fetches = fetches_much(node),
                .best = best};
    int64_t column_tiles = rn_min_i64(rn_ceil_div(s.columns, TILE), MAX_COLUMN_TILES);
    rn_large_tiling t = {.reach = s.reach};
    for (t.warpgroups = 1; t.warpgroups <= MAX_WARPGROUPS; t.warpgroups++) {
        for (t.column_tiles = 1; t.column_tiles <= column_tiles; t.column_tiles++)
            try_pipelines(&s, t);
    }
    t = (rn_large_tiling){1, 1, FEW_ROWS_DEPTH, true, s.fetches, s.reach};
    if (s.rows <= RN_FEW_ROWS && mean_groups(&s, &t) <= FEW_ROWS_GROUPS && place(&s, &t))
        offer(&s, t); /* at no cost, so it comes first */
    return s.count;
}
