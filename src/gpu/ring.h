/* ring.h: lets any kernel read a stream's rings in place, and write new frames as it makes them.
 *
 * Both work by giving LOAD and STORE another meaning for one operand, so kernels need not know, and
 * the source of a launch without rings is untouched. */
#ifndef RN_GPU_RING_H
#define RN_GPU_RING_H

#include "gpu/launch.h"
#include "ops/ring_view.h"

/* As rn_launch_read, for an operand that the kernel indexes as `value` is laid out. If that is a
 * window of a ring, the operand is the store, and these are defined for those who use its pointer:
 *
 *     NAME_in_store(ARGUMENTS, i)   where element i lies; valid after WAIT_FOR_INPUTS
 *     NAME_stored                   the NAME_storage that makes LOAD take such an index
 *     NAME_has_rows                 only if each row along the last axis lies in one piece */
void rn_launch_read_in_place(rn_launch *launch, const char *name, rn_value *value);

/* Whether such an operand would be a store in which rows are in pieces. */
bool rn_splits_rows(const rn_value *value);

/* Makes each STORE to `y`, which is declared as `value`, also go to the rings whose new frames it
 * is. Their own steps are then dropped. The kernel must never load from `y`. */
void rn_launch_feed_rings(rn_launch *launch, const rn_value *value);

/* Whether there are any such rings, of a type that kernels know. */
bool rn_feeds_rings(const rn_value *value);

#endif
