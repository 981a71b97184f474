/* copy.cl: a strided copy. */

#include "move.clh"
#include "strided.clh"

KERNEL
{
    BEGIN();
    const int dims[RANK] = DIMS, strides[RANK] = STRIDES;
    int to = FIRST_MOVED;
    WAIT_FOR_INPUTS();
    if (to < COUNT)
        MOVE(to, x, START + strided_offset(to, RANK, dims, strides));
}
