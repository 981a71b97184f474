/* warp_norm.cl: normalises rows of WIDTH, a multiple of 4, which stay in registers.
 *
 * A row belongs to LANES threads of one warp, so that its sums need no barrier. */

#include "warp.clh"

#define FOURS ((WIDTH / 4 + LANES - 1) / LANES)
#define COLUMN(i) (((i)*LANES + REMAINDER(LOCAL_ID, LANES)) * 4)

KERNEL
{
    BEGIN();
    int row = QUOTIENT(ITEM, LANES), first = min(row, ROWS - 1) * WIDTH;
    WAIT_FOR_INPUTS();

    f32x4 values[FOURS], sum = SPLAT(f32, 0);
    Fetched4 fetched[FOURS];
    UNROLL
    for (int i = 0; i < FOURS; i++) {
        values[i] = COLUMN(i) < WIDTH ? LOAD4(x, first + COLUMN(i)) : SPLAT(f32, 0);
        fetched[i] = FETCH4(first + min(COLUMN(i), WIDTH - 4));
    }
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
