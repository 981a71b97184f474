/* activation.c: activations by name. */
#include "import/onnx/activation.h"

#include <math.h>

#include "import/onnx/operators.h"
#include "ops/formulas.h"

static bool same_letters(const char *name, const char *lower_case)
{
    enum { CASE_BIT = 'a' - 'A' };
    while (*lower_case && (*name | CASE_BIT) == *lower_case) {
        name++;
        lower_case++;
    }
    return !*name && !*lower_case;
}

rn_onnx_activation rn_onnx_activation_named(rn_builder *b, const char *name)
{
    static const struct {
        const char *name;
        rn_onnx_activation activation;
    } known[] = {
        {"relu", {RN_ONNX_RELU}},
        {"tanh", {RN_ONNX_TANH}},
        {"sigmoid", {RN_ONNX_SIGMOID}},
        {"affine", {RN_ONNX_AFFINE, 2, 1, 0}},
        {"leakyrelu", {RN_ONNX_LEAKY_RELU, 1, 0.01f}},
        {"thresholdedrelu", {RN_ONNX_THRESHOLDED_RELU, 1, 1}},
        {"scaledtanh", {RN_ONNX_SCALED_TANH, 2, 1, 1}},
        {"hardsigmoid", {RN_ONNX_HARD_SIGMOID, 2, 0.2f, 0.5f}},
        {"elu", {RN_ONNX_ELU, 1, 1}},
        {"softsign", {RN_ONNX_SOFTSIGN}},
        {"softplus", {RN_ONNX_SOFTPLUS}},
        {"clip", {RN_ONNX_CLIP, 2, -INFINITY, INFINITY}},
    };
    for (size_t i = 0; i < RN_COUNT_OF(known); i++)
        if (same_letters(name, known[i].name))
            return known[i].activation;
    rn_refuse(b, "the activation '%s' is not supported", name);
}

rn_value *rn_onnx_activate(rn_builder *b, rn_value *x, rn_onnx_activation activation)
{
    double alpha = activation.alpha, beta = activation.beta;
    switch (activation.kind) {
    case RN_ONNX_RELU:
        return rn_clamp(b, x, 0, INFINITY);
    case RN_ONNX_TANH:
        return rn_unary(b, RN_EXPR_TANH, x);
    case RN_ONNX_SIGMOID:
        return rn_unary(b, RN_EXPR_SIGMOID, x);
    case RN_ONNX_AFFINE:
        return rn_with_scalar(b, RN_EXPR_ADD, rn_with_scalar(b, RN_EXPR_MUL, x, alpha), beta);
    case RN_ONNX_LEAKY_RELU:
        return rn_prelu(b, x, rn_scalar_like(b, x, alpha));
    case RN_ONNX_THRESHOLDED_RELU:
        return rn_onnx_keep_where(b, rn_less(b, rn_scalar_like(b, x, alpha), x), x, 0);
    case RN_ONNX_SCALED_TANH:
        x = rn_unary(b, RN_EXPR_TANH, rn_with_scalar(b, RN_EXPR_MUL, x, beta));
        return rn_with_scalar(b, RN_EXPR_MUL, x, alpha);
    case RN_ONNX_HARD_SIGMOID:
        return rn_hard_sigmoid(b, x, alpha, beta);
    case RN_ONNX_ELU:
        return rn_elu(b, x, alpha);
    case RN_ONNX_SOFTSIGN:
        return rn_div(b, x, rn_with_scalar(b, RN_EXPR_ADD, rn_unary(b, RN_EXPR_ABS, x), 1));
    case RN_ONNX_SOFTPLUS:
        return rn_softplus(b, x);
    case RN_ONNX_CLIP:
        break;
    }
    return rn_clamp(b, x, alpha, beta);
}
