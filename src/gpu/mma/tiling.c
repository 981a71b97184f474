/* tiling.c: tries the tilings that fit a device on a model of their cost. */
#include "gpu/mma/tiling.h"

#include <math.h>

#include "gpu/variant.h"

#define MAX_WARPS 18
#define MAX_COLUMN_TILES 4
#define MAX_TILE_SIDE 16
#define MAX_STRIP 4

/* The same from compute capability 8.0 on, or else the lesser figure. */
#define UNIT_REGISTERS 65536
#define UNIT_WARPS 48
#define THREAD_REGISTERS 255
#define SCHEDULERS 4

typedef struct {
    const rn_gpu_caps *caps;
    bool varies;
    rn_mma_product product; /* these two have the extents of their size class */
    rn_follower follower;
    bool followed;

    rn_tiling *best;
    int count, capacity;
} search;

int64_t rn_tiling_groups(const rn_tiling *tiling, const rn_mma_product *product,
                         const rn_follower *follower)
{
    int64_t row_groups =
        follower ? product->images * rn_ceil_div(follower->outputs[0], tiling->tile[0]) *
                       rn_ceil_div(follower->outputs[1], tiling->tile[1])
                 : rn_ceil_div(product->images * rn_mma_pixels(product), rn_tiling_rows(tiling));
    return row_groups * rn_ceil_div(product->columns, rn_tiling_columns(tiling));
}

/* ---- Resources ---- */

static int shared_bytes(const search *s, const rn_tiling *t)
{
    int64_t filter_rows = s->followed ? s->follower.axes[0].size * s->follower.axes[1].size + 1 : 0;
    int64_t floats = t->split * rn_tiling_rows(t) * (rn_tiling_columns(t) + 4) +
                     filter_rows * rn_tiling_columns(t);
    return (int)(floats * (int64_t)sizeof(float));
}

static int fixed_registers(const rn_tiling *t)
{
    return 20 + 3 * t->row_tiles + 4 * t->row_tiles * t->column_tiles;
}

static int step_registers(const search *s, const rn_tiling *t)
{
    bool wide = s->product.gathers || s->product.x->type != RN_F16;
    return 8 * t->column_tiles + (wide ? 8 : 4) * t->row_tiles;
}

/* ---- Cost ---- */

static double estimate(const search *s, const rn_tiling *t)
{
    const rn_mma_product *p = &s->product;
    int64_t groups = p->groups * rn_tiling_groups(t, p, s->followed ? &s->follower : NULL);
    double per_unit = (double)rn_ceil_div(groups, s->caps->compute_units);
    int warps = rn_tiling_warps(t);
    int registers = fixed_registers(t) + t->depth * step_registers(s, t);
    double resident = fmin(UNIT_REGISTERS / (registers * warps * RN_WARP_SIZE), 64 / warps);
    resident = fmin(resident, 200000 / shared_bytes(s, t));
    double waves = fmax(1, per_unit / resident);
    double steps = (double)rn_ceil_div(rn_mma_steps(p), t->split);
    double rounds = ceil(steps / t->depth);
    double late = waves > 1 ? 1 : 1 - 0.8 / rounds;
    double loads = t->row_tiles * (p->gathers ? 8 : 1);
    double unit_steps = per_unit * warps * rounds * t->depth;
    double outputs = rn_tiling_rows(t) * rn_tiling_columns(t);
    double l2 = per_unit * (double)rn_mma_steps(p) * 64 *
                (rn_tiling_rows(t) * (rn_mma_taps(p) > 1 ? 0.5 : 1) + late * rn_tiling_columns(t));
    double cycles =
        waves * (400 + 250 * rounds + steps * (t->row_tiles * t->column_tiles * 12 + loads * 10) +
                 outputs / warps * (0.5 + t->split * 0.05));
    cycles += l2 / 80 + unit_steps * (loads * 4 + late * t->column_tiles * 4 +
                                      t->row_tiles * t->column_tiles * 2);
    cycles += per_unit * outputs * (t->split * 0.06 + 0.1);
    if (s->followed) {
        double taps = (double)(s->follower.axes[0].size * s->follower.axes[1].size);
        double strips = ceil((double)t->tile[0] / t->strip) * t->tile[1] * rn_tiling_columns(t) / 4;
        cycles += waves * ceil(strips / warps / 32) * (100 + taps * t->strip * 12) +
                  per_unit * strips * taps * (t->strip + 1) * 0.1;
    }
    return 700 + cycles / 1.75;
}

double rn_follower_nanoseconds(const rn_draft *draft, const rn_mma_product *product,
                               const rn_follower *follower)
{
    (void)follower;
    double elements = (double)(rn_size_class(draft, product->images * rn_mma_pixels(product)) *
                               product->groups * product->columns);
    return 1500 + elements * 4 / 2000;
}

/* ---- Search ---- */

static void offer(search *s, rn_tiling t)
{
    t.nanoseconds = estimate(s, &t);
    int at = s->count;
    if (s->count < s->capacity)
        s->count++;
    for (; at > 0 && s->best[at - 1].nanoseconds > t.nanoseconds; at--) {
        if (at < s->capacity)
            s->best[at] = s->best[at - 1];
    }
    if (at < s->capacity)
        s->best[at] = t;
}

/* The size of each part, when `count` is cut into as few as `limit` allows, and evenly. */
static int even_part(int64_t count, int64_t limit)
{
    return (int)rn_ceil_div(count, rn_ceil_div(count, limit));
}

