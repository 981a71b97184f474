/* edges.h: finds edge padding that a model spells as a concat, as in cat(x[:1], x). */
#ifndef RN_STREAM_EDGES_H
#define RN_STREAM_EDGES_H

#include "graph/builder.h"

/* Turns each such concat into a pad. The graph must be tidied afterwards. */
void rn_find_edge_pads(rn_builder *b);

#endif
