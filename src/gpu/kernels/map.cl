/* map.cl: elementwise work, four elements a thread. The whole expression is in the epilogue. */

KERNEL
{
    BEGIN();
    WAIT_FOR_INPUTS();
    int first = ITEM * 4;
    if (first + 4 <= COUNT) {
        EMIT4(first, SPLAT(f32, 0));
    } else if (COUNT % 4 != 0) {
        for (int i = first; i < COUNT; i++)
            EMIT(i, 0.0f);
    }
}
