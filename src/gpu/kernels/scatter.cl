/* scatter.cl: copies x [EXTENT, INNER], and applies UPDATES rows to the copy with COMBINE.
 *
 * A thread owns one column of a band of BAND rows. It reads every index and applies those in its
 * band, so updates keep their order without atomics. */

#include "index.clh"

#define REPLACE(old, update) (update)
#define PLUS(old, update) ((old) + (update))
#define TIMES(old, update) ((old) * (update))

KERNEL
{
    BEGIN();
    int column = REMAINDER(ITEM, INNER), band = QUOTIENT(ITEM, INNER);
    WAIT_FOR_INPUTS();
    if (band >= CEIL_DIV(EXTENT, BAND))
        return;
    int first = band * BAND, end = first + min(BAND, EXTENT - first);
    for (int row = first; row < end; row++)
        STORE(y, row * INNER + column, LOAD(x, row * INNER + column));

    for (int i = 0; i < UPDATES; i++) {
        int row = load_index(ARGUMENTS, i);
        if (row >= first && row < end) {
            TOTAL old = (TOTAL)LOAD(y, row * INNER + column);
            TOTAL update = (TOTAL)LOAD(updates, i * INNER + column);
            STORE(y, row * INNER + column, (VALUE(y))COMBINE(old, update));
        } else if (row < 0 && ITEM == 0) {
            REPORT_BAD_INDEX();
        }
    }
}
