/* wgmma_conv.cl: a large convolution, or product with constant weights, on Hopper's matrix unit.
 *
 * Rows are output pixels, and the sum goes in steps of a line. Each of a group's WARPGROUPS has
 * COLUMN_TILES tiles of 64x64. The copy engine brings the weights, packed as the unit reads them,
 * DEPTH - 1 steps ahead. The threads copy a patch of pixels for each step, and pass it to the unit
 * through their registers. With FETCH_EARLY, the epilogue's inputs arrive meanwhile.
 *
 * With SHARES_PATCH the input has the output's extents, so every tap reads the same run of pixels
 * at another offset. One patch, REACH pixels longer, then serves all taps of 64 channels.
 *
 * Otherwise the sum may go on for ADDED_STEPS, over a pointwise convolution of `added_x`.
 *
 * x holds halves, and CHANNELS and COLUMNS are multiples of 8. The last SPARE_CHANNELS, fewer than
 * 8, belong to another pixel, and are read as zeros lest they be infinite. */

#include "mma_pixels.clh"
#include "warpgroup.clh"

#define TILE 64
#define GROUP_ROWS (WARPGROUPS * TILE)
#define GROUP_COLUMNS (COLUMN_TILES * TILE)
#define PACKED_COLUMNS ((COLUMNS + TILE - 1) / TILE * TILE)
#define COLUMN_GROUPS ((COLUMNS + GROUP_COLUMNS - 1) / GROUP_COLUMNS)
#define OWN_STEPS ((TERMS + TILE - 1) / TILE)
#define STEPS (OWN_STEPS + ADDED_STEPS)

/* Groups that share pixels run together. The last moves left, to stay within the weights. */
#define FIRST_ROW (QUOTIENT(GROUP_ID, COLUMN_GROUPS) * GROUP_ROWS)
#define FIRST_OWN_COLUMN (REMAINDER(GROUP_ID, COLUMN_GROUPS) * GROUP_COLUMNS)
#define FIRST_COLUMN min(FIRST_OWN_COLUMN, PACKED_COLUMNS - GROUP_COLUMNS)
#define WARP_ROW (WARP * 16)
#define READ_ROW (WARP_ROW + REMAINDER(LOCAL_ID, 16)) /* by load_left */

#define PATCH_STEPS (SHARES_PATCH ? TAPS : 1)
#define PATCHES (STEPS / PATCH_STEPS)
#define PATCH_DEPTH (SHARES_PATCH ? 2 : DEPTH)
#define PATCH_ROWS (GROUP_ROWS + REACH)

/* Eight neighbouring threads copy a line. */
#define COPIES ((PATCH_ROWS * 8 + GROUP_SIZE - 1) / GROUP_SIZE)
#define COPIED_ROW(i) (QUOTIENT(LOCAL_ID, 8) + (i) * (GROUP_SIZE / 8))
#define COPIED_OCTET REMAINDER(LOCAL_ID, 8)

/* If rows beyond the last repeated it, many units would queue for one line of the cache. */
#define HAS_ROW(i) (ROWS % GROUP_ROWS == 0 || FIRST_ROW + COPIED_ROW(i) < ROWS)

/* Shared memory, in bytes from its start. */
#define WEIGHTS_BYTES (GROUP_COLUMNS * LINE_BYTES)
#define WEIGHTS_AT(slot) ((slot)*WEIGHTS_BYTES)
#define PATCH_AT(slot) (WEIGHT_SLOTS * WEIGHTS_BYTES + (slot)*PATCH_ROWS * LINE_BYTES)
#define ZEROS_AT PATCH_AT(PATCH_SLOTS)
#define SIGNAL_AT(slot) (ZEROS_AT + LINE_BYTES + (slot)*8)
#define SHARED_AT(offset) (shared_address(local_memory) + (offset))

typedef struct {
    Pixel pixels[SHARES_PATCH ? 1 : COPIES]; /* that the thread reads, or else copies */
    int sources[COPIES], offset; /* of its latest copies in x; a source is negative for zeros */
    int added_pixels[COPIES];
    int weight_slot, weight_lap, patch_slot; /* of the present step */
    WideSums sums[COLUMN_TILES];
} Product;

