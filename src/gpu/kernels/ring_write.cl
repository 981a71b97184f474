/* ring_write.cl: from x [rows, OUTER, FRAMES, INNER] into the store y [lanes, OUTER, SLOTS, INNER].
 */

#include "move.clh"

KERNEL
{
    BEGIN();
    int from = FIRST_MOVED, slice = QUOTIENT(from, INNER), line = QUOTIENT(slice, FRAMES);
    int frame = REMAINDER(slice, FRAMES), cursor = 4 * QUOTIENT(line, OUTER);
    WAIT_FOR_INPUTS();
    if (from >= COUNT || LOAD(cursors, cursor) < 0)
        return;
    int slot = REMAINDER(LOAD(cursors, cursor + 1) + frame, SLOTS);
    int to = ((LOAD(cursors, cursor) * OUTER + REMAINDER(line, OUTER)) * SLOTS + slot) * INNER +
             REMAINDER(from, INNER);
    if (frame >= LOAD(cursors, cursor + 2) && frame < LOAD(cursors, cursor + 3))
        MOVE(to, x, from);
    else
        FILL(to, LOAD(fill, 0));
}
