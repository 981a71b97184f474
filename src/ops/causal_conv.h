/* causal_conv.h: a depthwise convolution over tokens that carries its last inputs to the next call.
 *
 * With p = concat(past, x) along the tokens and H = (K - 1) * dilation:
 *
 *     y[t] = bias + the sum over j of weights[j] * p[P - H + t + j * dilation], then perhaps SiLU
 *     present = the last P tokens of p */
#ifndef RN_OPS_CAUSAL_CONV_H
#define RN_OPS_CAUSAL_CONV_H

#include "graph/builder.h"

typedef struct {
    int64_t dilation;
    bool silu;
} rn_causal_conv_attrs;

enum {
    RN_CAUSAL_X,       /* [B, T, C] */
    RN_CAUSAL_WEIGHTS, /* [C, K] */
    RN_CAUSAL_PAST,    /* [B, P, C], where P >= H; NULL for H zeros */
    RN_CAUSAL_BIAS,    /* [C] or NULL */
    RN_CAUSAL_INPUT_COUNT
};

/* Returns y, in x's shape and type, and sets *present. It is spelled out as concat, conv and slice,
 * which stream as they are. */
rn_value *rn_causal_conv(rn_builder *b, rn_value *const in[RN_CAUSAL_INPUT_COUNT],
                         const rn_causal_conv_attrs *attrs, rn_value **present);

#endif
