/* cost.c: estimates a kernel's time as a sum of amounts of work, each at its own rate.
 *
 * The rates are a least-squares fit to some 6000 tilings of the layers of several networks, each
 * timed within its network on an H100 or an H200; ROUND was then raised, by timing whole networks.
 * A unit is one of the device's multiprocessors. */
#include "gpu/mma/cost.h"

#include <math.h>

/* A unit's resources, from compute capability 8.0 on. */
#define SCHEDULERS 4
#define THREAD_REGISTERS 248
#define UNIT_WARPS 64

#define SPARE_REGISTERS 12 /* that the compiler takes beyond the count below */
#define WINDOW_REGISTERS 80
#define LARGE_WINDOW_REGISTERS 128
#define SMALL_WINDOW_TAPS 9

/* The next kernel starts while this one runs, but only if it finds room. */
#define ROOMY_SHARE 0.6

/* Groups go to whichever units the previous kernel leaves room on, up to this many times their fair
 * share. */
#define MOST_UNEVEN 3

/* In nanoseconds, for one of each. */
#define LAUNCH 920
#define CROWDING 1080
#define ROUND 140
#define LOAD_IN_TURN 12.5
#define ITEM 39
#define STAGED_START 570
#define STAGED_STEP 230
#define TILE_PRODUCT 3.54
#define PILED_TILE_PRODUCT 1.65
#define INPUT_LOAD 0.5
#define WEIGHT_LOAD 3.4
#define ROW_STEP 0.245
#define COLUMN_STEP 0.155
#define PILED_STEP 0.072
#define PARTIAL_SUM 0.0177
#define OUTPUT 0.122
#define NARROW_ROW 1.12
#define WINDOW_START 450
#define WINDOW_TAP 5.7
#define WINDOW_READ 2.0

/* Neighbouring taps find this share of their pixels in the unit's own cache. */
#define TAP_HITS 0.33

typedef struct {
    const rn_mma_product *product;
    const rn_follower *follower;
    const rn_tiling *tiling;
    int warps, rows, columns; /* of a group */
    int64_t steps, warp_steps;

    double mean_groups;  /* on a unit */
    double most_groups;  /* on the busiest, if they are shared out evenly */
    double piled_groups; /* that it has beyond those, since they are not */
    double waves;        /* of groups that are resident together */
    double crowding;     /* the share of the device that the kernel holds */
} layout;

/* ---- Resources ---- */

int rn_fixed_registers(const rn_tiling *tiling)
{
    return 20 + 3 * tiling->row_tiles + 4 * tiling->row_tiles * tiling->column_tiles;
}

int rn_step_registers(const rn_tiling *tiling, const rn_mma_product *product)
{
    bool wide = product->gathers || product->x_type != RN_F16;
    return 8 * tiling->column_tiles + (wide ? 8 : 4) * tiling->row_tiles;
}

int rn_register_limit(const rn_tiling *tiling)
{
    int64_t share = RN_SCHEDULER_REGISTERS / rn_ceil_div(rn_tiling_warps(tiling), SCHEDULERS);
    return (int)rn_min_i64(share / RN_REGISTER_GRAIN * RN_REGISTER_GRAIN, THREAD_REGISTERS);
}

static int window_taps(const rn_follower *follower)
{
    return (int)(follower->axes[0].size * follower->axes[1].size);
}

static int thread_registers(const layout *l)
{
    const rn_tiling *t = l->tiling;
    int64_t count = SPARE_REGISTERS + rn_fixed_registers(t) +
                    (t->staged ? 1 : t->depth) * rn_step_registers(t, l->product);
    if (l->follower) {
        bool small = window_taps(l->follower) <= SMALL_WINDOW_TAPS;
        count = rn_max_i64(count, small ? WINDOW_REGISTERS : LARGE_WINDOW_REGISTERS);
    }
    return (int)rn_min_i64(rn_round_up(count, RN_REGISTER_GRAIN), rn_register_limit(t));
}

/* The sums and a follower's filter, or the ring if that is larger. */
static int local_bytes(const layout *l)
{
    const rn_tiling *t = l->tiling;
    int filter_rows = l->follower ? window_taps(l->follower) + 1 : 0;
    int floats = t->split * l->rows * (l->columns + 4) + filter_rows * l->columns;
    int halves = t->staged ? t->depth * t->split * (l->rows + l->columns) * RN_MMA_STEP : 0;
    return (int)rn_max_i64(floats * (int)sizeof(float), halves * (int)sizeof(uint16_t));
}

