/* minifloat.h: the floats of eight bits or fewer. They round as RN_EXPR_CAST says. */
#ifndef RN_GRAPH_MINIFLOAT_H
#define RN_GRAPH_MINIFLOAT_H

#include "graph/type.h"

double rn_minifloat_decode(rn_type type, uint8_t code);

/* RN_F8_E8M0 has neither sign nor zero, and takes the nearest magnitude, ties upward. RN_F4_E2M1
 * has no NaN, and takes a zero for it. */
uint8_t rn_minifloat_encode(rn_type type, double value);

#endif
