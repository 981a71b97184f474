/* pad.cl: extends a tensor. FOLD names the function that brings a position back onto an axis. */

#include "move.clh"

FUNCTION int fold_constant(int position, int extent)
{
    return position;
}

FUNCTION int fold_edge(int position, int extent)
{
    return min(max(position, 0), extent - 1);
}

FUNCTION int fold_wrap(int position, int extent)
{
    int rest = position % extent;
    return rest < 0 ? rest + extent : rest;
}

FUNCTION int fold_reflect(int position, int extent)
{
    int period = max(2 * extent - 2, 1), phase = fold_wrap(position, period);
    return phase < extent ? phase : period - phase;
}

FUNCTION int fold_symmetric(int position, int extent)
{
    int phase = fold_wrap(position, 2 * extent);
    return phase < extent ? phase : 2 * extent - 1 - phase;
}

KERNEL
{
    BEGIN();
    const int in_dims[RANK] = IN_DIMS, out_dims[RANK] = OUT_DIMS, before[RANK] = BEFORE;
    int to = FIRST_MOVED, rest = to;
    u32 from = 0, step = 1;
    bool inside = true;
    UNROLL
    for (int axis = RANK - 1; axis >= 0; axis--) {
        int position = FOLD(REMAINDER(rest, out_dims[axis]) - before[axis], in_dims[axis]);
        rest = QUOTIENT(rest, out_dims[axis]);
        inside &= WITHIN(position, in_dims[axis]);
        from += (u32)position * step;
        step *= (u32)in_dims[axis];
    }

    WAIT_FOR_INPUTS();
    if (to >= COUNT)
        return;
    if (inside)
        MOVE(to, x, (int)from);
#if HAS_FILL
    else
        FILL(to, LOAD(fill, 0));
#endif
}
