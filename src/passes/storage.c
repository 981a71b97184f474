/* storage.c: chooses the width in which each float tensor is stored.
 *
 * Halves are for activations: what flows from one layer (a conv, deconv, matmul or pool) to the
 * next, and what a layer reads. All else keeps its range and precision: the tail after the last
 * layer, masks, scores on their way to a softmax, and numbers that become positions or angles.
 * In a model that is declared in halves, those scores and numbers are widened. */
#include "ops/attention.h"
#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "ops/ring.h"
#include "ops/softmax.h"
#include "passes/match.h"
#include "passes/pass.h"

/* What is known of a value. A view hands all of its marks to the value that it shows. */
enum {
    PINNED = 1 << 0, /* its type is part of the graph's interface, or its bits are reinterpreted */
    READ_BY_LAYER = 1 << 1,
    LEADS_TO_LAYER = 1 << 2,
    DELICATE = 1 << 3, /* it leads to work that a half's range or precision would spoil */
    ACTIVATION = 1 << 4,
};

static bool is_layer(const rn_node *node)
{
    return node->op == &rn_op_conv || node->op == &rn_op_deconv || node->op == &rn_op_matmul ||
           node->op == &rn_op_pool || node->op == &rn_op_attention;
}

/* Whether the node is one of those that lie between layers. */
static bool carries_activations(const rn_node *node)
{
    static const rn_op *const ops[] = {
        &rn_op_map,    &rn_op_copy, &rn_op_reshape, &rn_op_concat,  &rn_op_pad,      &rn_op_gather,
        &rn_op_resize, &rn_op_norm, &rn_op_reduce,  &rn_op_softmax, &rn_op_ring_read};
    for (size_t i = 0; i < RN_COUNT_OF(ops); i++)
        if (node->op == ops[i])
            return true;
    return false;
}

static bool reinterprets(const rn_node *node)
{
    return node->op == &rn_op_reshape &&
           ((const rn_reshape_attrs *)node->attrs)->type != RN_TYPE_UNKNOWN;
}

static bool is_delicate_term(const rn_term *term)
{
    switch (term->op) {
    case RN_EXPR_CAST:
        return rn_type_is_integer(term->cast_to);
    case RN_EXPR_FLOOR:
    case RN_EXPR_CEIL:
    case RN_EXPR_TRUNC:
    case RN_EXPR_ROUND:
    case RN_EXPR_REM:
    case RN_EXPR_SIN:
    case RN_EXPR_COS:
    case RN_EXPR_TAN:
    case RN_EXPR_SQRT: /* of sums of squares */
    case RN_EXPR_LOG:
        return true;
    default:
        return false;
    }
}

static bool is_delicate(const rn_expr *expr)
{
    for (int t = 0; t < expr->count; t++)
        if (is_delicate_term(&expr->terms[t]))
            return true;
    return false;
}

/* The marks that a node gives to its input number `i`, from those of its result. */
static int marks_for_input(const rn_node *node, int i, int result)
{
    if (rn_is_view(node))
        return reinterprets(node) ? PINNED : result;
    if (node->op == &rn_op_attention && i >= RN_ATTENTION_BIAS)
        return DELICATE;
    bool fills_halves = node->op == &rn_op_ring_write && node->out[0]->type == RN_F16;
    if (i < node->own_count && (is_layer(node) || fills_halves))
        return READ_BY_LAYER | LEADS_TO_LAYER;
    if ((i < node->own_count && node->op == &rn_op_softmax) ||
        (i >= node->own_count && is_delicate(&node->expr)))
        return DELICATE;
    bool passes_on =
        rn_type_is_float(node->out[0]->type) && (is_layer(node) || carries_activations(node));
    return passes_on ? result & (LEADS_TO_LAYER | DELICATE) : 0;
}

static void mark_from_outputs(const rn_graph *graph, uint8_t *marks)
{
    for (int i = 0; i < graph->output_count; i++)
        marks[graph->outputs[i]->id] |= PINNED;
    for (int n = graph->node_count - 1; n >= 0; n--) {
        const rn_node *node = graph->nodes[n];
        for (int i = 0; i < node->in_count && !node->out[0]->constant; i++)
            if (node->in[i])
                marks[node->in[i]->id] |= marks_for_input(node, i, marks[node->out[0]->id]);
    }
}

static bool is_sum(const rn_node *node)
{
    if (node->op != &rn_op_reduce)
        return false;
    rn_reduce_kind kind = ((const rn_reduce_attrs *)node->attrs)->kind;
    return kind == RN_REDUCE_SUM || kind == RN_REDUCE_PRODUCT;
}

static bool makes_activation(const rn_node *node, const uint8_t *marks)
{
    if (is_layer(node))
        return true;
    if (!carries_activations(node) || is_sum(node))
        return false;
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && (marks[node->in[i]->id] & ACTIVATION))
            return true;
    return marks[node->out[0]->id] & READ_BY_LAYER;
}

static rn_type chosen_type(rn_type type, int marks, rn_storage storage)
{
    if (marks & PINNED)
        return type;
    if (type == RN_F16 || type == RN_BF16) {
        bool gains = (marks & DELICATE) && !(marks & READ_BY_LAYER);
        return storage == RN_STORE_WIDE || gains ? RN_F32 : type;
    }
    bool fits = (marks & ACTIVATION) && (marks & LEADS_TO_LAYER) && !(marks & DELICATE);
    return storage == RN_STORE_HALF && type == RN_F32 && fits ? RN_F16 : type;
}

void rn_choose_storage(rn_pass *pass, rn_storage storage)
{
    const rn_graph *graph = pass->b->graph;
    uint8_t *marks = RN_SCRATCH(pass, uint8_t, graph->value_count);
    mark_from_outputs(graph, marks);

    for (int n = 0; n < graph->node_count; n++) {
        const rn_node *node = graph->nodes[n];
        if (node->out[0]->constant)
            continue;
        if (makes_activation(node, marks))
            marks[node->out[0]->id] |= ACTIVATION;
        if (!rn_is_view(node)) {
            for (int i = 0; i < node->out_count; i++)
                node->out[i]->type =
                    chosen_type(node->out[i]->type, marks[node->out[i]->id], storage);
        } else if (!reinterprets(node)) {
            node->out[0]->type = node->in[0]->type;
        }
    }
}
