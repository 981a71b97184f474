/* warp_norm.cl: normalises rows of WIDTH, a multiple of 4, which stay in registers.
 *
 * A row belongs to LANES threads of one warp, so that its sums need no barrier. If there are
 * several PARTS, x is [rows, parts, width], and the input is the inner epilogue of their sum. */

#include "warp.clh"

#define FOURS ((WIDTH / 4 + LANES - 1) / LANES)
#define COLUMN(i) (((i)*LANES + REMAINDER(LOCAL_ID, LANES)) * 4)

FUNCTION f32x4 load_input(PARAMETERS, int first, int column)
{
    f32x4 sum = LOAD4(x, first * PARTS + column);
#if PARTS > 1
    UNROLL
    for (int part = 1; part < PARTS; part++)
        sum += LOAD4(x, first * PARTS + part * WIDTH + column);
    sum = INNER_APPLY4(INNER_FETCH4(first + column), sum);
#endif
    return sum;
}

KERNEL
{
    BEGIN();
    int row = QUOTIENT(ITEM, LANES), first = min(row, ROWS - 1) * WIDTH;
    if (!FETCHES_CONSTANTS)
        WAIT_FOR_INPUTS();
    Fetched4 fetched[FOURS];
    UNROLL
    for (int i = 0; i < FOURS; i++)
        fetched[i] = FETCH4(first + min(COLUMN(i), WIDTH - 4));
    if (FETCHES_CONSTANTS) {
        hold_words(&fetched);
        WAIT_FOR_INPUTS();
    }

    f32x4 values[FOURS], sum = SPLAT(f32, 0);
    UNROLL
    for (int i = 0; i < FOURS; i++)
        values[i] = COLUMN(i) < WIDTH ? load_input(ARGUMENTS, first, COLUMN(i)) : SPLAT(f32, 0);
    UNROLL
    for (int i = 0; i < FOURS; i++)
        sum += values[i];
    float mean = CENTERED ? sum_lanes((sum.x + sum.y) + (sum.z + sum.w), LANES) / WIDTH : 0.0f;

    sum = SPLAT(f32, 0);
    UNROLL
    for (int i = 0; i < FOURS; i++) {
        values[i] -= mean;
        if (COLUMN(i) < WIDTH)
            sum += values[i] * values[i];
    }
    float squares = sum_lanes((sum.x + sum.y) + (sum.z + sum.w), LANES);
    float scale = rsqrtf(squares * (1.0f / WIDTH) + EPSILON);
    UNROLL
    for (int i = 0; i < FOURS; i++) {
        if (row < ROWS && COLUMN(i) < WIDTH)
            STORE4(y, first + COLUMN(i), APPLY4(fetched[i], values[i] * scale));
    }
}
