/* ring_view.h: where the elements of a value lie in a ring, for kernels that read them there.
 *
 * An index counts the value's own elements, as if it were dense. */
#ifndef RN_OPS_RING_VIEW_H
#define RN_OPS_RING_VIEW_H

#include "ops/ring.h"
#include "ops/walk.h"

#define RN_RING_VIEW_COPIES 3 /* passes merge neighbours, so only a contrived chain is longer */

typedef struct {
    const rn_ring_read_attrs *read;
    rn_value *store, *cursors;
    int64_t outer, slots, inner;

    /* From the value back to the window, each copy turns an index into that of its source. */
    int copy_count;
    rn_walk walks[RN_RING_VIEW_COPIES];
    int64_t starts[RN_RING_VIEW_COPIES];

    int64_t run;   /* from each multiple of this index, so many elements lie side by side */
    bool is_whole; /* the window is each lane's slots as they lie */
} rn_ring_view;

/* False unless `value` is made by copies and reshapes alone, from a window of a store that the step
 * has already updated. Its floats may be of another width than the store's. */
bool rn_find_ring_view(const rn_value *value, rn_ring_view *out);

/* An element is `offset` from the start of that slot of the row's lane. The slot counts on from the
 * head, and is below the number of slots; in a whole window it is 0, and counts from slot 0. */
typedef struct {
    int32_t row, slot;
    int64_t offset;
} rn_ring_place;

rn_ring_place rn_ring_locate(const rn_ring_view *view, int64_t index);

#endif
