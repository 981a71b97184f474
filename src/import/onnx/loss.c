/* loss.c: the classification losses. */
#include "import/onnx/operators.h"

#include "ops/copy.h"
#include "ops/indexing.h"
#include "ops/map.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/softmax.h"

static rn_value *sum_all(rn_builder *b, rn_value *x)
{
    return rn_onnx_scalar(b, rn_reduce(b, x, RN_REDUCE_SUM, rn_axes_range(0, x->shape.rank)));
}

/* `logs` is [N, classes, ...], and `targets` the same without the classes. */
static rn_value *negative_log_likelihood(rn_builder *b, const rn_source_node *node, rn_value *logs,
                                         rn_value *targets, rn_value *class_weights)
{
    enum { MEAN, SUM, NONE };
    static const char *const reductions[] = {"mean", "sum", "none", NULL};
    int reduction = rn_attr_choice(b, node, "reduction", reductions);
    rn_value *counted = NULL;
    if (rn_attr_find(node, "ignore_index")) {
        rn_value *ignored = rn_scalar_int(b, RN_I64, rn_attr_int(b, node, "ignore_index", 0));
        counted = rn_binary(b, RN_EXPR_NE, rn_cast(b, targets, RN_I64), ignored);
        targets = rn_onnx_keep_where(b, counted, targets, 0);
    }
    rn_value *picked = rn_gather_elements(b, logs, rn_unsqueeze(b, targets, rn_axis(1)), 1);
    rn_value *weights = class_weights ? rn_gather(b, rn_onnx_widen(b, class_weights), targets, 0, 0)
                                      : rn_from_shape(rn_fill(b, logs->type, targets->shape, 1));
    rn_value *losses =
        rn_mul(b, rn_unary(b, RN_EXPR_NEG, rn_squeeze(b, picked, rn_axis(1))), weights);
    if (counted) {
        losses = rn_onnx_keep_where(b, counted, losses, 0);
        weights = rn_onnx_keep_where(b, counted, weights, 0);
    }
    if (reduction == NONE)
        return losses;
    return reduction == SUM ? sum_all(b, losses)
                            : rn_div(b, sum_all(b, losses), sum_all(b, weights));
}

enum { OF_LOGARITHMS, OF_SCORES };

static void lower_loss(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_onnx_check_rank(b, in[0], "the input", 2, RN_MAX_RANK);
    rn_value *logs = rn_onnx_widen(b, in[0]);
    if (rn_onnx_variant(node) == OF_SCORES) {
        logs = rn_softmax(b, logs, 1, true);
        out[1] = rn_cast(b, logs, in[0]->type);
    }
    out[0] = rn_cast(b, negative_log_likelihood(b, node, logs, in[1], in[2]), in[0]->type);
}

const rn_onnx_op rn_onnx_loss_ops[] = {
    {"NegativeLogLikelihoodLoss", 12, {2, 3}, lower_loss, OF_LOGARITHMS},
    {"SoftmaxCrossEntropyLoss", 12, {2, 3}, lower_loss, OF_SCORES},
    {0},
};
