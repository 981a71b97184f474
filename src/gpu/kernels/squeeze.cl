/* squeeze.cl: the first half of a squeeze-excite block.
 *
 * The mean and the first product are both linear, so each tile gives its own share of the HIDDEN
 * sums, and waits for no other. `shares` is [image, tile, hidden]. */

#include "squeeze_tile.clh"

KERNEL
{
    SHARED f32x4 warp_sums[WARPS * SLICE_FOURS];
    BEGIN();
    f32x4 factors[OWN_HIDDEN];
    UNROLL
    for (int i = 0; i < OWN_HIDDEN; i++)
        factors[i] = load_weights(weights, GROUP_ID_Y, HIDDEN_AT(i), OWN_FOUR);
    WAIT_FOR_INPUTS();

    f32x4 pixels[OWN_PIXELS], sum = SPLAT(f32, 0);
    UNROLL
    for (int i = 0; i < OWN_PIXELS; i++)
        pixels[i] = LOAD4(x, HAS_PIXEL(i) ? PIXEL_AT(i) : 0);
    UNROLL
    for (int i = 0; i < OWN_PIXELS; i++)
        sum += HAS_PIXEL(i) ? pixels[i] : SPLAT(f32, 0);
    f32x4 mean = sum_pixel_lanes(sum, warp_sums) * (1.0f / PIXELS);

    int tile = GROUP_ID_Z * TILES + GROUP_ID * CEIL_DIV(CHANNELS, SLICE) + GROUP_ID_Y;
    UNROLL
    for (int i = 0; i < OWN_HIDDEN; i++) {
        f32x4 terms = mean * factors[i];
        float share = sum_lanes((terms.x + terms.y) + (terms.z + terms.w), SLICE_FOURS);
        if (OWN_FOUR == 0 && HIDDEN_AT(i) < HIDDEN)
            STORE(shares, tile * HIDDEN + HIDDEN_AT(i), share);
    }
}
