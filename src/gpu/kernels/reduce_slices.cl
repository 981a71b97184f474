/* reduce_slices.cl: the first half of reducing rows that are too few and too long for a team each.
 * SLICES teams share a row, and leave their totals in y [ROWS, SLICES] for reduce.cl. */

#include "rows.clh"

KERNEL
{
    TEAM_SHARED(TOTAL, totals);
    BEGIN();
    int row = QUOTIENT(TEAM, SLICES), first = REMAINDER(TEAM, SLICES) * TEAM_SIZE + MEMBER;
    WAIT_FOR_INPUTS();
    TOTAL total = IDENTITY;
    for (int position = first; row < ROWS && position < LENGTH; position += SLICES * TEAM_SIZE) {
        TOTAL element =
            (TOTAL)LOAD(x, row_start(ARGUMENTS, row) + offset_in_row(ARGUMENTS, position));
        total = COMBINE(total, element);
    }
    TEAM_COMBINE(totals, total, COMBINE);
    if (MEMBER == 0 && row < ROWS)
        STORE(y, TEAM, total);
}
