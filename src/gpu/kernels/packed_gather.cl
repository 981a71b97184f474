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
    int quad = QUOTIENT(max(position, 0), 4), lane = REMAINDER(max(position, 0), 4);
    int k = REMAINDER(ITEM, DEPTH), block = 4 * (quad * BLOCKS + QUOTIENT(k, BLOCK)) + lane;
    u32 word = LOAD(b, 4 * (quad * WORDS + QUOTIENT(k, CODES_PER_WORD)) + lane);
    float code = code_value(ARGUMENTS, word, CODE_SHIFT(REMAINDER(k, CODES_PER_WORD)));
#if HAS_ZEROS
    code -= LOAD(zeros, block);
#endif
    STORE(y, ITEM, code * LOAD(scales, block));
}
