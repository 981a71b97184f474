/* writer.h: how reference kernels apply a node's expression and store its output.
 *
 * A kernel starts a writer and puts every raw result, in row-major order. The output is complete
 * with the last of them. */
#ifndef RN_OPS_WRITER_H
#define RN_OPS_WRITER_H

#include "graph/graph.h"
#include "ops/walk.h"

#define RN_WRITER_SLOTS 3072

typedef struct {
    const rn_node *node;
    const rn_call *call;
    int64_t total, stored, pending; /* elements: in all, in the output, in the tile of results */
    int64_t tile;                   /* elements that are evaluated together */
    rn_type result_type;
    rn_walk walks[RN_EXPR_MAX_TERMS]; /* of the terms that read an input */

    /* A tile for each term, then the tile of results. */
    _Alignas(8) char tiles[RN_WRITER_SLOTS * 8];
} rn_writer;

void rn_writer_start(rn_writer *writer, const rn_node *node, const rn_call *call);

/* Takes the next `count` results, which are converted from `type`. */
void rn_writer_put(rn_writer *writer, rn_type type, const void *results, int64_t count);

/* Writes the whole output of a node whose expression has no RN_EXPR_RESULT. */
void rn_write_expression(const rn_node *node, const rn_call *call);

#endif
