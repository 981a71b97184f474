/* gated_delta.c: the gated delta rule. A thread takes one head after the other through all tokens,
 * a block of them at a time. */
#include "ops/gated_delta.h"

#include <math.h>

#include "cpu/drivers.h"
#include "cpu/move.h"

enum { BLOCK_TOKENS = 16 };

typedef struct {
    rn_gated_delta_attrs attrs;
    rn_delta_sizes n;
    int in[RN_DELTA_INPUT_COUNT], out[RN_MAX_OUTPUTS];
    rn_type first_type, last_type; /* of the state, which is converted head by head */
    int64_t readers, token_size;
    rn_cpu_private vectors, strip, wide_state;
} delta_state;

static const float *row_of(const delta_state *s, const rn_cpu_range *range, int input, int64_t row,
                           int64_t width)
{
    return (const float *)rn_cpu_at(range, s->in[input]) + row * width;
}

static float epsilon_of(rn_unit_length norm)
{
    return norm.applies ? (float)norm.epsilon : -1;
}

/* Returns the token's beta. `row` counts the value heads of all tokens. */
static float prepare_token(const delta_state *s, const rn_cpu_range *range, int64_t row,
                           float *vectors)
{
    const rn_delta_sizes *n = &s->n;
    int64_t width = n->key_width, query_row = row * s->readers / (n->output_heads / n->query_heads);
    rn_delta_token_job job = {
        .queries = row_of(s, range, RN_DELTA_QUERY, query_row, width),
        .key = row_of(s, range, RN_DELTA_KEY, row / (n->value_heads / n->key_heads), width),
        .rows = width,
        .readers = s->readers,
        .scale = (float)s->attrs.scale,
        .query_epsilon = epsilon_of(s->attrs.query_norm),
        .key_epsilon = epsilon_of(s->attrs.key_norm)};
    job.vectors = vectors;
    if (n->decay_width == 1)
        job.decay = *row_of(s, range, RN_DELTA_DECAY, row, 1);
    else if (n->decay_width > 1)
        job.decays = row_of(s, range, RN_DELTA_DECAY, row, width);
    range->kernels->delta_token(&job);

    if (s->in[RN_DELTA_BETA] == RN_NO_OPERAND)
        return 1;
    float beta = *row_of(s, range, RN_DELTA_BETA, row, 1);
    return s->attrs.beta_is_logit ? 1 / (1 + expf(-beta)) : beta;
}

static void move_state(const delta_state *s, rn_mover *mover, void *to, const void *from)
{
    mover(&(rn_move_job){to, 0, from, 0, 1, s->n.key_width * s->n.value_width});
}

static void run_head(const delta_state *s, const rn_cpu_range *range, int64_t head)
{
    const rn_delta_sizes *n = &s->n;
    const rn_cpu_kernels *kernels = range->kernels;
    int64_t size = n->key_width * n->value_width, heads = n->value_heads;
    void *first = rn_element(s->first_type, rn_cpu_at(range, s->in[RN_DELTA_STATE]), head * size);
    void *last =
        rn_element(s->last_type, rn_cpu_at(range, s->out[RN_DELTA_LAST_STATE]), head * size);
    float betas[BLOCK_TOKENS], *wide = rn_cpu_own(range, s->wide_state);
    float *vectors = rn_cpu_own(range, s->vectors);
    rn_delta_job job = {.from = s->first_type == RN_F32 ? first : wide,
                        .to = s->last_type == RN_F32 ? last : wide,
                        .strip = rn_cpu_own(range, s->strip),
                        .rows = n->key_width,
                        .columns = n->value_width,
                        .readers = s->readers,
                        .vectors = vectors,
                        .betas = s->in[RN_DELTA_BETA] == RN_NO_OPERAND ? NULL : betas,
                        .value_pitch = heads * n->value_width,
                        .out_pitch = n->output_heads * n->value_width};
    job.upcoming = head + 1 < range->end ? rn_element(s->first_type, first, size) : job.from;
    if (job.from == wide)
        move_state(s, rn_cpu_widener(kernels, s->first_type), wide, first);

    int64_t block = s->attrs.keeps_states ? 1 : BLOCK_TOKENS;
    for (int64_t t = 0; t < n->tokens; t += block) {
        int64_t row = (head / heads * n->tokens + t) * heads + head % heads;
        job.tokens = rn_min_i64(block, n->tokens - t);
        for (int64_t i = 0; i < (int64_t)job.tokens; i++)
            betas[i] = prepare_token(s, range, row + i * heads, vectors + i * s->token_size);
        job.values = row_of(s, range, RN_DELTA_VALUE, row, n->value_width);
        job.out =
            (float *)rn_cpu_at(range, s->out[RN_DELTA_OUTPUT]) + row * s->readers * n->value_width;
        kernels->delta(&job);
        job.upcoming = job.from = job.to;
        if (s->attrs.keeps_states)
            move_state(s, rn_cpu_narrower(kernels, RN_F32),
                       (float *)rn_cpu_at(range, s->out[RN_DELTA_EVERY_STATE]) + row * size,
                       job.to);
    }
    if (job.to == wide)
        move_state(s, rn_cpu_narrower(kernels, s->last_type), last, wide);
}

static void run_heads(const void *state, const rn_cpu_range *range)
{
    for (int64_t head = range->first; head < range->end; head++)
        run_head(state, range, head);
}

bool rn_cpu_gated_delta(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    rn_value *first = node->in[RN_DELTA_STATE], *last = node->out[RN_DELTA_LAST_STATE];
    delta_state s = {*(const rn_gated_delta_attrs *)node->attrs, rn_delta_sizes_of(node),
                     .first_type = first->type == RN_F16 ? RN_F16 : RN_F32,
                     .last_type = last->type};
    s.readers = s.n.output_heads / s.n.value_heads;
    s.token_size = (RN_DELTA_READS + s.readers) * s.n.key_width;

    rn_cpu_begin(d, "gated delta");
    for (int i = 0; i < RN_DELTA_INPUT_COUNT; i++)
        s.in[i] = i == RN_DELTA_STATE && first->type == RN_F16 ? rn_draft_read(d->draft, first)
                                                               : rn_cpu_read_words(d, node->in[i]);
    for (int i = 0; i < node->out_count; i++)
        s.out[i] = i == RN_DELTA_LAST_STATE ? rn_draft_write(d->draft, last)
                                            : rn_cpu_write_words(d, node->out[i]);
    s.vectors = rn_cpu_private_scratch(d, BLOCK_TOKENS * s.token_size * RN_WORD);
    s.strip = rn_cpu_private_scratch(d, s.n.key_width * RN_DELTA_STRIP * RN_WORD);
    s.wide_state = rn_cpu_private_scratch(d, s.n.key_width * s.n.value_width * RN_WORD);

    rn_cpu_phase(d, run_heads, &s, sizeof s, s.n.batch * s.n.value_heads,
                 rn_node_flops(node) / (2.0 * d->kernels->lanes));
    for (int i = 0; i < node->out_count; i++)
        if (i != RN_DELTA_LAST_STATE)
            rn_cpu_narrow_output(d, node->out[i], s.out[i]);
    return true;
}
