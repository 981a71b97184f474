/* attention.cl: a query's attention to one of SPLITS shares of the keys that it sees.
 *
 * A group is one team. It goes through its keys in blocks: each member scores one key, and then
 * adds up its own columns of the values. It leaves the weighted sums, the largest score and the
 * total weight in a row of `partials`, for attention_merge.cl. */

#include "team.clh"

#define COLUMNS ((VALUE_WIDTH + TEAM_SIZE - 1) / TEAM_SIZE)

#if MAKES_QUERY
#define QUERY4(i) made[QUOTIENT(i, 4)]
#else
#define QUERY4(i) LOAD_SOME(q, query *WIDTH + (i), WIDTH - (i), WIDTH % 4 == 0)
#endif

FUNCTION float product(PARAMETERS, LOCAL const f32x4 *made, int query, int key)
{
    f32x4 sums = SPLAT(f32, 0.0f);
    for (int i = 0; i < WIDTH; i += 4)
        sums = sums + QUERY4(i) * LOAD_SOME(k, key * WIDTH + i, WIDTH - i, WIDTH % 4 == 0);
    float score = ((sums.x + sums.y) + (sums.z + sums.w)) * SCALE;
#if HAS_SOFTCAP
    score = SOFTCAP * safe_tanh(score / SOFTCAP);
#endif
    return score;
}

KERNEL
{
    TEAM_SHARED(float, partial);
    SHARED float weights[GROUP_SIZE];
    SHARED f32x4 made[MAKES_QUERY ? WIDTH / 4 : 1];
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
    int share = CEIL_DIV(end - first, SPLITS * TEAM_SIZE) * TEAM_SIZE;
    first += REMAINDER(TEAM, SPLITS) * share;
    end = min(end, first + share);

    float peak = -INFINITY, total = 0.0f, sums[COLUMNS];
    UNROLL
    for (int c = 0; c < COLUMNS; c++)
        sums[c] = 0.0f;
    for (int block = first; block < end; block += TEAM_SIZE) {
        int key = block + MEMBER;
        float score = -INFINITY;
        if (key < end) {
            score = product(ARGUMENTS, made, row, first_key + key);
#if HAS_BIAS
            const int strides[4] = BIAS_STRIDES;
            score += LOAD(bias, sequence * strides[0] + head * strides[1] + token * strides[2] +
                                    key * strides[3]);
#endif
        }
        float new_peak = fmax(peak, score);
        TEAM_COMBINE(partial, new_peak, fmax);
        float shift = new_peak == -INFINITY ? 0.0f : new_peak, keep = exp(peak - shift);
        peak = new_peak;
        weights[MEMBER] = exp(score - shift);
        BARRIER();

        total *= keep;
        UNROLL
        for (int c = 0; c < COLUMNS; c++)
            sums[c] *= keep;
        int count = min(end - block, TEAM_SIZE);
        for (int i = 0; i < count; i++) {
            total += weights[i];
            UNROLL
            for (int c = 0; c < COLUMNS; c++) {
                int column = min(c * TEAM_SIZE + MEMBER, VALUE_WIDTH - 1);
                sums[c] += weights[i] * LOAD(v, (first_key + block + i) * VALUE_WIDTH + column);
            }
        }
        BARRIER();
    }

    int at = TEAM * (VALUE_WIDTH + 2);
    UNROLL
    for (int c = 0; c < COLUMNS; c++)
        if (c * TEAM_SIZE + MEMBER < VALUE_WIDTH)
            STORE(partials, at + c * TEAM_SIZE + MEMBER, sums[c]);
    if (MEMBER == 0) {
        STORE(partials, at + VALUE_WIDTH, peak);
        STORE(partials, at + VALUE_WIDTH + 1, total);
    }
}
