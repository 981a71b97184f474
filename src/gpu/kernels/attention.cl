/* attention.cl: a query's attention to one of SPLITS shares of the keys that it sees.
 *
 * A group is one team. It goes through its keys in blocks: SCORERS members score each key, and then
 * each member adds up its own columns of some of the values. It leaves the weighted sums, the
 * largest score and the total weight in a row of `partials`, for attention_merge.cl. */

#include "team.clh"

#define SCORERS (TEAM_SIZE < 4 ? TEAM_SIZE : 4)
#define SCORER REMAINDER(MEMBER, SCORERS)
#define BLOCK (TEAM_SIZE / SCORERS)

/* Members lie in KEY_LANES rows of COLUMN_LANES. ROUND_QUADS is a power of two that covers a value.
 */
#define COLUMN_LANES (ROUND_QUADS < TEAM_SIZE ? ROUND_QUADS : TEAM_SIZE)
#define KEY_LANES (TEAM_SIZE / COLUMN_LANES)
#define KEY_LANE QUOTIENT(MEMBER, COLUMN_LANES)
#define OWN_QUADS ((VALUE_WIDTH + 4 * COLUMN_LANES - 1) / (4 * COLUMN_LANES))
#define COLUMN(c) (4 * ((c)*COLUMN_LANES + REMAINDER(MEMBER, COLUMN_LANES)))

/* A thread waits for this many loads at a time. */
#define BATCH 8

#if MAKES_QUERY
#define QUERY4(i) made[QUOTIENT(i, 4)]
#else
#define QUERY4(i) LOAD_SOME(q, query *WIDTH + (i), WIDTH - (i), WIDTH % 4 == 0)
#endif

FUNCTION float partial_product(PARAMETERS, LOCAL const f32x4 *made, int query, int key, int scorer)
{
    f32x4 sums = SPLAT(f32, 0.0f);
    for (int first = 0; first < WIDTH; first += 4 * SCORERS * BATCH) {
        UNROLL
        for (int j = 0; j < BATCH; j++) {
            int i = first + 4 * (j * SCORERS + scorer);
            if (WIDTH % (4 * SCORERS * BATCH) == 0 || i < WIDTH)
                sums += QUERY4(i) * LOAD_SOME(k, key * WIDTH + i, WIDTH - i, WIDTH % 4 == 0);
        }
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
}

FUNCTION float score_of(LOCAL const float *products)
{
    float score = 0.0f;
    UNROLL
    for (int i = 0; i < SCORERS; i++)
        score += products[i];
    score *= SCALE;
#if HAS_SOFTCAP
    score = SOFTCAP * safe_tanh(score / SOFTCAP);
#endif
    return score;
}

/* Over a lane's keys in the block that starts at `key`, of which only the first `count` exist. */
FUNCTION f32x4 weighted_values(PARAMETERS, LOCAL const float *weights, int key, int count, int lane,
                               int column)
{
    f32x4 sums = SPLAT(f32, 0.0f);
    count = column < VALUE_WIDTH ? min(count, BLOCK) : 0;
    for (int first = lane; first < count; first += KEY_LANES * BATCH) {
        f32x4 values[BATCH];
        UNROLL
        for (int j = 0; j < BATCH; j++)
            values[j] =
                LOAD_SOME(v, (key + min(first + j * KEY_LANES, count - 1)) * VALUE_WIDTH + column,
                          VALUE_WIDTH - column, VALUE_WIDTH % 4 == 0);
        UNROLL
        for (int j = 0; j < BATCH; j++) {
            if (first + j * KEY_LANES < count)
                sums += values[j] * weights[first + j * KEY_LANES];
        }
    }
    return sums;
}

KERNEL
{
    TEAM_SHARED(float, partial);
    SHARED float products[GROUP_SIZE], weights[BLOCK];
    SHARED f32x4 lane_sums[GROUP_SIZE], made[MAKES_QUERY ? WIDTH / 4 : 1];
    BEGIN();
    int row = QUOTIENT(TEAM, SPLITS), token = REMAINDER(row, QUERIES);
    int head = REMAINDER(QUOTIENT(row, QUERIES), HEADS), sequence = QUOTIENT(row, QUERIES * HEADS);
    int first_key = QUOTIENT(sequence * HEADS + head, SHARING) * KEYS;
    WAIT_FOR_INPUTS();
#if MAKES_QUERY
    for (int i = MEMBER; i < WIDTH / 4; i += TEAM_SIZE)
        made[i] = INNER_APPLY4(INNER_FETCH4(row * WIDTH + 4 * i), SPLAT(f32, 0));
    BARRIER();
#endif

    int first = 0, end = KEYS;
#if HAS_UNTIL
    end = min(max(LOAD(until, sequence * UNTIL_BATCH + token * UNTIL_TOKEN), 0), end);
#endif
#if HAS_FROM
    first = min(max(LOAD(from, sequence * FROM_BATCH + token * FROM_TOKEN), 0), end);
#endif
    int share = CEIL_DIV(end - first, SPLITS * BLOCK) * BLOCK;
    first += REMAINDER(TEAM, SPLITS) * share;
    end = min(end, first + share);

    float peak = -INFINITY, total = 0.0f;
    f32x4 sums[OWN_QUADS];
    UNROLL
    for (int c = 0; c < OWN_QUADS; c++)
        sums[c] = SPLAT(f32, 0);
    for (int block = first; block < end; block += BLOCK) {
        int own = QUOTIENT(MEMBER, SCORERS), key = min(block + own, end - 1);
        products[MEMBER] = partial_product(ARGUMENTS, made, row, first_key + key, SCORER);
        float added = 0.0f;
#if HAS_BIAS
        const int strides[4] = BIAS_STRIDES;
        added = LOAD(bias, sequence * strides[0] + head * strides[1] + token * strides[2] +
                               key * strides[3]);
#endif
        BARRIER();
        float score = block + own < end ? score_of(products + own * SCORERS) + added : -INFINITY;
        float new_peak = fmax(peak, score);
        TEAM_COMBINE(partial, new_peak, fmax);
        float shift = new_peak == -INFINITY ? 0.0f : new_peak, keep = exp(peak - shift);
        peak = new_peak;
        if (SCORER == 0) {
            weights[own] = exp(score - shift);
            total = total * keep + weights[own];
        }
        BARRIER();
        UNROLL
        for (int c = 0; c < OWN_QUADS; c++)
            sums[c] = sums[c] * keep + weighted_values(ARGUMENTS, weights, first_key + block,
                                                       end - block, KEY_LANE, COLUMN(c));
    }

    int at = TEAM * (VALUE_WIDTH + 2);
    TEAM_COMBINE(partial, total, PLUS);
    if (MEMBER == 0) {
        STORE(partials, at + VALUE_WIDTH, peak);
        STORE(partials, at + VALUE_WIDTH + 1, total);
    }
    if (KEY_LANES > 1) {
        lane_sums[MEMBER] = sums[0];
        BARRIER();
        for (int lane = 1; KEY_LANE == 0 && lane < KEY_LANES; lane++)
            sums[0] += lane_sums[MEMBER + lane * COLUMN_LANES];
    }
    UNROLL
    for (int i = 0; i < OWN_QUADS * 4; i++) {
        if (KEY_LANE == 0 && COLUMN(i / 4) + i % 4 < VALUE_WIDTH)
            STORE(partials, at + COLUMN(i / 4) + i % 4, LANE(sums[i / 4], i % 4));
    }
}
