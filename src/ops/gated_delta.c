/* gated_delta.c: the gated delta rule, one value head after the other. */
#include "ops/gated_delta.h"

#include <inttypes.h>
#include <math.h>

#include "ops/products.h"
#include "ops/rules.h"

enum { BATCH, TOKENS, HEADS, WIDTH };

#define FLOPS_PER_STATE_ELEMENT 7

rn_delta_sizes rn_delta_sizes_of(const rn_node *node)
{
    const rn_value *q = node->in[RN_DELTA_QUERY], *v = node->in[RN_DELTA_VALUE];
    const rn_value *decay = node->in[RN_DELTA_DECAY];
    rn_delta_sizes n = {.batch = rn_dim(v, BATCH),
                        .tokens = rn_dim(v, TOKENS),
                        .query_heads = rn_dim(q, HEADS),
                        .key_heads = rn_dim(node->in[RN_DELTA_KEY], HEADS),
                        .value_heads = rn_dim(v, HEADS),
                        .output_heads = rn_max_i64(rn_dim(q, HEADS), rn_dim(v, HEADS)),
                        .key_width = rn_dim(q, WIDTH),
                        .value_width = rn_dim(v, WIDTH)};
    if (decay)
        n.decay_width = decay->shape.rank > WIDTH ? n.key_width : 1;
    return n;
}

static void check_heads(rn_builder *b, const rn_delta_sizes *n)
{
    rn_require(b, n->key_width >= 1 && n->value_width >= 1, "a head's width is 0");
    rn_require(b,
               n->query_heads >= 1 && n->key_heads >= 1 && n->value_heads >= 1 &&
                   n->value_heads % n->key_heads == 0 && n->output_heads % n->query_heads == 0 &&
                   n->output_heads % n->value_heads == 0,
               "cannot pair %" PRId64 " query, %" PRId64 " key and %" PRId64 " value heads",
               n->query_heads, n->key_heads, n->value_heads);
}

static void infer(rn_builder *b, rn_node *node)
{
    static const char *const names[] = {"the query", "the key",   "the value",
                                        "the state", "the decay", "beta"};
    const rn_gated_delta_attrs *attrs = node->attrs;
    rn_value *const *in = node->in;
    rn_expect_inputs(b, node, RN_DELTA_STATE + 1, RN_DELTA_INPUT_COUNT);
    rn_expect_float(b, names[RN_DELTA_QUERY], in[RN_DELTA_QUERY]);
    for (int i = 0; i <= RN_DELTA_STATE; i++)
        rn_expect_rank(b, names[i], in[i], 4);
    rn_require(b, attrs->query_norm.epsilon >= 0 && attrs->key_norm.epsilon >= 0,
               "an epsilon is negative");

    rn_delta_sizes n = rn_delta_sizes_of(node);
    check_heads(b, &n);
    rn_shape shapes[] = {
        RN_SHAPE(n.batch, n.tokens, n.query_heads, n.key_width),
        RN_SHAPE(n.batch, n.tokens, n.key_heads, n.key_width),
        RN_SHAPE(n.batch, n.tokens, n.value_heads, n.value_width),
        RN_SHAPE(n.batch, n.value_heads, n.key_width, n.value_width),
        RN_SHAPE(n.batch, n.tokens, n.value_heads, n.key_width),
        RN_SHAPE(n.batch, n.tokens, n.value_heads),
    };
    if (in[RN_DELTA_DECAY] && in[RN_DELTA_DECAY]->shape.rank <= WIDTH)
        shapes[RN_DELTA_DECAY] = shapes[RN_DELTA_BETA];
    rn_type type = in[RN_DELTA_QUERY]->type, state_type = in[RN_DELTA_STATE]->type;
    for (int i = 0; i < RN_DELTA_INPUT_COUNT; i++) {
        if (in[i]) {
            rn_expect_type(b, names[i], in[i], type);
            rn_expect_shape(b, names[i], in[i], shapes[i]);
        }
    }

    rn_add_output(b, node, type, RN_SHAPE(n.batch, n.tokens, n.output_heads, n.value_width));
    rn_add_output(b, node, state_type, shapes[RN_DELTA_STATE]);
    if (attrs->keeps_states)
        rn_add_output(b, node, state_type,
                      RN_SHAPE(n.batch, n.tokens, n.value_heads, n.key_width, n.value_width));
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_gated_delta_attrs *attrs = node->attrs;
    rn_text_printf(text, "scale=%.17g%s%s", attrs->scale, attrs->beta_is_logit ? " sigmoid" : "",
                   attrs->keeps_states ? " keeps_states" : "");
    if (attrs->query_norm.applies)
        rn_text_printf(text, " query_norm=%.17g", attrs->query_norm.epsilon);
    if (attrs->key_norm.applies)
        rn_text_printf(text, " key_norm=%.17g", attrs->key_norm.epsilon);
}

/* One value head's work. `keyed` has an element for each row of the state, `sums` for each column.
 */
