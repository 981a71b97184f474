/* scatter.h: a copy of a matrix with some rows updated, one update after the other.
 *
 * Inputs: x [rows, inner]; indices [count], as for gather; updates [count, inner] of x's type. */
#ifndef RN_OPS_SCATTER_H
#define RN_OPS_SCATTER_H

#include "graph/builder.h"

typedef enum {
    RN_SCATTER_REPLACE, /* any type; the last update of a row wins */
    RN_SCATTER_ADD,
    RN_SCATTER_MUL,
    RN_SCATTER_MIN,
    RN_SCATTER_MAX,
} rn_scatter_kind;

typedef struct {
    rn_scatter_kind kind;
} rn_scatter_attrs;

extern const rn_op rn_op_scatter;

rn_value *rn_scatter(rn_builder *b, rn_value *x, rn_value *indices, rn_value *updates,
                     rn_scatter_kind kind);

#endif
