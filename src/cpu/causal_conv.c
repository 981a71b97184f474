/* causal_conv.c: the causal convolution with a state. Threads take blocks of channels. */
#include "ops/causal_conv.h"

#include "cpu/drivers.h"
#include "cpu/move.h"

enum { BLOCK_CHANNELS = 512, CYCLES_PER_STATE_ELEMENT = 2 };

typedef struct {
    rn_causal_conv_attrs attrs;
    rn_causal_sizes n;
    int in[RN_CAUSAL_INPUT_COUNT], out[2];
    int64_t blocks;
    rn_cpu_private past; /* a block's, as rows: the present may overwrite the original */
} conv_state;

static void copy_strided(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                         int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i * to_stride] = from[i * from_stride];
}

/* A row of concat(past, x). */
static const float *joined(const conv_state *s, const float *past, const float *x, int64_t token)
{
    return token < s->n.kept ? past + token * BLOCK_CHANNELS
                             : x + (token - s->n.kept) * s->n.channels;
}

static void run_block(const conv_state *s, const rn_cpu_range *range, int64_t row, int64_t channel)
{
    const rn_causal_sizes *n = &s->n;
    int64_t count = rn_min_i64(BLOCK_CHANNELS, n->channels - channel);
    int64_t first = row * n->tokens * n->channels + channel;
    int64_t state = row * n->kept * n->channels + channel * n->channel_stride;
    const float *x = (const float *)rn_cpu_at(range, s->in[RN_CAUSAL_X]) + first;
    const float *given = (const float *)rn_cpu_at(range, s->in[RN_CAUSAL_PAST]) + state;
    const float *bias = rn_cpu_at(range, s->in[RN_CAUSAL_BIAS]), *rows[RN_CAUSAL_MAX_PAST + 1];
    float *past = rn_cpu_own(range, s->past);
    for (int64_t i = 0; i < n->kept; i++)
        copy_strided(past + i * BLOCK_CHANNELS, 1, given + i * n->token_stride, n->channel_stride,
                     count);

    rn_taps_job job = {.rows = rows,
                       .weights =
                           (const float *)rn_cpu_at(range, s->in[RN_CAUSAL_WEIGHTS]) + channel,
                       .bias = bias ? bias + channel : NULL,
                       .taps = n->taps,
                       .columns = count,
                       .weight_pitch = n->channels,
                       .silu = s->attrs.silu};
    for (int64_t t = 0; t < n->tokens; t++) {
        for (int64_t j = 0; j < n->taps; j++)
            rows[j] = joined(s, past, x, n->unread + t + j * s->attrs.dilation);
        job.out = (float *)rn_cpu_at(range, s->out[RN_CAUSAL_Y]) + first + t * n->channels;
        range->kernels->weigh_taps(&job);
    }

    float *present = (float *)rn_cpu_at(range, s->out[RN_CAUSAL_PRESENT]) + state;
    for (int64_t i = 0; i < n->kept; i++)
        copy_strided(present + i * n->token_stride, n->channel_stride,
                     joined(s, past, x, n->tokens + i), 1, count);
}

static void run_blocks(const void *state, const rn_cpu_range *range)
{
    const conv_state *s = state;
    for (int64_t item = range->first; item < range->end; item++)
        run_block(s, range, item / s->blocks, item % s->blocks * BLOCK_CHANNELS);
}

bool rn_cpu_causal_conv(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    conv_state s = {*(const rn_causal_conv_attrs *)node->attrs, rn_causal_sizes_of(node)};
    s.blocks = rn_ceil_div(s.n.channels, BLOCK_CHANNELS);

    rn_cpu_begin(d, "causal conv");
    for (int i = 0; i < RN_CAUSAL_INPUT_COUNT; i++)
        s.in[i] = rn_cpu_read_words(d, node->in[i]);
    for (int i = 0; i < node->out_count; i++)
        s.out[i] = rn_cpu_write_words(d, node->out[i]);
    s.past = rn_cpu_private_scratch(d, s.n.kept * BLOCK_CHANNELS * RN_WORD);
    double cycles = 2 * rn_node_flops(node) / d->kernels->lanes +
                    CYCLES_PER_STATE_ELEMENT * (double)rn_count(node->in[RN_CAUSAL_PAST]);
    rn_cpu_phase(d, run_blocks, &s, sizeof s, s.n.batch * s.blocks, cycles);
    for (int i = 0; i < node->out_count; i++)
        rn_cpu_narrow_output(d, node->out[i], s.out[i]);
    return true;
}