typedef struct {
    const rn_node *node;
    const rn_call *call;
    rn_delta_sizes n;
    double *state, *keyed, *sums;
} head_work;

static size_t scratch_bytes(const rn_node *node)
{
    rn_delta_sizes n = rn_delta_sizes_of(node);
    return rn_wide_bytes(n.key_width * n.value_width + n.key_width + n.value_width);
}

static double element(const head_work *w, int input, int64_t index)
{
    return rn_load_float(w->node->in[input]->type, w->call->in[input], index);
}

static void store(const head_work *w, int output, int64_t row, int64_t width, const double *from)
{
    rn_type type = w->node->out[output]->type;
    rn_convert(type, rn_element(type, w->call->out[output], row * width), RN_F64, from, width);
}

/* Reads a query or a key into `keyed`, times `scale`, and leaves its product with S in `sums`. */
static void recall(const head_work *w, int input, int64_t row, rn_unit_length norm, double scale)
{
    int64_t rows = w->n.key_width, columns = w->n.value_width;
    double squares = norm.epsilon;
    for (int64_t i = 0; i < rows; i++) {
        w->keyed[i] = element(w, input, row * rows + i);
        squares += w->keyed[i] * w->keyed[i];
    }
    if (norm.applies)
        scale = squares == 0 ? 0 : scale / sqrt(squares);
    for (int64_t j = 0; j < columns; j++)
        w->sums[j] = 0;
    for (int64_t i = 0; i < rows; i++) {
        w->keyed[i] *= scale;
        for (int64_t j = 0; j < columns; j++)
            w->sums[j] += w->keyed[i] * w->state[i * columns + j];
    }
}

/* `row` counts the value heads of all tokens. */
static void take_token(const head_work *w, int64_t row)
{
    const rn_gated_delta_attrs *attrs = w->node->attrs;
    const rn_delta_sizes *n = &w->n;
    int64_t columns = n->value_width;
    for (int64_t i = 0; n->decay_width && i < n->key_width; i++) {
        double kept = exp(element(w, RN_DELTA_DECAY, row * n->decay_width + i % n->decay_width));
        for (int64_t j = 0; j < columns; j++)
            w->state[i * columns + j] *= kept;
    }

    recall(w, RN_DELTA_KEY, row / (n->value_heads / n->key_heads), attrs->key_norm, 1);
    for (int64_t j = 0; j < columns; j++) {
        double update = element(w, RN_DELTA_VALUE, row * columns + j);
        if (w->node->in[RN_DELTA_BETA]) {
            double beta = element(w, RN_DELTA_BETA, row);
            update = (attrs->beta_is_logit ? rn_sigmoid(beta) : beta) * (update - w->sums[j]);
        }
        for (int64_t i = 0; i < n->key_width; i++)
            w->state[i * columns + j] += w->keyed[i] * update;
    }
    if (attrs->keeps_states)
        store(w, RN_DELTA_EVERY_STATE, row, n->key_width * columns, w->state);

    int64_t readers = n->output_heads / n->value_heads;
    for (int64_t output = row * readers; output < (row + 1) * readers; output++) {
        recall(w, RN_DELTA_QUERY, output / (n->output_heads / n->query_heads), attrs->query_norm,
               attrs->scale);
        store(w, RN_DELTA_OUTPUT, output, columns, w->sums);
    }
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    rn_delta_sizes n = rn_delta_sizes_of(node);
    int64_t size = n.key_width * n.value_width, heads = n.value_heads;
    double *space = call->scratch;
    head_work w = {node, call, n, space, space + size, space + size + n.key_width};
    for (int64_t state = 0; state < n.batch * heads; state++) {
        for (int64_t i = 0; i < size; i++)
            w.state[i] = element(&w, RN_DELTA_STATE, state * size + i);
        for (int64_t t = 0; t < n.tokens; t++)
            take_token(&w, (state / heads * n.tokens + t) * heads + state % heads);
        store(&w, RN_DELTA_LAST_STATE, state, size, w.state);
    }
    return RN_OK;
}

static double flops(const rn_node *node)
{
    return FLOPS_PER_STATE_ELEMENT * (double)rn_count(node->in[RN_DELTA_STATE]) *
           (double)rn_dim(node->in[RN_DELTA_VALUE], TOKENS);
}

static int updated_input(const rn_node *node, int output)
{
    (void)node;
    return output == RN_DELTA_LAST_STATE ? RN_DELTA_STATE : -1;
}

const rn_op rn_op_gated_delta = {
    .name = "gated_delta",
    .attrs_size = sizeof(rn_gated_delta_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
    .flops = flops,
    .updated_input = updated_input,
};

rn_node *rn_gated_delta(rn_builder *b, rn_value *const in[RN_DELTA_INPUT_COUNT],
                        const rn_gated_delta_attrs *attrs)
{
    return rn_emit(b, &rn_op_gated_delta, attrs, in, RN_DELTA_INPUT_COUNT);
}
