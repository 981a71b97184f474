/* mask.h: which keys the mask before a softmax lets each query see, whatever the data. */
#ifndef RN_STREAM_MASK_H
#define RN_STREAM_MASK_H

#include "stream/rewriter.h"

#define RN_ALL_THE_PAST (-1)

typedef struct {
    int64_t behind; /* the most frames by which a key may precede its query, or RN_ALL_THE_PAST */
    int64_t period; /* the length of a chunk, or 1 */
    const int64_t *ahead; /* by position within the period: how far on the queries up to it see */
} rn_band;

/* `key` says which of the two time axes of `scores` has the keys. Raises if a query may see keys
 * from any distance ahead. */
rn_band rn_find_band(rn_rewriter *rw, const rn_value *scores, int key);

/* Whether the node is a copy or a reshape that keeps the type. */
bool rn_only_moves(const rn_node *node);

#endif
