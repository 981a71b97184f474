/* mma_conv_window.cl: a convolution on the matrix unit, and the depthwise convolution or pool that
 * reads it, whose input then never leaves shared memory.
 *
 * A group makes TILE_H x TILE_W outputs for its columns. Its rows are the PATCH_H x PATCH_W pixels
 * of the convolution that those need; neighbouring patches overlap. COLUMNS is a multiple of 4. */

#include "mma_product.clh"

#define WINDOW_WEIGHTED 0
#define WINDOW_MAX 1
#define WINDOW_MEAN 2 /* without padding */

#define WINDOW_TAPS (WINDOW_H * WINDOW_W)
#define ALL_COLUMNS (GROUPS * COLUMNS)
#define PATCH_ITEMS ((PATCH_H * PATCH_W * GROUP_FOURS + GROUP_SIZE - 1) / GROUP_SIZE)

/* A thread makes STRIP outputs, one above the other, which share their reads. */
#define STRIPS ((TILE_H + STRIP - 1) / STRIP * TILE_W * GROUP_FOURS)
#define STRIP_SPAN ((STRIP - 1) * WINDOW_STRIDE_H + WINDOW_H)

typedef struct {
    int image;
    int top, left;             /* in the output */
    int patch_top, patch_left; /* in the convolution's result */
} Tile;

/* A patch is moved inside the image, so that none of its rows is spent on padding. */
FUNCTION Tile own_tile(PARAMETERS)
{
    int across = CEIL_DIV(RESULT_W, TILE_W), down = CEIL_DIV(RESULT_H, TILE_H);
    int line = QUOTIENT(ROW_GROUP, across);
    Tile tile = {QUOTIENT(line, down), REMAINDER(line, down) * TILE_H,
                 REMAINDER(ROW_GROUP, across) * TILE_W};
    tile.patch_top = max(min(tile.top * WINDOW_STRIDE_H - WINDOW_BEFORE_H, OUT_H - PATCH_H), 0);
    tile.patch_left = max(min(tile.left * WINDOW_STRIDE_W - WINDOW_BEFORE_W, OUT_W - PATCH_W), 0);
    return tile;
}

/* Rows and columns that do not exist repeat the last that does. */
#define ROW_DOWN(tile, row) min((tile).patch_top + QUOTIENT(row, PATCH_W), OUT_H - 1)
#define ROW_ACROSS(tile, row) min((tile).patch_left + REMAINDER(row, PATCH_W), OUT_W - 1)
#define COLUMN_OF(four) (CHANNEL_GROUP * COLUMNS + min(FIRST_COLUMN + (four)*4, COLUMNS - 4))

#if !IDENTITY_PRODUCT
FUNCTION void fetch_patch(PARAMETERS, Tile tile, InnerFetched4 *fetched)
{
    UNROLL
    for (int i = 0; i < PATCH_ITEMS; i++) {
        int number = i * GROUP_SIZE + LOCAL_ID, row = QUOTIENT(number, GROUP_FOURS);
        int pixel = (tile.image * OUT_H + ROW_DOWN(tile, row)) * OUT_W + ROW_ACROSS(tile, row);
        fetched[i] = INNER_FETCH4(pixel * ALL_COLUMNS + COLUMN_OF(REMAINDER(number, GROUP_FOURS)));
    }
}

FUNCTION void finish_patch(const InnerFetched4 *fetched, f32x4 *sums)
{
    UNROLL
    for (int i = 0; i < PATCH_ITEMS; i++) {
        int number = i * GROUP_SIZE + LOCAL_ID;
        int row = QUOTIENT(number, GROUP_FOURS), four = REMAINDER(number, GROUP_FOURS);
        if (row < PATCH_H * PATCH_W)
            sums[SUMS_AT(row, four)] = INNER_APPLY4(fetched[i], total(sums, row, four));
    }
}
#endif

#if WINDOW == WINDOW_WEIGHTED
#define FILTER_FOURS ((WINDOW_TAPS + 1) * GROUP_FOURS) /* the bias follows the taps */
#define FILTER_AT(tap, four) filter[(tap)*GROUP_FOURS + (four)]
#define START(four) FILTER_AT(WINDOW_TAPS, four)
#define PADDING 0.0f

