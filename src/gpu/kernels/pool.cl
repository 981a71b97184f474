/* pool.cl: folds each window with COMBINE, in the type TOTAL, starting from IDENTITY. A team takes
 * four channels of one output pixel, and splits the taps. */

#define MEMBERS_ADJACENT 0
#include "team.clh"
#include "window.clh"

#define TOTAL4 VECTOR_OF(TOTAL)

FUNCTION TOTAL4 combine4(TOTAL4 a, TOTAL4 b)
{
    return VECTOR(TOTAL, COMBINE(a.x, b.x), COMBINE(a.y, b.y), COMBINE(a.z, b.z),
                  COMBINE(a.w, b.w));
}

#if MEAN
FUNCTION TOTAL4 mean_of(PARAMETERS, Window window, TOTAL4 total)
{
    const int extents[RANK] = IN_DIMS, sizes[RANK] = SIZES, dilations[RANK] = DILATIONS;
    const int before[RANK] = COUNTED_BEFORE, after[RANK] = COUNTED_AFTER;
    int count = 1;
    UNROLL
    for (int axis = 0; axis < RANK; axis++) {
        int below = max(-before[axis] - window.origin[axis], 0);
        int room = max(extents[axis] + after[axis] - window.origin[axis], 0);
        int end = min(CEIL_DIV(room, dilations[axis]), sizes[axis]);
        count *= max(end - CEIL_DIV(below, dilations[axis]), 0);
    }
    float divisor = (float)max(count, 1);
    return VECTOR(f32, exact_div(total.x, divisor), exact_div(total.y, divisor),
                  exact_div(total.z, divisor), exact_div(total.w, divisor));
}
#endif

KERNEL
{
    TEAM_SHARED(TOTAL4, totals);
    BEGIN();
    int quads = CEIL_DIV(CHANNELS, 4);
    int pixel = QUOTIENT(TEAM, quads), channel = 4 * REMAINDER(TEAM, quads);
    Window window = window_at(ARGUMENTS, pixel);

    WAIT_FOR_INPUTS();
    TOTAL4 total = SPLAT(TOTAL, IDENTITY);
    for (int tap = MEMBER; tap < TAPS; tap += TEAM_SIZE) {
        int source = pixel_under(ARGUMENTS, window, tap, RANK);
        if (pixel < PIXELS && source >= 0) {
            VALUE4(x)
            loaded = LOAD_SOME(x, source * CHANNELS + channel, CHANNELS - channel, ALIGNED);
            total = combine4(total, CONVERT4(TOTAL, loaded));
        }
    }
    TEAM_COMBINE(totals, total, combine4);

#if MEAN
    total = mean_of(ARGUMENTS, window, total);
#endif
    VECTOR_OF(RESULT) result = RESULT4(total);
    if (MEMBER == 0 && pixel < PIXELS)
        EMIT_SOME(pixel * CHANNELS + channel, result, CHANNELS - channel, ALIGNED);
}
