/* attention.c: attention as one node, and spelled out. */
#include "ops/attention.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ops/copy.h"
#include "ops/iota.h"
#include "ops/map.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/rules.h"
#include "ops/softmax.h"
#include "ops/walk.h"

enum { QUERY, KEY, VALUE, BIAS, FROM, UNTIL };
enum { BATCH, HEADS, TOKENS, WIDTH };

static void expect_broadcast(rn_builder *b, const char *what, const rn_value *x, rn_shape shape)
{
    rn_expect_rank(b, what, x, 4);
    for (int k = 0; k < 4; k++)
        rn_require(b, rn_dim(x, k) == 1 || rn_dim(x, k) == shape.dims[k],
                   "%s has the shape %s, which does not broadcast to %s", what,
                   rn_shape_text(&x->shape).text, rn_shape_text(&shape).text);
}

static void check_inputs(rn_builder *b, rn_value *const *in)
{
    static const char *const names[] = {"the query", "the key", "the value"};
    for (int i = QUERY; i <= VALUE; i++) {
        rn_expect_float(b, names[i], in[i]);
        rn_expect_rank(b, names[i], in[i], 4);
    }
    const int64_t *query = in[QUERY]->shape.dims;
    int64_t groups = rn_dim(in[KEY], HEADS), keys = rn_dim(in[KEY], TOKENS);
    rn_require(b, groups >= 1 && query[HEADS] % groups == 0,
               "%" PRId64 " heads cannot share %" PRId64, query[HEADS], groups);
    rn_expect_shape(b, names[KEY], in[KEY], RN_SHAPE(query[BATCH], groups, keys, query[WIDTH]));
    rn_expect_shape(b, names[VALUE], in[VALUE],
                    RN_SHAPE(query[BATCH], groups, keys, rn_dim(in[VALUE], WIDTH)));
    rn_expect_short_axis(b, names[KEY], keys);
    if (in[BIAS])
        expect_broadcast(b, "the mask", in[BIAS],
                         RN_SHAPE(query[BATCH], query[HEADS], query[TOKENS], keys));
    for (int i = FROM; i <= UNTIL; i++) {
        if (!in[i])
            continue;
        rn_expect_type(b, "a bound on the keys", in[i], RN_I32);
        expect_broadcast(b, "a bound on the keys", in[i],
                         RN_SHAPE(query[BATCH], 1, query[TOKENS], 1));
    }
}

static void infer(rn_builder *b, rn_node *node)
{
    const rn_attention_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 3, RN_ATTENTION_INPUTS);
    check_inputs(b, node->in);
    for (int i = QUERY; i <= BIAS; i++)
        if (node->in[i])
            rn_expect_type(b, "an input of attention", node->in[i], RN_F32);
    const rn_value *query = node->in[QUERY];
    int second = attrs->tokens_first ? TOKENS : HEADS;
    rn_add_output(b, node, query->type,
                  RN_SHAPE(rn_dim(query, BATCH), rn_dim(query, second),
                           rn_dim(query, HEADS + TOKENS - second), rn_dim(node->in[VALUE], WIDTH)));
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_attention_attrs *attrs = node->attrs;
    rn_text_printf(text, "scale=%a softcap=%a zeros=%d%s%s", attrs->scale, attrs->softcap,
                   (int)attrs->zeros, attrs->tokens_first ? " tokens_first" : "",
                   attrs->has_spare_keys ? " spare_keys" : "");
}

static void strides_of(const rn_value *x, int64_t strides[4])
{
    for (int64_t k = 3, stride = 1; x && k >= 0; stride *= x->shape.dims[k--])
        strides[k] = x->shape.dims[k] == 1 ? 0 : stride;
}

rn_attention_sizes rn_attention_measure(const rn_node *node)
{
    const int64_t *query = node->in[QUERY]->shape.dims, *value = node->in[VALUE]->shape.dims;
    rn_attention_sizes s = {query[BATCH],  query[HEADS], value[HEADS], query[TOKENS],
                            value[TOKENS], query[WIDTH], value[WIDTH]};
    strides_of(node->in[BIAS], s.bias);
    strides_of(node->in[FROM], s.from);
    strides_of(node->in[UNTIL], s.until);
    bool tokens_first = ((const rn_attention_attrs *)node->attrs)->tokens_first;
    s.out[BATCH] = s.heads * s.queries * s.value_width;
    s.out[HEADS] = (tokens_first ? 1 : s.queries) * s.value_width;
    s.out[TOKENS] = (tokens_first ? s.heads : 1) * s.value_width;
    s.out[WIDTH] = 1;
    return s;
}

rn_key_range rn_visible_keys(const rn_attention_sizes *s, const int32_t *from, const int32_t *until,
                             int64_t sequence, int64_t query)
{
    int64_t end = until ? until[sequence * s->until[BATCH] + query * s->until[TOKENS]] : s->keys;
    int64_t first = from ? from[sequence * s->from[BATCH] + query * s->from[TOKENS]] : 0;
    end = rn_clamp_i64(end, 0, s->keys);
    return (rn_key_range){rn_clamp_i64(first, 0, end), end};
}

