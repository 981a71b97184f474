/* cumulative.cl: running totals along each row, with COMBINE in the type TOTAL.
 *
 * Each member of a team takes one stretch of the row. It totals its stretch, learns the total of
 * those before, and walks its stretch again. */

#include "rows.clh"

#define STRETCH CEIL_DIV(LENGTH, TEAM_SIZE)
#define ELEMENT(step) ROW_ELEMENT(REVERSE ? LENGTH - 1 - (step) : (step))

KERNEL
{
    TEAM_SHARED(TOTAL, totals);
    BEGIN();
    int first = MEMBER * STRETCH, end = TEAM < ROWS ? min(first + STRETCH, LENGTH) : 0;
    WAIT_FOR_INPUTS();
    TOTAL total = IDENTITY;
#if TEAM_SIZE > 1
    TOTAL own = IDENTITY;
    for (int step = first; step < end; step++)
        own = COMBINE(own, (TOTAL)LOAD(x, ELEMENT(step)));
    totals[LOCAL_ID] = own;
    BARRIER();
    for (int member = 0; member < MEMBER; member++)
        total = COMBINE(total, totals[TEAMMATE(member)]);
#endif

    for (int step = first; step < end; step++) {
        TOTAL next = COMBINE(total, (TOTAL)LOAD(x, ELEMENT(step)));
        STORE(y, ELEMENT(step), (VALUE(y))(EXCLUSIVE ? total : next));
        total = next;
    }
}
