/* causal_conv.c: conv(concat(past, x)) and slice(concat(past, x)) become one operator, so that a
 * step of decoding is one kernel and updates its state in place. */
#include "ops/causal_conv.h"

#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/reshape.h"
#include "passes/match.h"
#include "passes/pass.h"

enum { BATCH, TOKENS, CHANNELS };

/* Whether the node copies the last tokens of its input, and nothing else. */
static bool takes_last_tokens(const rn_node *node)
{
    if (!node || node->op != &rn_op_copy)
        return false;
    const rn_copy_attrs *copy = node->attrs;
    for (int k = 0; k < copy->shape.rank; k++) {
        int64_t left_out = rn_dim(node->in[0], k) - copy->shape.dims[k];
        if (copy->axis[k] != k || copy->step[k] != 1 || copy->start[k] != left_out ||
            (k != TOKENS && left_out != 0))
            return false;
    }
    return true;
}

/* The concat(past, x) that the node convolves channel by channel, to one result for each token of
 * x; else NULL. */
static const rn_node *concat_under(const rn_node *conv)
{
    if (conv->op != &rn_op_conv || conv->expr.count > 0 || conv->out[0]->constant)
        return NULL;
    const rn_conv_attrs *attrs = conv->attrs;
    const rn_window_axis *axis = &attrs->window.axes[0];
    const rn_value *joined = conv->in[0];
    if (takes_last_tokens(joined->producer))
        joined = joined->producer->in[0];
    const rn_node *concat = rn_made_by(joined, &rn_op_concat);
    bool matches = concat && concat->in_count == 2 && attrs->window.rank == 1 &&
                   ((const rn_concat_attrs *)concat->attrs)->axis == TOKENS &&
                   rn_type_is_float(joined->type) && attrs->groups == rn_dim(joined, CHANNELS) &&
                   axis->stride == 1 && axis->before == 0 && axis->after == 0 &&
                   rn_same_form(concat->in[1], conv->out[0]) && rn_count(conv->out[0]) > 0 &&
                   rn_dim(concat->in[0], TOKENS) <= RN_CAUSAL_MAX_PAST &&
                   axis->dilation <= RN_CAUSAL_MAX_PAST;
    return matches ? concat : NULL;
}

/* The result of a cast to another float width that is all that reads `x`; else `x`. */
static rn_value *after_cast(rn_value *x)
{
    rn_value *next = rn_used_once(x) ? x->users[0]->out[0] : NULL;
    return next && rn_computed_by(next, RN_EXPR_CAST) && rn_types_mix(x->type, next->type) ? next
                                                                                           : x;
}

/* y * sigmoid(y), in y's type, if nothing else reads y; else NULL. */
static rn_value *silu_of(rn_value *y)
{
    const rn_value *wide = after_cast(y);
    if (wide->user_count != 2 || wide->is_output)
        return NULL;
    for (int i = 0; i < 2; i++) {
        const rn_value *gate = wide->users[i]->out[0];
        const rn_node *mul = wide->users[1 - i];
        if (rn_computed_by(gate, RN_EXPR_SIGMOID) && rn_used_once(gate) && gate->users[0] == mul &&
            rn_computed_by(mul->out[0], RN_EXPR_MUL)) {
            rn_value *result = wide == y ? mul->out[0] : after_cast(mul->out[0]);
            return rn_same_form(result, y) ? result : NULL;
        }
    }
    return NULL;
}

/* Weights that derive from the present would close a cycle. */
static bool precedes(const rn_value *value, const rn_node *node)
{
    return !value || value->constant || !value->producer || value->producer->id < node->id;
}

static void join(rn_builder *b, const rn_node *conv, const rn_node *concat)
{
    rn_value *past = concat->in[0], *silu = silu_of(conv->out[0]);
    const rn_node *transpose = past->producer;
    const rn_copy_attrs *order = rn_is_transpose(transpose) ? transpose->attrs : NULL;
    rn_causal_conv_attrs attrs = {
        ((const rn_conv_attrs *)conv->attrs)->window.axes[0].dilation, silu != NULL,
        order && order->axis[BATCH] == BATCH && order->axis[TOKENS] == CHANNELS};
    b->name = conv->name;
    rn_value *in[] = {concat->in[1], rn_move_axis(b, rn_squeeze(b, conv->in[1], rn_axis(2)), 0, 1),
                      attrs.channels_first ? transpose->in[0] : past, conv->in[2]};
    const rn_node *node = rn_emit(b, &rn_op_causal_conv, &attrs, in, RN_CAUSAL_INPUT_COUNT);
    (silu ? silu : conv->out[0])->replacement = node->out[RN_CAUSAL_Y];

    rn_value *present = node->out[RN_CAUSAL_PRESENT];
    if (attrs.channels_first)
        present = rn_move_axis(b, present, CHANNELS, TOKENS);
    const rn_value *joined = concat->out[0];
    for (int i = 0; i < joined->user_count; i++) {
        rn_value *slice = joined->users[i]->out[0];
        if (takes_last_tokens(joined->users[i]) && rn_same_form(slice, present) &&
            slice != conv->in[0])
            slice->replacement = present;
    }
}

void rn_join_causal_convs(rn_pass *pass)
{
    const rn_graph *graph = pass->b->graph;
    int count = graph->node_count;
    for (int n = 0; n < count; n++) {
        const rn_node *conv = graph->nodes[n], *concat = concat_under(conv);
        if (concat && precedes(conv->in[1], concat) && precedes(conv->in[2], concat))
            join(pass->b, conv, concat);
    }
    if (graph->node_count > count)
        rn_finish_edits(pass);
}