/* A warp's steps are only as quick as its instructions in a row, so nothing in them divides. */
FUNCTION int slot_after(int slot, int distance, int slots)
{
    return slot + distance < slots ? slot + distance : slot + distance - slots;
}

/* ---- Operands ---- */

/* `tap` may run on into later patches. */
FUNCTION void copy_weights(PARAMETERS, int patch, int tap, int slot)
{
    patch += tap / PATCH_STEPS;
    if (LOCAL_ID != 0 || patch >= PATCHES)
        return;
    int step = tap % PATCH_STEPS * PATCHES + patch;
    const f16 *from = weights + (step * GROUPS + CHANNEL_GROUP) * PACKED_COLUMNS * TILE;
#if ADDED_STEPS
    if (step >= OWN_STEPS)
        from = added_weights + (step - OWN_STEPS) * PACKED_COLUMNS * TILE;
#endif
    copy_bulk(SHARED_AT(WEIGHTS_AT(slot)), from + FIRST_COLUMN * TILE, WEIGHTS_BYTES,
              SHARED_AT(SIGNAL_AT(slot)));
}

/* With TAPS_IN_ONE_PIECE, a patch within a tap goes on where the one before it ended. */
FUNCTION void locate_sources(PARAMETERS, Product *p, int patch)
{
    const int number = patch * TILE + COPIED_OCTET * 8;
    if (TAPS_IN_ONE_PIECE && REMAINDER(patch * TILE, CHANNELS) != 0) {
        p->offset += TILE;
        return;
    }
    Term term = locate_term(ARGUMENTS, number);
    p->offset = 0;
    UNROLL
    for (int i = 0; i < COPIES; i++) {
        bool wanted = (TERMS % TILE == 0 || number < TERMS) && HAS_ROW(i) &&
                      is_inside(ARGUMENTS, p->pixels[i], term);
        p->sources[i] = wanted ? OCTET_AT(p->pixels[i].index + term.index, true) : -1;
    }
}

FUNCTION void copy_octets(PARAMETERS, Product *p, int patch, u32x4 *to)
{
    const int number = patch * TILE + COPIED_OCTET * 8;
#if ADDED_STEPS
    if (patch >= OWN_STEPS) {
        UNROLL
        for (int i = 0; i < COPIES; i++)
            copy_octet(to + i * GROUP_SIZE, added_x, p->added_pixels[i] + number - OWN_STEPS * TILE,
                       HAS_ROW(i));
        return;
    }
#endif
#if SHARES_PATCH
    UNROLL
    for (int i = 0; i < COPIES; i++) {
        int pixel = FIRST_ROW + COPIED_ROW(i) - BEFORE_H * IN_W - BEFORE_W;
        if (COPIED_ROW(i) < PATCH_ROWS)
            copy_octet(to + i * GROUP_SIZE, x,
                       X_START + pixel * X_ACROSS + CHANNEL_GROUP * CHANNELS + number,
                       WITHIN(pixel, ROWS));
    }
#else
    const bool may_lack = PADDED || TERMS % TILE != 0 || ROWS % GROUP_ROWS != 0;
    const int count = REMAINDER(number + 8, CHANNELS) == 0 ? 8 - SPARE_CHANNELS : 8;
    locate_sources(ARGUMENTS, p, patch);
    UNROLL
    for (int i = 0; i < COPIES; i++)
        copy_octet(to + i * GROUP_SIZE, x, p->sources[i] + p->offset,
                   !may_lack || p->sources[i] >= 0, count);
#endif
}

FUNCTION void copy_patch(PARAMETERS, Product *p, int patch, int slot)
{
    if (patch < PATCHES)
        copy_octets(ARGUMENTS, p, patch,
                    (u32x4 *)local_memory + PATCH_AT(slot) / 16 + COPIED_ROW(0) * 8 +
                        SWIZZLED(COPIED_ROW(0), COPIED_OCTET));
    end_copies();
}

/* What the lane gives to load_left for a step's first 16 terms. */
FUNCTION u32 left_address(PARAMETERS, const Product *p, int tap)
{
    int row = READ_ROW;
    Term term = locate_term(ARGUMENTS, tap * CHANNELS);
    if (SHARES_PATCH)
        row += term.down * IN_W + term.across;
    int line = SHARES_PATCH && !is_inside(ARGUMENTS, p->pixels[0], term)
                   ? ZEROS_AT
                   : PATCH_AT(p->patch_slot) + row * LINE_BYTES;
    return SHARED_AT(line) + SWIZZLED(row, QUOTIENT(WARP_LANE, 16)) * 16;
}

