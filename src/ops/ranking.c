/* ranking.c: a binary heap. */
#include "ops/ranking.h"

static bool precedes(rn_ranked a, rn_ranked b)
{
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

/* Puts `item` at `hole` or below it. */
static void sink(const rn_ranking *ranking, int64_t hole, rn_ranked item)
{
    rn_ranked *items = ranking->items;
    for (int64_t child = 2 * hole + 1; child < ranking->count; child = 2 * hole + 1) {
        if (child + 1 < ranking->count && precedes(items[child + 1], items[child]))
            child++;
        if (precedes(item, items[child]))
            break;
        items[hole] = items[child];
        hole = child;
    }
    items[hole] = item;
}

rn_ranking rn_ranking_start(rn_ranked *items, int64_t count)
{
    rn_ranking ranking = {items, count};
    for (int64_t i = count / 2 - 1; i >= 0; i--)
        sink(&ranking, i, items[i]);
    return ranking;
}

int64_t rn_ranking_next(rn_ranking *ranking)
{
    int64_t position = ranking->items[0].position;
    ranking->count--;
    sink(ranking, 0, ranking->items[ranking->count]);
    return position;
}
