/* pad.h: extends a tensor of any type at the ends of its axes.
 *
 * Inputs: x; for RN_PAD_CONSTANT one element of x's type, else NULL. */
#ifndef RN_OPS_PAD_H
#define RN_OPS_PAD_H

#include "graph/builder.h"

typedef enum {
    RN_PAD_CONSTANT,
    RN_PAD_EDGE,      /* a a | a b c */
    RN_PAD_REFLECT,   /* c b | a b c, bouncing as often as needed */
    RN_PAD_SYMMETRIC, /* b a | a b c, likewise */
    RN_PAD_WRAP,      /* b c | a b c */
} rn_pad_mode;

typedef struct {
    rn_pad_mode mode;
    int64_t before[RN_MAX_RANK], after[RN_MAX_RANK]; /* never negative in a node */
} rn_pad_attrs;

extern const rn_op rn_op_pad;

/* The input position that stands at `position`, which may lie beyond either end of an axis of
 * `extent`; -1 for the constant. */
int64_t rn_pad_source(rn_pad_mode mode, int64_t position, int64_t extent);

/* A negative amount crops first. A NULL `fill` means zero. */
rn_value *rn_pad(rn_builder *b, rn_value *x, const rn_pad_attrs *attrs, rn_value *fill);

#endif
