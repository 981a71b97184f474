/* packed_gather.cl: from a block-quantised table [EXTENT, DEPTH], whose rows are the columns of the
 * strips, to the COUNT elements of [picks, DEPTH]. */

#include "index.clh"
#include "strips.clh"

KERNEL
{
    BEGIN();
    WAIT_FOR_INPUTS();
    if (ITEM >= COUNT)
        return;
    int position = load_index(ARGUMENTS, QUOTIENT(ITEM, DEPTH));
    if (position < 0)
        REPORT_BAD_INDEX();
    f32x4 quad = load_quad(ARGUMENTS, 0, REMAINDER(ITEM, DEPTH), QUOTIENT(max(position, 0), 4));
    STORE(y, ITEM, LANE(quad, position & 3));
}