/* ---- Sums ---- */

/* Columns are packed so that a lane has two runs of 8 in a tile. This is the first of a pair. */
#define COLUMN_OF(c, pair) \
    (FIRST_COLUMN + (c)*TILE + (pair) / 4 * 32 + QUAD_LANE * 8 + (pair) % 4 * 2)

FUNCTION void hold_all_sums(Product *p)
{
    UNROLL
    for (int c = 0; c < COLUMN_TILES; c++)
        hold_sums(p->sums[c]);
}

FUNCTION void begin_product(PARAMETERS, Product *p)
{
    for (int slot = 0; LOCAL_ID == 0 && slot < WEIGHT_SLOTS; slot++)
        make_signal(SHARED_AT(SIGNAL_AT(slot)));
    UNROLL
    for (int step = 0; step < DEPTH - 1; step++)
        copy_weights(ARGUMENTS, 0, step, step);
    p->weight_slot = p->weight_lap = p->patch_slot = 0;
    if (SHARES_PATCH && LOCAL_ID < LINE_BYTES / 16)
        local_memory[ZEROS_AT / 16 + LOCAL_ID] = SPLAT(f32, 0);

    UNROLL
    for (int i = 0; i < (SHARES_PATCH ? 1 : COPIES); i++) {
        int row = SHARES_PATCH ? READ_ROW : COPIED_ROW(i);
        p->pixels[i] = locate_row(ARGUMENTS, FIRST_ROW + row, ROWS);
#if ADDED_STEPS
        const int at[] = ADDED_AT, pixel = min(FIRST_ROW + row, ROWS - 1);
        const int line = QUOTIENT(pixel, OUT_W);
        p->added_pixels[i] = at[0] + QUOTIENT(line, OUT_H) * at[1] +
                             REMAINDER(line, OUT_H) * at[2] + REMAINDER(pixel, OUT_W) * at[3];
#endif
    }
    UNROLL
    for (int i = 0; i < COLUMN_TILES * 8; i += 2) {
        f32x4 start = LOAD4(bias, CHANNEL_GROUP * PACKED_COLUMNS + COLUMN_OF(i / 8, i % 8));
#if ADDED_STEPS
        start += LOAD4(added_bias, COLUMN_OF(i / 8, i % 8));
#endif
        p->sums[i / 8][i % 8] = VECTOR(f32, start.x, start.y, start.x, start.y);
        p->sums[i / 8][i % 8 + 1] = VECTOR(f32, start.z, start.w, start.z, start.w);
    }
}

/* Starts the products of PARTS sixteens of a step's terms, from the `first` on. */
template <int PARTS> FUNCTION void start_terms(Product *p, u32 left, int first)
{
    u32x4 a[PARTS];
    UNROLL
    for (int part = 0; part < PARTS; part++)
        a[part] = load_left(left ^ (first + part) * 32);
    if (first == 0)
        await_bulk(SHARED_AT(SIGNAL_AT(p->weight_slot)), p->weight_lap);
    u32 right = SHARED_AT(0) / 16 + p->weight_slot * (WEIGHTS_BYTES / 16);
    begin_products();
    UNROLL
    for (int part = 0; part < PARTS; part++) {
        UNROLL
        for (int c = 0; c < COLUMN_TILES; c++)
            start_product(p->sums[c], a[part], right + c * TILE * 8 + (first + part) * 2);
    }
    end_products();
}

/* With OVERLAPS, half a step is under way while the next is made ready. Its weights then hold their
 * slot for one step longer. */
