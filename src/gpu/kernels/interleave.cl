/* interleave.cl: rewrites a convolution's input so that it can be copied in octets of halves.
 *
 * Each of the LINES of its images gets the padding across, and each pixel is filled up to PIXEL
 * channels. A thread makes one octet. */

#include "warp.clh"

KERNEL
{
    BEGIN();
    int line = QUOTIENT(ITEM, LINE_OCTETS), first = REMAINDER(ITEM, LINE_OCTETS) * 8;
    int start = X_START + QUOTIENT(line, IN_H) * X_IMAGE + REMAINDER(line, IN_H) * X_DOWN;
    WAIT_FOR_INPUTS();
    if (line >= LINES)
        return;

    float got[8];
    UNROLL
    for (int i = 0; i < 8; i++) {
        int across = QUOTIENT(first + i, PIXEL) - BEFORE_W, channel = REMAINDER(first + i, PIXEL);
        bool exists = channel < CHANNELS && WITHIN(across, IN_W);
        got[i] = exists ? LOAD(x, start + across * X_ACROSS + channel * X_CHANNEL) : 0.0f;
    }
    ((u32x4 *)y)[ITEM] = pack_octet(got);
}
