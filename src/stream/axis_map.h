/* axis_map.h: along which axes an operator treats each position by itself. */
#ifndef RN_STREAM_AXIS_MAP_H
#define RN_STREAM_AXIS_MAP_H

#include "ops/window.h"

#define RN_AXIS_MIXED (-1)

/* The axis of the node's output number `output` whose position p depends on position p of `axis` of
 * input number `input`, and on no other; RN_AXIS_MIXED if there is none. The output may end sooner.
 * A reshape has no such map: see timing.c. */
int rn_follow_axis(const rn_node *node, int input, int axis, int output);

/* The sliding window of a conv, deconv or pool; NULL for other nodes. */
const rn_window *rn_window_of(const rn_node *node);

#endif