FUNCTION void load_filter(PARAMETERS, f32x4 *filter)
{
    UNROLL
    for (int first = 0; first < FILTER_FOURS; first += GROUP_SIZE) {
        int i = first + LOCAL_ID, column = COLUMN_OF(REMAINDER(i, GROUP_FOURS));
        if (i < FILTER_FOURS)
            filter[i] = LOAD4(window_weights, QUOTIENT(i, GROUP_FOURS) * ALL_COLUMNS + column);
    }
}
#else
#define FILTER_AT(tap, four) SPLAT(f32, 1.0f / WINDOW_TAPS)
#define START(four) SPLAT(f32, PADDING)
#define PADDING (WINDOW == WINDOW_MAX ? -INFINITY : 0.0f)
#define load_filter(...)
#endif

FUNCTION f32x4 combine(f32x4 sum, f32x4 v, f32x4 weight)
{
    if (WINDOW != WINDOW_MAX)
        return sum + v * weight;
    return VECTOR(f32, MAXIMUM(sum.x, v.x), MAXIMUM(sum.y, v.y), MAXIMUM(sum.z, v.z),
                  MAXIMUM(sum.w, v.w));
}

FUNCTION void make_strip(PARAMETERS, Tile tile, const f32x4 *patch, const f32x4 *filter, int number)
{
    int four = REMAINDER(number, GROUP_FOURS), place = QUOTIENT(number, GROUP_FOURS);
    int top = tile.top + QUOTIENT(place, TILE_W) * STRIP;
    int across = tile.left + REMAINDER(place, TILE_W);
    int height = min(tile.top + TILE_H, RESULT_H) - top;
    if (height <= 0 || across >= RESULT_W || FIRST_COLUMN + four * 4 >= COLUMNS)
        return;

    int index = ((tile.image * RESULT_H + top) * RESULT_W + across) * ALL_COLUMNS + COLUMN_OF(four);
    Fetched4 fetched[STRIP];
    f32x4 sums[STRIP];
    UNROLL
    for (int s = 0; s < STRIP; s++) {
        fetched[s] = FETCH4(index + min(s, height - 1) * RESULT_W * ALL_COLUMNS);
        sums[s] = START(four);
    }

    /* What an output needs of the image is in the patch, so anything else is padding. */
    int first_down = top * WINDOW_STRIDE_H - WINDOW_BEFORE_H - tile.patch_top;
    int first_across = across * WINDOW_STRIDE_W - WINDOW_BEFORE_W - tile.patch_left;
    UNROLL
    for (int j = 0; j < WINDOW_W; j++) {
        UNROLL
        for (int i = 0; i < STRIP_SPAN; i++) {
            bool inside = WITHIN(first_down + i, min(PATCH_H, OUT_H)) &&
                          WITHIN(first_across + j, min(PATCH_W, OUT_W));
            int row = (first_down + i) * PATCH_W + first_across + j;
            f32x4 v = inside ? patch[SUMS_AT(row, four)] : SPLAT(f32, PADDING);
            UNROLL
            for (int s = 0; s < STRIP; s++) {
                int tap = i - s * WINDOW_STRIDE_H;
                if (WITHIN(tap, WINDOW_H))
                    sums[s] = combine(sums[s], v, FILTER_AT(tap * WINDOW_W + j, four));
            }
        }
    }
    UNROLL
    for (int s = 0; s < STRIP; s++) {
        if (s < height)
            STORE4(y, index + s * RESULT_W * ALL_COLUMNS, APPLY4(fetched[s], sums[s]));
    }
}

KERNEL
{
    f32x4 *sums = local_memory, *filter = sums + SUMS_FOURS;
    BEGIN();

    Product product;
    begin_product(ARGUMENTS, &product, sums);
    load_filter(ARGUMENTS, filter);
    Tile tile = own_tile(ARGUMENTS);
    UNROLL
    for (int r = 0; r < OWN_ROWS; r++) {
        product.pixels[r] = locate_pixel(ARGUMENTS, tile.image, ROW_DOWN(tile, OWN_ROW(r)),
                                         ROW_ACROSS(tile, OWN_ROW(r)));
    }
    WAIT_FOR_INPUTS();

    run_product(ARGUMENTS, &product, sums);
#if !IDENTITY_PRODUCT
    InnerFetched4 fetched[PATCH_ITEMS];
    fetch_patch(ARGUMENTS, tile, fetched);
    BARRIER();
    finish_patch(fetched, sums);
#endif
    BARRIER();
    for (int number = LOCAL_ID; number < STRIPS; number += GROUP_SIZE)
        make_strip(ARGUMENTS, tile, sums, filter, number);
}