FUNCTION void take_step(PARAMETERS, Product *p, int patch, int tap)
{
    u32 left = left_address(ARGUMENTS, p, tap);
    if (tap == 0)
        await_copies<PATCH_DEPTH - 2>();
    BARRIER();

    start_terms<OVERLAPS ? 2 : 4>(p, left, 0);
    if (OVERLAPS) {
        await_products<1>();
        start_terms<2>(p, left, 2);
    }
    copy_weights(ARGUMENTS, patch, tap + DEPTH - 1,
                 slot_after(p->weight_slot, DEPTH - 1, WEIGHT_SLOTS));
    if (tap == 0)
        copy_patch(ARGUMENTS, p, patch + PATCH_DEPTH - 1,
                   slot_after(p->patch_slot, PATCH_DEPTH - 1, PATCH_SLOTS));
    p->weight_lap += p->weight_slot == WEIGHT_SLOTS - 1;
    p->weight_slot = slot_after(p->weight_slot, 1, WEIGHT_SLOTS);
    if (tap == PATCH_STEPS - 1)
        p->patch_slot = slot_after(p->patch_slot, 1, PATCH_SLOTS);
    await_products<OVERLAPS>();
}

/* ---- The result ---- */

/* A lane's 8 neighbouring columns in one row. Each tile has four such runs. */
#define RUNS (COLUMN_TILES * 4)

typedef struct {
    int c, is_lower, pair;
    int index; /* in y */
    bool exists;
} Run;

FUNCTION Run own_run(PARAMETERS, int i)
{
    Run run = {i / 4, i / 2 % 2, i % 2 * 4};
    int row = FIRST_ROW + WARP_ROW + run.is_lower * 8 + QUAD;
    int column = COLUMN_OF(run.c, run.pair);
    run.exists = row < ROWS &&
                 (COLUMNS % GROUP_COLUMNS == 0 || (column >= FIRST_OWN_COLUMN && column < COLUMNS));
    run.index = (min(row, ROWS - 1) * GROUPS + CHANNEL_GROUP) * COLUMNS +
                (COLUMNS % TILE ? min(column, COLUMNS - 8) : column);
    return run;
}

FUNCTION void fetch_runs(PARAMETERS, Fetched4 (*fetched)[2])
{
    UNROLL
    for (int i = 0; i < RUNS; i++) {
        int index = own_run(ARGUMENTS, i).index;
        fetched[i][0] = FETCH4(index);
        fetched[i][1] = FETCH4(index + 4);
    }
}

#define IS_PLAIN_f16 1

FUNCTION void store_run(PARAMETERS, int index, VALUE4(y) low, VALUE4(y) high)
{
#if JOIN(IS_PLAIN_, y_storage)
    const float values[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    *(u32x4 *)(y + index) = pack_octet(values);
#else
    STORE4(y, index, low);
    STORE4(y, index + 4, high);
#endif
}

FUNCTION void store_runs(PARAMETERS, const Product *p, const Fetched4 (*fetched)[2])
{
    UNROLL
    for (int i = 0; i < RUNS; i++) {
        Run run = own_run(ARGUMENTS, i);
        const f32x4 *pairs = p->sums[run.c] + run.pair;
        VALUE4(y) results[2];
        UNROLL
        for (int j = 0; j < 2; j++) {
            f32x4 a = pairs[2 * j], b = pairs[2 * j + 1];
            results[j] = APPLY4(fetched[i][j], run.is_lower ? VECTOR(f32, a.z, a.w, b.z, b.w)
                                                            : VECTOR(f32, a.x, a.y, b.x, b.y));
        }
        if (run.exists)
            store_run(ARGUMENTS, run.index, results[0], results[1]);
    }
}

KERNEL
{
    BEGIN();
    Product product;
    begin_product(ARGUMENTS, &product);
    WAIT_FOR_INPUTS();

    UNROLL
    for (int patch = 0; patch < PATCH_DEPTH - 1; patch++)
        copy_patch(ARGUMENTS, &product, patch, patch);
    Fetched4 fetched[RUNS][2];
    if (FETCH_EARLY)
        fetch_runs(ARGUMENTS, fetched);

    hold_all_sums(&product);
#if DEPTH > 4 /* only short sums look so far ahead */
    UNROLL
#else
    NO_UNROLL
#endif
    for (int patch = 0; patch < PATCHES; patch++) {
        UNROLL
        for (int tap = 0; tap < PATCH_STEPS; tap++)
            take_step(ARGUMENTS, &product, patch, tap);
    }
    await_products<0>();
    hold_all_sums(&product);

    if (!FETCH_EARLY)
        fetch_runs(ARGUMENTS, fetched);
    store_runs(ARGUMENTS, &product, fetched);
}
