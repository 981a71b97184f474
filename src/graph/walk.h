/* walk.h: visits what a value depends on, without recursion: graphs can be very deep. */
#ifndef RN_GRAPH_WALK_H
#define RN_GRAPH_WALK_H

#include "graph/graph.h"

typedef struct {
    /* Whether the walk may stop at this value. */
    bool (*is_done)(void *context, const rn_value *value);

    /* Called for a value that is not done once all of its producer's inputs are; must make it done.
     */
    rn_status (*visit)(void *context, rn_value *value);

    void *context;
} rn_visitor;

/* A deep walk takes its stack from `scratch`, and holds no other memory. */
rn_status rn_walk(const rn_value *root, const rn_visitor *visitor, rn_arena *scratch);

#endif
