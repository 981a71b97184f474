/* gather.cl: from x [batches, OUTER, EXTENT, INNER] and indices [batches, PICKS] to
 * [batches, OUTER, PICKS, INNER]. */

#include "index.clh"
#include "move.clh"

KERNEL
{
    BEGIN();
    int to = FIRST_MOVED, slice = QUOTIENT(to, INNER), row = QUOTIENT(slice, PICKS);
    WAIT_FOR_INPUTS();
    if (to >= COUNT)
        return;
    int position = load_index(ARGUMENTS, QUOTIENT(row, OUTER) * PICKS + REMAINDER(slice, PICKS));
    if (position >= 0) {
        MOVE(to, x, (row * EXTENT + position) * INNER + REMAINDER(to, INNER));
    } else {
        FILL(to, 0);
        REPORT_BAD_INDEX();
    }
}
