/* overwrite.cl: y [OUTER, EXTENT, INNER] is x [OUTER, KEPT, INNER] and then zeros, but for LENGTH
 * rows of `update`. Each SHARING neighbouring matrices start those at the same row. THREADS threads
 * share the work, so that few need to start when `y` is `x` and only the update is left to do. */

#if MAKES_UPDATE
#define UPDATE(i) INNER_FINISH(i, 0.0f)
#else
#define UPDATE(i) LOAD(update, i)
#endif

/* -1 if the rows do not fit. */
FUNCTION int start_of(PARAMETERS, int outer)
{
    VALUE(starts) start = LOAD(starts, QUOTIENT(outer, SHARING));
    return start < 0 || start > EXTENT - LENGTH ? -1 : (int)start;
}

KERNEL
{
    BEGIN();
    WAIT_FOR_INPUTS();
    if (ITEM >= THREADS)
        return;
    for (int i = ITEM; i < OUTER * LENGTH * INNER; i += THREADS) {
        int outer = QUOTIENT(i, max(LENGTH * INNER, 1)), start = start_of(ARGUMENTS, outer);
        if (start >= 0)
            STORE(y, i + (outer * (EXTENT - LENGTH) + start) * INNER, UPDATE(i));
        else if (i == outer * LENGTH * INNER && REMAINDER(outer, SHARING) == 0)
            REPORT_BAD_INDEX();
    }
    if (KEPT == EXTENT && (GLOBAL const u8 *)x == (GLOBAL const u8 *)y)
        return;
    for (int i = ITEM; i < OUTER * EXTENT * INNER; i += THREADS) {
        int outer = QUOTIENT(i, EXTENT * INNER), row = REMAINDER(QUOTIENT(i, INNER), EXTENT);
        int start = start_of(ARGUMENTS, outer);
        if (start < 0 || !WITHIN(row - start, LENGTH))
            STORE(y, i, row < KEPT ? LOAD(x, i - outer * (EXTENT - KEPT) * INNER) : 0);
    }
}
