/* ring_read.cl: from the store x [lanes, OUTER, SLOTS, INNER] to [rows, OUTER, WINDOWS, TAPS,
 * INNER].
 */

#include "move.clh"

KERNEL
{
    BEGIN();
    int to = FIRST_MOVED, slice = QUOTIENT(to, INNER), window = QUOTIENT(slice, TAPS);
    int line = QUOTIENT(window, WINDOWS), cursor = 4 * QUOTIENT(line, OUTER);
    int slot = FIRST + REMAINDER(window, WINDOWS) * STRIDE + REMAINDER(slice, TAPS) * DILATION;
    WAIT_FOR_INPUTS();
    if (to >= COUNT)
        return;
    int lane = max(LOAD(cursors, cursor), 0);
    slot = REMAINDER(slot + (FROM_ZERO ? 0 : LOAD(cursors, cursor + 1)), SLOTS);
    MOVE(to, x,
         ((lane * OUTER + REMAINDER(line, OUTER)) * SLOTS + slot) * INNER + REMAINDER(to, INNER));
}
