/* conv.h: grouped convolution and its transpose, channels-last. Both take an epilogue.
 *
 * Inputs: x [N, spatial..., C]; weights [M, taps..., C / groups]; a bias [M] or NULL. Output
 * channel m belongs to group m / (M / groups). The result is [N, spatial..., M].
 *
 * Types are as for matmul. Padding stands for real zero, that is for x_zero. */
#ifndef RN_OPS_CONV_H
#define RN_OPS_CONV_H

#include "ops/window.h"

typedef struct {
    rn_window window; /* its sizes equal the weights' */
    int64_t groups;
    int32_t x_zero, weight_zero;
    rn_type sum_type; /* for integers; RN_TYPE_UNKNOWN means RN_I32 */
} rn_conv_attrs;

extern const rn_op rn_op_conv, rn_op_deconv;

/* Padding is never negative. */
rn_value *rn_conv(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias,
                  const rn_conv_attrs *attrs);

/* Input position i and tap t add to output position i * stride + t * dilation - before. An axis has
 * (extent - 1) * stride + span - before - after outputs, so negative padding extends it. */
rn_value *rn_deconv(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias,
                    const rn_conv_attrs *attrs);

#endif