static size_t scratch_bytes(const rn_node *node)
{
    rn_attention_sizes s = rn_attention_measure(node);
    return rn_wide_bytes(s.keys + 2 * s.width + 2 * s.value_width);
}

static void load_row(const rn_node *node, const rn_call *call, int input, int64_t row, double *to)
{
    const rn_value *x = node->in[input];
    int64_t width = rn_dim(x, WIDTH);
    rn_convert(RN_F64, to, x->type, rn_element(x->type, call->in[input], row * width), width);
}

/* `at` is the query's sequence, head and token. */
static void attend(const rn_node *node, const rn_call *call, const rn_attention_sizes *s,
                   const int64_t *at)
{
    const rn_attention_attrs *attrs = node->attrs;
    double *scores = call->scratch, *query = scores + s->keys, *key = query + s->width;
    double *value = key + s->width, *sums = value + s->value_width;
    int64_t head = at[BATCH] * s->heads + at[HEADS];
    int64_t first_key = head / (s->heads / s->key_heads) * s->keys;
    rn_key_range seen = rn_visible_keys(s, call->in[FROM], call->in[UNTIL], at[BATCH], at[TOKENS]);
    load_row(node, call, QUERY, head * s->queries + at[TOKENS], query);

    double peak = -INFINITY, total = 0;
    for (int64_t k = seen.first; k < seen.end; k++) {
        load_row(node, call, KEY, first_key + k, key);
        double score = 0;
        for (int64_t i = 0; i < s->width; i++)
            score += query[i] * key[i];
        score *= attrs->scale;
        if (attrs->softcap > 0)
            score = attrs->softcap * tanh(score / attrs->softcap);
        if (node->in[BIAS]) /* rounded, so that a huge penalty swallows the score as in float32 */
            score =
                (float)(score + rn_load_float(node->in[BIAS]->type, call->in[BIAS],
                                              rn_offset_of(at, s->bias, 3) + k * s->bias[WIDTH]));
        scores[k] = score;
        peak = fmax(peak, score);
    }
    memset(sums, 0, (size_t)s->value_width * sizeof *sums);
    for (int64_t k = seen.first; k < seen.end; k++) {
        double weight = scores[k] == -INFINITY ? 0 : exp(scores[k] - peak);
        load_row(node, call, VALUE, first_key + k, value);
        for (int64_t i = 0; i < s->value_width; i++)
            sums[i] += weight * value[i];
        total += weight;
    }
    for (int64_t i = 0; i < s->value_width; i++)
        rn_store_float(node->out[0]->type, call->out[0], rn_offset_of(at, s->out, 3) + i,
                       rn_gives_zeros(attrs->zeros, total) ? 0 : sums[i] / total);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    rn_attention_sizes s = rn_attention_measure(node);
    int64_t at[RN_MAX_RANK] = {0};
    do
        attend(node, call, &s, at);
    while (rn_next_index(&RN_SHAPE(s.batch, s.heads, s.queries), at));
    return RN_OK;
}

static double flops(const rn_node *node)
{
    rn_attention_sizes s = rn_attention_measure(node);
    return 2.0 * (double)(s.batch * s.heads * s.queries) * (double)s.keys *
           (double)(s.width + s.value_width);
}

