/* ring_read.cl: from the store x [lanes, OUTER, SLOTS, INNER] to [ROWS, OUTER, WINDOWS, TAPS,
 * INNER].
 */

#include "move.clh"
#include "ring.clh"

KERNEL
{
    BEGIN();
    int to = FIRST_MOVED;
    WAIT_FOR_INPUTS();
    if (to < COUNT)
        MOVE(to, x,
             in_store(cursors, to, ROWS, LANES, OUTER, SLOTS, INNER, FIRST, WINDOWS, STRIDE, TAPS,
                      DILATION, FROM_ZERO));
}
