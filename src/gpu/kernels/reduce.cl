/* reduce.cl: folds each row with COMBINE, in the type TOTAL, starting from IDENTITY. */

#include "rows.clh"

KERNEL
{
    TEAM_SHARED(TOTAL, totals);
    BEGIN();
    WAIT_FOR_INPUTS();
    TOTAL total = IDENTITY;
    FOR_POSITIONS (position) {
        TOTAL element = (TOTAL)LOAD(x, ROW_ELEMENT(position));
        total = COMBINE(total, element);
    }
    TEAM_COMBINE(totals, total, COMBINE);

#if FLOAT_MEAN
    total = exact_div(total, (float)DIVISOR);
#elif INTEGER_MEAN
    total /= (TOTAL)max(DIVISOR, 1);
#endif
    if (MEMBER == 0 && TEAM < ROWS)
        EMIT(TEAM, (RESULT)total);
}
