/* ring_write.cl: from x [rows, OUTER, FRAMES, INNER] into the store y [lanes, OUTER, SLOTS, INNER].
 */

#include "move.clh"
#include "ring.clh"

KERNEL
{
    BEGIN();
    int from = FIRST_MOVED;
    WAIT_FOR_INPUTS();
    if (from >= COUNT)
        return;
    Arrival to = arrival(cursors, from, LANES, OUTER, SLOTS, INNER, FRAMES);
    if (to.index < 0)
        return;
    if (to.is_real)
        MOVE(to.index, x, from);
    else
        FILL(to.index, LOAD(fill, 0));
}
