/* ranking.h: yields items from the lowest key up, without sorting those that are never asked for.
 */
#ifndef RN_OPS_RANKING_H
#define RN_OPS_RANKING_H

#include "base/common.h"

typedef struct {
    uint64_t key;
    int64_t position; /* the lower one comes first among equal keys */
} rn_ranked;

/* A heap in the caller's array. */
typedef struct {
    rn_ranked *items;
    int64_t count;
} rn_ranking;

/* Takes linear time. */
rn_ranking rn_ranking_start(rn_ranked *items, int64_t count);

/* Removes the first item, which must exist, and returns its position. */
int64_t rn_ranking_next(rn_ranking *ranking);

#endif
