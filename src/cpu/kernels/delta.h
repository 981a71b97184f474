/* delta.h: the gated delta rule, and the short convolution that comes before it.
 *
 * A state's columns are independent, so a strip of them goes through several tokens while it is in
 * the nearest cache. A token is one sweep over the strip's rows, which updates them, reads them
 * with the query, and reads them with the next token's key. */
#ifndef RN_CPU_KERNELS_DELTA_H
#define RN_CPU_KERNELS_DELTA_H

#include "cpu/kernels/normalize.h"

enum { STATE_VECTORS = LANES == 16 ? 2 : 4 };

static void scale_head(float *out, const float *in, size_t count, float scale, float epsilon)
{
    if (epsilon >= 0) {
        vf sums = vf_splat(0);
        for (size_t i = 0; i < count; i += LANES) {
            vf x = vf_load_some(in + i, count - i);
            sums = vf_fma(x, x, sums);
        }
        float squares = sum_lanes(sums)[0] + epsilon;
        scale = squares == 0 ? 0 : scale / sqrtf(squares);
    }
    for (size_t i = 0; i < count; i += LANES)
        vf_store_some(out + i, vf_load_some(in + i, count - i) * scale, count - i);
}

static void delta_token(const rn_delta_token_job *job)
{
    size_t rows = job->rows;
    float *vectors = job->vectors, *key = vectors + RN_DELTA_WRITE * rows;
    scale_head(key, job->key, rows, 1, job->key_epsilon);
    for (size_t r = 0; r < job->readers; r++)
        scale_head(vectors + (RN_DELTA_READS + r) * rows, job->queries + r * rows, rows, job->scale,
                   job->query_epsilon);
    vf kept = vf_splat(job->decay);
    for (size_t i = 0; i < rows; i += LANES) {
        if (i == 0 || job->decays)
            kept = vf_exp(job->decays ? vf_load_some(job->decays + i, rows - i) : kept);
        vf_store_some(vectors + RN_DELTA_KEPT * rows + i, kept, rows - i);
        vf_store_some(vectors + RN_DELTA_RECALL * rows + i, kept * vf_load_some(key + i, rows - i),
                      rows - i);
    }
}

/* Rows of `vectors` vectors, each with `width` lanes in use. */
typedef struct {
    float *at;
    size_t pitch, rows;
    int vectors;
    size_t width;
} state_strip;

/* Each sweep fetches half as many bytes as it reads, since a lone token takes two sweeps. */
INLINE void fetch_upcoming(const char **upcoming, state_strip s)
{
    __builtin_prefetch(*upcoming, 0, 2);
    *upcoming += s.vectors * least(s.width, LANES) * RN_WORD / 2;
}

/* sums = S^T weights */
INLINE void read_state(vf *sums, state_strip s, const float *weights, const char **upcoming)
{
    UNROLLED
    for (int v = 0; v < s.vectors; v++)
        sums[v] = vf_splat(0);
    for (size_t i = 0; i < s.rows; i++) {
        fetch_upcoming(upcoming, s);
        UNROLLED
        for (int v = 0; v < s.vectors; v++)
            sums[v] = vf_fma(vf_load_some(s.at + i * s.pitch + v * LANES, s.width),
                             vf_splat(weights[i]), sums[v]);
    }
}

/* Updates S. Then `answers` is S^T q, and `recalled` is S^T k for the `next` token. */
INLINE void update_state(vf *answers, vf *recalled, state_strip from, state_strip to,
                         const vf *updates, const float *vectors, const float *next,
                         const char **upcoming)
{
    size_t rows = from.rows;
    UNROLLED
    for (int v = 0; v < from.vectors; v++)
        answers[v] = recalled[v] = vf_splat(0);
    for (size_t i = 0; i < rows; i++) {
        fetch_upcoming(upcoming, from);
        vf kept = vf_splat(vectors[RN_DELTA_KEPT * rows + i]);
        vf key = vf_splat(vectors[RN_DELTA_WRITE * rows + i]);
        vf query = vf_splat(vectors[RN_DELTA_READS * rows + i]);
        vf next_key = vf_splat(next[RN_DELTA_RECALL * rows + i]);
        UNROLLED
        for (int v = 0; v < from.vectors; v++) {
            vf x = vf_load_some(from.at + i * from.pitch + v * LANES, from.width);
            x = vf_fma(key, updates[v], x * kept);
            vf_store_some(to.at + i * to.pitch + v * LANES, x, to.width);
            answers[v] = vf_fma(x, query, answers[v]);
            recalled[v] = vf_fma(x, next_key, recalled[v]);
        }
    }
}

INLINE void delta_strip(const rn_delta_job *job, size_t column, int vectors, size_t width)
{
    size_t rows = job->rows, token_size = (RN_DELTA_READS + job->readers) * rows;
    const char *upcoming = (const char *)job->upcoming + column * rows * RN_WORD;
    state_strip from = {(float *)job->from + column, job->columns, rows, vectors, width};
    vf recalled[STATE_VECTORS], updates[STATE_VECTORS], answers[STATE_VECTORS];
    read_state(recalled, from, job->vectors + RN_DELTA_RECALL * rows, &upcoming);

    for (size_t t = 0; t < job->tokens; t++) {
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            vf value = vf_load_some(job->values + t * job->value_pitch + column + v * LANES, width);
            updates[v] = job->betas ? (value - recalled[v]) * job->betas[t] : value;
        }
        bool is_last = t + 1 == job->tokens;
        const float *token = job->vectors + t * token_size;
        state_strip to = {is_last ? job->to + column : job->strip,
                          is_last ? job->columns : (size_t)vectors * LANES, rows, vectors, width};
        const char *ahead = upcoming; /* the same lines again after the first token */
        update_state(answers, recalled, from, to, updates, token,
                     is_last ? token : token + token_size, &ahead);
        from = to;

        for (size_t r = 0; r < job->readers; r++) {
            ahead = upcoming;
            if (r > 0)
                read_state(answers, to, token + (RN_DELTA_READS + r) * rows, &ahead);
            float *out = job->out + t * job->out_pitch + r * job->columns + column;
            UNROLLED
            for (int v = 0; v < vectors; v++)
                vf_store_some(out + v * LANES, answers[v], width);
        }
    }
}

static void delta(const rn_delta_job *shared)
{
    const rn_delta_job job = *shared; /* a copy that no store can change */
    size_t column = 0;
    for (; FAVOUR_SPEED && job.columns - column >= STATE_VECTORS * LANES;
         column += STATE_VECTORS * LANES)
        delta_strip(&job, column, STATE_VECTORS, LANES);
    for (; column < job.columns; column += LANES)
        delta_strip(&job, column, 1, job.columns - column);
}

static void weigh_taps(const rn_taps_job *job)
{
    for (size_t i = 0; i < job->columns; i += LANES) {
        size_t rest = job->columns - i;
        vf sum = job->bias ? vf_load_some(job->bias + i, rest) : vf_splat(0);
        for (size_t t = 0; t < job->taps; t++)
            sum = vf_fma(vf_load_some(job->rows[t] + i, rest),
                         vf_load_some(job->weights + t * job->weight_pitch + i, rest), sum);
        vf_store_some(job->out + i, job->silu ? sum * vf_sigmoid(sum) : sum, rest);
    }
}

#endif
