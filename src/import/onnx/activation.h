/* activation.h: activations that an operator names in an attribute. */
#ifndef RN_IMPORT_ONNX_ACTIVATION_H
#define RN_IMPORT_ONNX_ACTIVATION_H

#include "graph/builder.h"

typedef enum {
    RN_ONNX_RELU,
    RN_ONNX_TANH,
    RN_ONNX_SIGMOID,
    RN_ONNX_AFFINE,
    RN_ONNX_LEAKY_RELU,
    RN_ONNX_THRESHOLDED_RELU,
    RN_ONNX_SCALED_TANH,
    RN_ONNX_HARD_SIGMOID,
    RN_ONNX_ELU,
    RN_ONNX_SOFTSIGN,
    RN_ONNX_SOFTPLUS,
    RN_ONNX_CLIP,
} rn_onnx_activation_kind;

typedef struct {
    rn_onnx_activation_kind kind;
    int parameter_count; /* 0; 1 for alpha; 2 for alpha and beta */
    float alpha, beta;
} rn_onnx_activation;

/* With its default parameters. Letter case does not matter. */
rn_onnx_activation rn_onnx_activation_named(rn_builder *b, const char *name);

rn_value *rn_onnx_activate(rn_builder *b, rn_value *x, rn_onnx_activation activation);

#endif
