/* ring.h: the past frames of streams, kept in a ring for each lane. Any type.
 *
 * A store is [lanes, outer, slots, inner]. A step works on some rows, each of which has a cursor.
 */
#ifndef RN_OPS_RING_H
#define RN_OPS_RING_H

#include "graph/builder.h"

/* The layout of an RN_I32 tensor [rows, RN_CURSOR_FIELDS]. Cursors are trusted to be in range. */
typedef struct {
    int32_t lane;       /* negative for an idle row, which writes nothing and reads lane 0 */
    int32_t head;       /* the slot of the step's first new frame */
    int32_t first, end; /* the new frames outside this range are replaced by the fill */
} rn_cursor;

#define RN_CURSOR_FIELDS 4

enum { RN_RING_STORE, RN_RING_CURSORS, RN_RING_FRAMES, RN_RING_FILL };

/* Inputs: the store; cursors; frames [rows, outer, count, inner]; one element to fill with.
 *
 * The result is the updated store. It must be an output of the graph, and be bound to the store's
 * own memory: kernels write the new frames and nothing else. */
extern const rn_op rn_op_ring_write;

rn_value *rn_ring_write(rn_builder *b, rn_value *store, rn_value *cursors, rn_value *frames,
                        rn_value *fill);

/* Output o and tap t come from the slot first + o * stride + t * dilation, which counts on from the
 * head and is below the number of slots. */
typedef struct {
    int64_t first;
    int64_t count, stride;
    int64_t taps, dilation;
    bool from_zero; /* instead, the taps are all the slots from slot 0 on */
    rn_type type;   /* of the result */
} rn_ring_read_attrs;

/* Inputs: the store; cursors. The result is [rows, outer, count * taps, inner]. */
extern const rn_op rn_op_ring_read;

rn_value *rn_ring_read(rn_builder *b, rn_value *store, rn_value *cursors,
                       const rn_ring_read_attrs *attrs);

/* For `slot` below twice `slots`. */
static inline int64_t rn_ring_wrap(int64_t slot, int64_t slots)
{
    return slot < slots ? slot : slot - slots;
}

#endif