/* Returns how many groups should be on a unit at once. */
static int place_groups(const rn_gpu_caps *caps, layout *l)
{
    int registers = thread_registers(l);
    int unit_warps = (int)rn_min_i64(RN_SCHEDULER_REGISTERS / registers * SCHEDULERS, UNIT_WARPS);
    double local_share = (double)(l->tiling->local_bytes + RN_RESERVED_LOCAL_BYTES) /
                         (caps->dynamic_local_bytes + RN_RESERVED_LOCAL_BYTES);
    double share = fmax((double)l->warps / unit_warps, local_share);
    double fitting = fmax(floor(1 / share), 1);

    int64_t groups = l->product->groups * rn_tiling_groups(l->tiling, l->product, l->follower);
    l->mean_groups = (double)groups / caps->compute_units;
    l->most_groups = ceil(l->mean_groups);
    l->waves = ceil(l->most_groups / fitting);
    l->piled_groups =
        fmax(fmin(fitting, MOST_UNEVEN * l->mean_groups) - fmax(l->mean_groups, 1), 0);
    l->crowding = fmin(l->mean_groups, fitting) * share;
    return (int)fmin(fitting, l->most_groups);
}

/* ---- Time ---- */

/* What a warp does one after the other, and what its group asks of the unit's pipes. */
static double loop_time(const layout *l)
{
    const rn_tiling *t = l->tiling;
    double rounds = (double)rn_ceil_div(l->warp_steps, t->depth);
    double steps = t->staged ? (double)l->warp_steps : rounds * t->depth;
    double products = steps * t->row_tiles * t->column_tiles;
    double time = products * (TILE_PRODUCT * ceil(l->most_groups * l->warps / SCHEDULERS) +
                              PILED_TILE_PRODUCT * l->piled_groups * l->warps);
    if (t->staged)
        return time + l->waves * (STAGED_START + STAGED_STEP * steps);

    int loads_per_tile = l->product->gathers ? RN_MMA_OCTET : l->product->x_type == RN_F16 ? 1 : 2;
    double loads = steps * t->row_tiles * loads_per_tile;
    double late_steps = l->waves > 1 ? steps : steps - t->depth;
    return time + l->waves * (ROUND * rounds + LOAD_IN_TURN * loads) +
           l->most_groups * l->warps *
               (INPUT_LOAD * loads + WEIGHT_LOAD * late_steps * t->column_tiles);
}

/* Operands, from the cache that all units share. */
static double traffic_time(const layout *l)
{
    bool hits = rn_mma_taps(l->product) > 1 && !l->tiling->staged;
    double step = ROW_STEP * l->rows * (hits ? 1 - TAP_HITS : 1) + COLUMN_STEP * l->columns;
    return (double)l->steps *
           (l->mean_groups * step + PILED_STEP * l->piled_groups * (l->rows + l->columns));
}

static double finish_time(const layout *l)
{
    int sums = l->rows * l->columns;
    double items = (double)rn_ceil_div(sums / 4, l->warps * RN_WARP_SIZE);
    double stores = (l->follower ? 0 : OUTPUT * sums) +
                    (l->columns == RN_MMA_TILE_COLUMNS ? NARROW_ROW * l->rows : 0);
    return l->waves * ITEM * items + l->most_groups * PARTIAL_SUM * sums * l->tiling->split +
           l->mean_groups * stores;
}

static double window_time(const layout *l)
{
    const rn_tiling *t = l->tiling;
    const rn_window_axis *axes = l->follower->axes;
    int taps = window_taps(l->follower);
    double strips = (double)(rn_ceil_div(t->tile[0], t->strip) * t->tile[1] * l->columns) / 4;
    double strip_warps = ceil(strips / RN_WARP_SIZE);
    double reads = (double)(((t->strip - 1) * axes[0].stride + axes[0].size) * axes[1].size + taps);
    return l->waves * (WINDOW_START + WINDOW_TAP * ceil(strip_warps / l->warps) * taps * t->strip) +
           l->most_groups * WINDOW_READ * strip_warps * reads;
}

void rn_assess_tiling(const rn_gpu_caps *caps, const rn_mma_product *product,
                      const rn_follower *follower, rn_tiling *tiling)
{
    layout l = {
        .product = product,
        .follower = follower,
        .tiling = tiling,
        .warps = rn_tiling_warps(tiling),
        .rows = rn_tiling_rows(tiling),
        .columns = rn_tiling_columns(tiling),
        .steps = product->part_count > 0 ? rn_mma_steps(product) : 0,
    };
    l.warp_steps = rn_ceil_div(l.steps, tiling->split);
    tiling->local_bytes = local_bytes(&l);
    tiling->resident = place_groups(caps, &l);
    tiling->nanoseconds = LAUNCH + CROWDING * fmax(l.crowding - ROOMY_SHARE, 0) +
                          (l.steps > 0 ? loop_time(&l) + traffic_time(&l) : 0) + finish_time(&l) +
                          (follower ? window_time(&l) : 0);
}