const rn_op rn_op_attention = {
    .name = "attention",
    .attrs_size = sizeof(rn_attention_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
};

rn_value *rn_attention(rn_builder *b, rn_value *const in[RN_ATTENTION_INPUTS],
                       const rn_attention_attrs *attrs)
{
    bool fits = !b->graph->is_probe;
    for (int i = QUERY; i <= BIAS; i++)
        fits &= !in[i] || (rn_types_mix(in[i]->type, RN_F32) && rn_count(in[i]) > 0);
    if (!fits)
        return rn_spell_attention(b, in, attrs, NULL, NULL);
    return rn_emit(b, &rn_op_attention, attrs, in, RN_ATTENTION_INPUTS)->out[0];
}

/* ---- Spelled out ---- */

/* Where heads share keys, splits their axis in two, so that the products broadcast. Nothing then
 * stands between those and the softmax, which is how a matrix unit needs them. */
static rn_value *by_groups(rn_builder *b, rn_value *x, rn_value *const *in)
{
    int64_t groups = rn_dim(in[KEY], HEADS), heads = rn_dim(x, HEADS);
    if (groups == rn_dim(in[QUERY], HEADS))
        return x;
    groups = heads == 1 ? 1 : groups;
    return rn_reshape(
        b, x,
        RN_SHAPE(rn_dim(x, BATCH), groups, heads / groups, rn_dim(x, TOKENS), rn_dim(x, WIDTH)));
}

static rn_value *by_heads(rn_builder *b, rn_value *x, const rn_value *query)
{
    return rn_reshape(
        b, x, RN_SHAPE(rn_dim(query, BATCH), rn_dim(query, HEADS), rn_dim(x, -2), rn_dim(x, -1)));
}

static rn_value *keep_where(rn_builder *b, rn_value *mask, rn_value *x, double otherwise)
{
    return rn_select(b, mask, x, rn_scalar(b, x->type, otherwise));
}

/* The bias, with minus infinity outside the bounds; NULL if there is neither. */
static rn_value *bounded_bias(rn_builder *b, rn_value *const *in)
{
    if (!in[FROM] && !in[UNTIL])
        return in[BIAS];
    rn_value *keys = rn_iota(b, RN_I32, rn_dim(in[KEY], TOKENS));
    rn_value *late = in[FROM] ? rn_binary(b, RN_EXPR_LE, in[FROM], keys) : NULL;
    rn_value *early = in[UNTIL] ? rn_less(b, keys, in[UNTIL]) : NULL;
    rn_value *seen = late && early ? rn_binary(b, RN_EXPR_AND, late, early) : late ? late : early;
    return keep_where(b, seen, in[BIAS] ? in[BIAS] : rn_scalar_like(b, in[QUERY], 0), -INFINITY);
}

static rn_value *over_keys(rn_builder *b, rn_value *scores, rn_reduce_kind kind)
{
    return rn_reduce(b, scores, kind, rn_axis(scores->shape.rank - 1));
}

static rn_value *softmax_with_sinks(rn_builder *b, rn_value *scores, rn_value *sinks)
{
    rn_value *peak = rn_max(b, over_keys(b, scores, RN_REDUCE_MAX), sinks);
    rn_value *weights = rn_unary(b, RN_EXPR_EXP, rn_sub(b, scores, peak));
    rn_value *total = over_keys(b, weights, RN_REDUCE_SUM);
    return rn_div(b, weights, rn_add(b, total, rn_unary(b, RN_EXPR_EXP, rn_sub(b, sinks, peak))));
}

rn_value *rn_spell_attention(rn_builder *b, rn_value *const in[RN_ATTENTION_INPUTS],
                             const rn_attention_attrs *attrs, rn_value *sinks,
                             rn_value *steps[RN_SCORES_STEPS])
{
    rn_value *made[RN_SCORES_STEPS];
    check_inputs(b, in);

    /* Scores are float32 at least: before scaling, they would overflow a half. Passes see to that
     * on the way to a plain softmax, so there a matrix unit can read the query in halves. */
    rn_type wide = rn_compute_type(in[QUERY]->type);
    rn_value *x = sinks || steps || b->graph->is_probe ? rn_cast(b, in[QUERY], wide) : in[QUERY];
    x = rn_matmul(b, by_groups(b, x, in), by_groups(b, in[KEY], in), NULL,
                  &(rn_matmul_attrs){.transpose_b = true});
    x = rn_cast(b, x, wide);
    made[RN_SCORES_SCALED] = x = rn_with_scalar(b, RN_EXPR_MUL, x, attrs->scale);
    if (attrs->softcap > 0) {
        x = rn_unary(b, RN_EXPR_TANH, rn_with_scalar(b, RN_EXPR_DIV, x, attrs->softcap));
        x = rn_with_scalar(b, RN_EXPR_MUL, x, attrs->softcap);
    }
    made[RN_SCORES_CAPPED] = x;
    rn_value *bias = bounded_bias(b, in);
    bias = bias ? by_groups(b, bias, in) : NULL;
    made[RN_SCORES_BIASED] = x = bias ? rn_add(b, x, rn_cast(b, bias, x->type)) : x;
    if (sinks) {
        rn_require(b, rn_count(sinks) == 1 || rn_count(sinks) == rn_dim(in[QUERY], HEADS),
                   "each head needs one sink");
        sinks = by_groups(b, rn_along_axis(b, rn_cast(b, sinks, x->type), HEADS, 4), in);
    }
    x = sinks ? softmax_with_sinks(b, x, sinks) : rn_softmax(b, x, -1, false);
    if (attrs->zeros == RN_ZERO_NAN)
        x = rn_select(b, rn_binary(b, RN_EXPR_NE, x, x), rn_scalar(b, x->type, 0), x);
    made[RN_SCORES_WEIGHTS] = x;

    x = rn_cast(b, x, rn_compute_type(in[VALUE]->type));
    x = rn_cast(b, rn_matmul(b, x, by_groups(b, in[VALUE], in), NULL, NULL), in[QUERY]->type);
    if (attrs->zeros == RN_ZERO_BLIND) {
        rn_value *peak = over_keys(b, bias ? bias : made[RN_SCORES_BIASED], RN_REDUCE_MAX);
        rn_value *sees = rn_with_scalar(b, RN_EXPR_NE, peak, -INFINITY);
        x = keep_where(b, sees, x, 0);
        made[RN_SCORES_WEIGHTS] = keep_where(b, sees, made[RN_SCORES_WEIGHTS], 0);
    }
    for (int i = 0; steps && i < RN_SCORES_STEPS; i++)
        steps[i] = by_heads(b, made[i], in[QUERY]);
    x = by_heads(b, x, in[QUERY]);
    return attrs->tokens_first ? rn_move_axis(b, x, HEADS, TOKENS) : x;
}
