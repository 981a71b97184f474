/* excite.cl: the second half of a squeeze-excite block.
 *
 * Each group adds up the shares from squeeze.cl, and computes the scales of its own channels. The
 * inner epilogue belongs to the first product, and the second to the second. The result's epilogue
 * is the map that applies the scales. */

#include "squeeze_tile.clh"

#define ADDERS (GROUP_SIZE / HIDDEN) /* threads for each hidden value */
#define LOADS_AT_ONCE 16

FUNCTION float add_own_shares(PARAMETERS)
{
    float sum = 0;
    for (int first = 0; first < TILES * HIDDEN; first += LOADS_AT_ONCE * ADDERS * HIDDEN) {
        float loaded[LOADS_AT_ONCE];
        UNROLL
        for (int i = 0; i < LOADS_AT_ONCE; i++) {
            int at = first + i * ADDERS * HIDDEN + LOCAL_ID;
            loaded[i] = at < TILES * HIDDEN ? LOAD(shares, GROUP_ID_Z * TILES * HIDDEN + at) : 0.0f;
        }
        UNROLL
        for (int i = 0; i < LOADS_AT_ONCE; i++)
            sum += loaded[i];
    }
    return sum;
}

KERNEL
{
    SHARED float sums[GROUP_SIZE], hidden[HIDDEN];
    SHARED f32x4 warp_sums[WARPS * SLICE_FOURS];
    BEGIN();
    int channel = min(OWN_CHANNEL, CHANNELS - 4);
    f32x4 factors[OWN_HIDDEN], scale_bias = LOAD4(biases, channel);
    float total = LOAD(biases, CHANNELS + min(LOCAL_ID, HIDDEN - 1));
    UNROLL
    for (int i = 0; i < OWN_HIDDEN; i++)
        factors[i] = load_weights(weights, GROUP_ID_Y, HIDDEN_AT(i), OWN_FOUR);
    hold_words(&scale_bias);
    hold_words(&total);
    WAIT_FOR_INPUTS();

    Fetched4 fetched[OWN_PIXELS];
    UNROLL
    for (int i = 0; i < OWN_PIXELS; i++)
        fetched[i] = FETCH4(HAS_PIXEL(i) ? PIXEL_AT(i) : 0);
    SecondFetched4 for_scale = SECOND_FETCH4(GROUP_ID_Z * CHANNELS + channel);
    sums[LOCAL_ID] = add_own_shares(ARGUMENTS);
    BARRIER();
    if (LOCAL_ID < HIDDEN) {
        UNROLL
        for (int adder = 0; adder < ADDERS; adder++)
            total += sums[adder * HIDDEN + LOCAL_ID];
        hidden[LOCAL_ID] = INNER_FINISH(GROUP_ID_Z * HIDDEN + LOCAL_ID, total);
    }
    BARRIER();

    f32x4 sum = SPLAT(f32, 0);
    UNROLL
    for (int i = 0; i < OWN_HIDDEN; i++) {
        if (HIDDEN_AT(i) < HIDDEN)
            sum += factors[i] * hidden[HIDDEN_AT(i)];
    }
    f32x4 scale = SECOND_APPLY4(for_scale, sum_pixel_lanes(sum, warp_sums) + scale_bias);
    UNROLL
    for (int i = 0; i < OWN_PIXELS; i++) {
        if (HAS_PIXEL(i))
            STORE4(y, PIXEL_AT(i), APPLY4(fetched[i], scale));
    }
}
