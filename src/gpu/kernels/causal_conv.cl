/* causal_conv.cl: the causal depthwise convolution with a state of KEPT tokens.
 *
 * A thread slides a window along one channel, for a run of RUN tokens: all, or at least KEPT. Only
 * the thread of a channel's first run touches its past and its present, so the two may be the same
 * memory. */

#define RUNS CEIL_DIV(TOKENS, RUN)

KERNEL
{
    BEGIN();
    int channel = REMAINDER(ITEM, CHANNELS), run = QUOTIENT(ITEM, CHANNELS);
    int row = QUOTIENT(run, RUNS), first = REMAINDER(run, RUNS) * RUN;
    int line = row * TOKENS * CHANNELS + channel;
    int state = row * KEPT * CHANNELS + channel * CHANNEL_STRIDE;
    WAIT_FOR_INPUTS();
    if (row >= BATCH)
        return;

    float taps[TAPS], window[KEPT + RUN], offset = 0.0f;
    UNROLL
    for (int j = 0; j < TAPS; j++)
        taps[j] = LOAD(weights, j * CHANNELS + channel);
#if HAS_BIAS
    offset = LOAD(bias, channel);
#endif
    UNROLL
    for (int i = 0; i < KEPT + RUN; i++) {
        int token = first + i - KEPT;
        window[i] = token < 0        ? LOAD(past, state + i * TOKEN_STRIDE)
                    : token < TOKENS ? LOAD(x, line + token * CHANNELS)
                                     : 0.0f;
    }

    if (first == 0) {
        float last[KEPT];
        UNROLL
        for (int i = 0; i < KEPT; i++) {
            int token = TOKENS - KEPT + i;
            last[i] = token < 0 ? LOAD(past, state + (token + KEPT) * TOKEN_STRIDE)
                                : LOAD(x, line + token * CHANNELS);
        }
        UNROLL
        for (int i = 0; i < KEPT; i++)
            STORE(present, state + i * TOKEN_STRIDE, last[i]);
    }

    UNROLL
    for (int t = 0; t < RUN; t++) {
        float sum = offset;
        UNROLL
        for (int j = 0; j < TAPS; j++)
            sum += taps[j] * window[UNREAD + t + j * DILATION];
        if (first + t < TOKENS)
            STORE(y, line + (first + t) * CHANNELS, SILU ? sum * sigmoid(sum) : sum);
    }
}
