/* depthwise.cl: a convolution in which each output channel reads one input channel.
 *
 * A thread computes four of the COLUMNS channels for a strip of STRIP pixels along the last axis.
 * Loads are clamped rather than skipped, so that the compiler merges those that the strip's windows
 * share. */

#include "factors.clh"
#include "window.clh"

#define LAST (RANK - 1)
#define CHANNELS (COLUMNS / MULTIPLIER)

#if UNROLL_TAPS
#define TAP_LOOP UNROLL
#else
#define TAP_LOOP
#endif

FUNCTION VALUE4(x) load_channels(PARAMETERS, int pixel, int quad)
{
    int first = 4 * quad, last = COLUMNS - 1, at = pixel * CHANNELS;
    if (MULTIPLIER == 1 && Y_ALIGNED)
        return LOAD4(x, at + first);
    return VECTOR(VALUE(x), LOAD(x, at + first / MULTIPLIER),
                  LOAD(x, at + min(first + 1, last) / MULTIPLIER),
                  LOAD(x, at + min(first + 2, last) / MULTIPLIER),
                  LOAD(x, at + min(first + 3, last) / MULTIPLIER));
}

FUNCTION void add_taps(PARAMETERS, Window window, int quad, PRIVATE SUM4 *sums)
{
    const int extents[RANK] = IN_DIMS, sizes[RANK] = SIZES;
    const int strides[RANK] = STRIDES, dilations[RANK] = DILATIONS;
    TAP_LOOP
    for (int tap = 0; tap < TAPS; tap++) {
        int line = pixel_under(ARGUMENTS, window, tap / sizes[LAST], LAST);
        SUM4 weights = load_quad(ARGUMENTS, 0, tap, quad);
        UNROLL
        for (int s = 0; s < STRIP; s++) {
            int position =
                window.origin[LAST] + (s * strides[LAST] + tap % sizes[LAST] * dilations[LAST]);
            bool inside = line >= 0 && WITHIN(position, extents[LAST]);
            int pixel = inside ? line * extents[LAST] + position : 0;
            SUM4 loaded = less_zero_point(load_channels(ARGUMENTS, pixel, quad));
            sums[s] += (inside ? loaded : SPLAT(SUM, 0)) * weights;
        }
    }
}

KERNEL
{
    BEGIN();
    const int extents[RANK] = OUT_DIMS;
    int strips = CEIL_DIV(extents[LAST], STRIP);
    int quad = REMAINDER(ITEM, QUADS), strip = QUOTIENT(ITEM, QUADS);
    int line = QUOTIENT(strip, strips), first = REMAINDER(strip, strips) * STRIP;
    int pixel = line * extents[LAST] + first;
    Window window = window_at(ARGUMENTS, pixel);

    WAIT_FOR_INPUTS();
    if (line >= LINES)
        return;
    SUM4 sums[STRIP];
    UNROLL
    for (int s = 0; s < STRIP; s++)
        sums[s] = SPLAT(SUM, 0);
    add_taps(ARGUMENTS, window, quad, sums);

    UNROLL
    for (int s = 0; s < STRIP; s++) {
        VECTOR_OF(RESULT) result = with_bias(ARGUMENTS, sums[s], 0, quad);
        if (first + s < extents[LAST])
            EMIT_SOME((pixel + s) * COLUMNS + 4 * quad, result, COLUMNS - 4 * quad, Y_ALIGNED);
    }
}
