/* concat.cl: puts up to eight matrices side by side, into the WIDTH columns from START of an output
 * with FULL_WIDTH of them. */

#include "move.clh"

#define TAKE_FROM(part, index)                       \
    if (WITHIN(column, widths[index]))               \
        MOVE(to, part, row *widths[index] + column); \
    column -= widths[index]

KERNEL
{
    BEGIN();
    const int widths[PARTS] = WIDTHS;
    int row = QUOTIENT(FIRST_MOVED, WIDTH), column = REMAINDER(FIRST_MOVED, WIDTH);
    int to = row * FULL_WIDTH + START + column;
    WAIT_FOR_INPUTS();
    if (FIRST_MOVED >= COUNT)
        return;
    TAKE_FROM(part0, 0);
#if PARTS > 1
    TAKE_FROM(part1, 1);
#endif
#if PARTS > 2
    TAKE_FROM(part2, 2);
#endif
#if PARTS > 3
    TAKE_FROM(part3, 3);
#endif
#if PARTS > 4
    TAKE_FROM(part4, 4);
#endif
#if PARTS > 5
    TAKE_FROM(part5, 5);
#endif
#if PARTS > 6
    TAKE_FROM(part6, 6);
#endif
#if PARTS > 7
    TAKE_FROM(part7, 7);
#endif
}
