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
    bool channels_first; /* for the core operator only: past and present are [B, C, P] */
} rn_causal_conv_attrs;

enum {
    RN_CAUSAL_X,       /* [B, T, C] */
    RN_CAUSAL_WEIGHTS, /* [C, K] */
    RN_CAUSAL_PAST,    /* [B, P, C], where P >= H; NULL for H zeros */
    RN_CAUSAL_BIAS,    /* [C] or NULL */
    RN_CAUSAL_INPUT_COUNT
};

/* Returns y, in x's shape and type, and sets *present, in the past's. It is spelled out as concat,
 * conv and slice, which stream as they are. */
rn_value *rn_causal_conv(rn_builder *b, rn_value *const in[RN_CAUSAL_INPUT_COUNT],
                         const rn_causal_conv_attrs *attrs, rn_value **present);

/* The same as one operator, which a pass makes of the above where P is small. Its weights are
 * [K, C], and it needs a past. Outputs: y, and the present, which may be the past's bytes. */
extern const rn_op rn_op_causal_conv;

#define RN_CAUSAL_MAX_PAST 15

enum { RN_CAUSAL_Y, RN_CAUSAL_PRESENT };

typedef struct {
    int64_t batch, tokens, channels, taps;
    int64_t kept;                         /* P */
    int64_t unread;                       /* P - H */
    int64_t token_stride, channel_stride; /* in the past and the present */
} rn_causal_sizes;

rn_causal_sizes rn_causal_sizes_of(const rn_node *node);

#endif