static void try_depths(search *s, rn_tiling t, int64_t warp_steps)
{
    static const int budgets[] = {64, 96, 128, 192};
    int warps = (int)rn_round_up(rn_tiling_warps(&t), SCHEDULERS);
    int limit = UNIT_REGISTERS / (warps * RN_WARP_SIZE);
    for (size_t i = 0; i < RN_COUNT_OF(budgets); i++) {
        int fitting =
            ((int)rn_min_i64(budgets[i], limit) - fixed_registers(&t)) / step_registers(s, &t);
        if (fitting < 1 || even_part(warp_steps, fitting) == t.depth)
            continue;
        t.depth = even_part(warp_steps, fitting);
        offer(s, t);
    }
}

static void try_splits(search *s, rn_tiling t)
{
    int64_t steps = rn_mma_steps(&s->product);
    for (t.split = 1; rn_tiling_warps(&t) <= MAX_WARPS && t.split <= steps; t.split++) {
        if (shared_bytes(s, &t) > s->caps->local_bytes)
            break;
        int64_t warp_steps = rn_ceil_div(steps, t.split);
        bool round = steps % t.split == 0 || (t.split & (t.split - 1)) == 0;
        if (round && rn_ceil_div(steps, warp_steps) == t.split)
            try_depths(s, t, warp_steps);
    }
}

static void try_columns(search *s, rn_tiling t)
{
    int64_t tiles = rn_ceil_div(s->product.columns, RN_MMA_TILE_COLUMNS);
    for (t.warps_across = 1; t.warps_across <= (s->followed ? 1 : 4); t.warps_across *= 2) {
        for (t.column_tiles = 1;
             t.column_tiles <= MAX_COLUMN_TILES && t.column_tiles * t.warps_across <= tiles;
             t.column_tiles++)
            try_splits(s, t);
    }
}

static void try_rows(search *s)
{
    static const int row_tiles[] = {1, 2, 3, 4, 5, 7, 8};
    int64_t tiles = rn_ceil_div(s->product.images * rn_mma_pixels(&s->product), RN_MMA_TILE_ROWS);
    for (size_t i = 0; i < RN_COUNT_OF(row_tiles) && row_tiles[i] <= tiles; i++) {
        for (int warps = 1; warps <= 8 && (warps - 1) * row_tiles[i] < tiles; warps *= 2)
            try_columns(s, (rn_tiling){.row_tiles = row_tiles[i], .warps_down = warps});
    }
}

static void try_patch(search *s, int height, int width)
{
    rn_tiling t = {.tile = {height, width}};
    for (int k = 0; k < 2; k++) {
        const rn_window_axis *axis = &s->follower.axes[k];
        int64_t span = (t.tile[k] - 1) * axis->stride + axis->size;
        t.patch[k] = (int)(s->varies ? span : rn_min_i64(span, s->product.axes[k].outputs));
    }
    int tiles = (int)rn_ceil_div(t.patch[0] * t.patch[1], RN_MMA_TILE_ROWS);
    for (t.row_tiles = 1; t.row_tiles <= 4 && t.row_tiles <= tiles; t.row_tiles++) {
        t.warps_down = (int)rn_ceil_div(tiles, t.row_tiles);
        for (t.strip = 1; t.strip <= MAX_STRIP && t.strip <= height; t.strip++) {
            if (t.strip == even_part(height, t.strip))
                try_columns(s, t);
        }
    }
}

static void try_patches(search *s)
{
    const int64_t *outputs = s->follower.outputs;
    for (int height = 1; height <= MAX_TILE_SIDE; height++) {
        for (int width = 1; width <= MAX_TILE_SIDE; width++) {
            bool even =
                height == even_part(outputs[0], height) && width == even_part(outputs[1], width);
            bool compact = (height <= width || width == outputs[1]) &&
                           (width <= 4 * height || height == outputs[0]);
            if (even && compact)
                try_patch(s, height, width);
        }
    }
}

static void take_typical_extents(const rn_draft *draft, search *s)
{
    rn_mma_product *p = &s->product;
    int64_t pixels = rn_mma_pixels(p);
    if (!s->followed) {
        p->images = rn_size_class(draft, p->images * pixels);
        p->axes[0].outputs = p->axes[1].outputs = 1;
        return;
    }
    bool is_line = p->axes[0].outputs == 1;
    p->images = rn_size_class(draft, p->images);
    p->axes[0].outputs = is_line ? 1 : (int64_t)sqrt((double)rn_size_class(draft, pixels));
    p->axes[1].outputs = rn_size_class(draft, pixels) / p->axes[0].outputs;
    for (int k = 0; k < 2; k++)
        s->follower.outputs[k] = rn_ceil_div(p->axes[k].outputs, s->follower.axes[k].stride);
}

int rn_choose_tilings(const rn_draft *draft, const rn_mma_product *product,
                      const rn_follower *follower, rn_tiling *best, int capacity)
{
    search s = {.caps = rn_caps(draft),
                .varies = draft->graph->varies,
                .product = *product,
                .followed = follower != NULL,
                .best = best,
                .capacity = capacity};
    if (follower)
        s.follower = *follower;
    if (s.varies)
        take_typical_extents(draft, &s);
    if (follower)
        try_patches(&s);
    else
        try_rows(&s);
    return s.count;
}
