/* pool.h: combines each window of x [N, spatial..., C], channel by channel. Takes an epilogue. */
#ifndef RN_OPS_POOL_H
#define RN_OPS_POOL_H

#include "ops/window.h"

typedef enum {
    RN_POOL_MAX,  /* any number; padding never wins; NaN propagates; no element gives the lowest
                     value */
    RN_POOL_MEAN, /* floats; a divisor of 0 gives 0 */
    RN_POOL_SUM,  /* floats, or integers, which give RN_I32 */
} rn_pool_kind;

typedef struct {
    rn_pool_kind kind;
    rn_window window; /* padding is never negative */

    /* MEAN divides by the number of taps that fall on the input or on this much of the padding next
     * to it. */
    int64_t counted_before[RN_MAX_SPATIAL], counted_after[RN_MAX_SPATIAL];
} rn_pool_attrs;

extern const rn_op rn_op_pool;

rn_value *rn_pooling(rn_builder *b, rn_value *x, const rn_pool_attrs *attrs);

#endif
