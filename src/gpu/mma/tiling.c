/* tiling.c: tries the tilings that fit a device on a model of their cost. */
#include "gpu/mma/tiling.h"

#include <math.h>

#include "gpu/mma/cost.h"
#include "gpu/variant.h"

#define MAX_WARPS 18
#define MAX_COLUMN_TILES 4
#define MAX_TILE_SIDE 16
#define MAX_STRIP 4
#define MAX_LOCAL_BYTES (112 << 10) /* so that two groups fit in a unit */

typedef struct {
    const rn_gpu_caps *caps;
    bool varies;
    rn_mma_product product; /* these two have the extents of their size class */
    rn_follower follower;
    bool followed;

    rn_tiling *best;
    int count, capacity;
} search;

typedef struct {
    rn_hash key;
    int count; /* 0 or 1 */
    rn_tiling best;
} choice;

int64_t rn_tiling_groups(const rn_tiling *tiling, const rn_mma_product *product,
                         const rn_follower *follower)
{
    int64_t row_groups =
        follower ? product->images * rn_ceil_div(follower->outputs[0], tiling->tile[0]) *
                       rn_ceil_div(follower->outputs[1], tiling->tile[1])
                 : rn_ceil_div(product->images * rn_mma_pixels(product), rn_tiling_rows(tiling));
    return row_groups * rn_ceil_div(product->columns, rn_tiling_columns(tiling));
}

static void offer(search *s, rn_tiling t)
{
    rn_assess_tiling(s->caps, &s->product, s->followed ? &s->follower : NULL, &t);
    if (t.local_bytes > rn_min_i64(s->caps->dynamic_local_bytes, MAX_LOCAL_BYTES))
        return;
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
    int limit = rn_register_limit(&t);
    for (size_t i = 0; i < RN_COUNT_OF(budgets); i++) {
        int fitting = ((int)rn_min_i64(budgets[i], limit) - rn_fixed_registers(&t)) /
                      rn_step_registers(&t, &s->product);
        if (fitting < 1 || even_part(warp_steps, fitting) == t.depth)
            continue;
        t.depth = even_part(warp_steps, fitting);
        offer(s, t);
    }
}

static void try_stages(search *s, rn_tiling t, int64_t warp_steps)
{
    static const int depths[] = {3, 4, 6, 9};
    bool shares_evenly =
        t.row_tiles % t.warps_across == 0 && 2 * t.column_tiles % t.warps_down == 0;
    int registers = rn_fixed_registers(&t) + rn_step_registers(&t, &s->product);
    if (s->followed || s->product.gathers || s->product.x_type != RN_F16 ||
        rn_mma_fills(&s->product) || !shares_evenly || t.warps_down * t.warps_across == 1 ||
        registers > rn_register_limit(&t))
        return;
    t.staged = true;
    for (size_t i = 0; i < RN_COUNT_OF(depths) && depths[i] <= warp_steps + 1; i++) {
        t.depth = depths[i];
        offer(s, t);
    }
}

static void try_splits(search *s, rn_tiling t)
{
    int64_t steps = rn_mma_steps(&s->product);
    for (t.split = 1; rn_tiling_warps(&t) <= MAX_WARPS && t.split <= steps; t.split++) {
        int64_t warp_steps = rn_ceil_div(steps, t.split);
        bool round = steps % t.split == 0 || (t.split & (t.split - 1)) == 0;
        if (!round || rn_ceil_div(steps, warp_steps) != t.split)
            continue;
        try_depths(s, t, warp_steps);
        try_stages(s, t, warp_steps);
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

static void run_search(search *s)
{
    if (s->followed)
        try_patches(s);
    else
        try_rows(s);
}

/* All that a search's result depends on. */
static rn_hash search_key(const search *s)
{
    const rn_mma_product *p = &s->product;
    const int64_t facts[] = {p->images,  p->axes[0].outputs, p->axes[1].outputs, rn_mma_taps(p),
                             p->groups,  p->channels,        p->columns,         p->part_count,
                             p->gathers, p->x_type,          s->followed,        rn_mma_fills(p)};
    rn_hash key = {0};
    rn_hash_add(&key, facts, sizeof facts);
    for (int k = 0; k < 2; k++) {
        const rn_follower *f = &s->follower;
        const int64_t axis[] = {f->axes[k].size, f->axes[k].stride, f->outputs[k]};
        rn_hash_add(&key, axis, sizeof axis);
    }
    return key;
}

/* A search takes longer than the rest of planning a step, and each new shape would repeat it. */
static void run_search_once(rn_gpu *gpu, search *s)
{
    rn_hash key = search_key(s);
    rn_mutex_lock(&gpu->lock);
    choice *known = rn_table_get(&gpu->choices, &key, sizeof key);
    if (known) {
        s->count = known->count;
        s->best[0] = known->best;
    } else {
        run_search(s);
        known = RN_ARENA_NEW(&gpu->choice_memory, choice, 1);
        if (known) { /* without memory, the search is only repeated */
            *known = (choice){key, s->count, s->count ? s->best[0] : (rn_tiling){0}};
            (void)rn_table_put(&gpu->choices, &known->key, sizeof key, known);
        }
    }
    rn_mutex_unlock(&gpu->lock);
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
    if (s.varies && capacity == 1)
        run_search_once((rn_gpu *)draft->device, &s);
    else
        run_search(&s);
    return s.count;
}

double rn_estimate_product(const rn_draft *draft, const rn_mma_product *product,
                           const rn_follower *follower)
{
    rn_tiling best;
    bool possible = (!follower || product->columns % 4 == 0) &&
                    rn_choose_tilings(draft, product, follower, &best, 1) > 0;
    return possible ? best.nanoseconds : INFINITY;
}
