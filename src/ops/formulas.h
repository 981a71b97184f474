/* formulas.h: elementwise functions that several formats share, spelled out as maps. */
#ifndef RN_OPS_FORMULAS_H
#define RN_OPS_FORMULAS_H

#include "ops/map.h"

/* min(max(x, low), high); an infinite bound is left out. */
rn_value *rn_clamp(rn_builder *b, rn_value *x, double low, double high);

/* x < 0 ? x * slope : x */
rn_value *rn_prelu(rn_builder *b, rn_value *x, rn_value *slope);

/* x < 0 ? alpha * (exp(x) - 1) : x */
rn_value *rn_elu(rn_builder *b, rn_value *x, double alpha);

/* clamp(alpha * x + beta, 0, 1) */
rn_value *rn_hard_sigmoid(rn_builder *b, rn_value *x, double alpha, double beta);
rn_value *rn_hard_swish(rn_builder *b, rn_value *x);

/* log(1 + exp(x)), without overflow. */
rn_value *rn_softplus(rn_builder *b, rn_value *x);
rn_value *rn_gelu(rn_builder *b, rn_value *x, bool tanh_form);

/* Division that rounds toward minus infinity, and its remainder, which has the divisor's sign. For
 * floats and integers. */
rn_value *rn_floor_div(rn_builder *b, rn_value *x, rn_value *y);
rn_value *rn_floor_mod(rn_builder *b, rn_value *x, rn_value *y);

/* Rounds a float to the nearest integer, ties away from zero. */
rn_value *rn_round_away(rn_builder *b, rn_value *x);

#endif
