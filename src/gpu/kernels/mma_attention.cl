/* mma_attention.cl: softmax(q k') v on the matrix unit, without storing the scores.
 *
 * A group takes 16 queries of one head. Its SPLIT warps share out the keys, 16 at a time, each with
 * a running maximum and sum, and meet in shared memory. The inner epilogue scales and masks the
 * scores. Along the head's width all four tensors are contiguous, and if they are ALIGNED, in whole
 * octets.
 *
 * Registers hold SLICE of that width. Wider keys are read a slice at a time, and wider values are
 * shared out among groups, which each work out the scores. With KEEPS_RESTS, what the weights lose
 * as halves is multiplied too. */

#include "warp.clh"

#define BLOCK 16 /* queries or keys; a lane has a part in one of the first 8, and the one 8 on */
#define KEY_STEPS (((KEY_WIDTH < SLICE ? KEY_WIDTH : SLICE) + 31) / 32)
#define OWN_WIDTH (VALUE_WIDTH < SLICE ? VALUE_WIDTH : SLICE)
#define VALUE_STEPS ((OWN_WIDTH + 31) / 32)
#define FIRST_COLUMN (VALUE_WIDTH > SLICE ? GROUP_ID_Y * SLICE : 0)
#define PITCH (VALUE_STEPS * 8 + 1) /* in fours */

/* Where the head starts in each tensor. */
typedef struct {
    int number, q, k, v, y;
} Head;

/* A warp's share of the softmax, for the lane's two queries. */
typedef struct {
    float largest[2], weight[2];
    f32x4 sums[VALUE_STEPS][4];
} Running;

FUNCTION Head locate_head(PARAMETERS, int number)
{
    const int dims[RANK] = DIMS, q_strides[RANK] = Q_STRIDES, k_strides[RANK] = K_STRIDES,
              v_strides[RANK] = V_STRIDES, y_strides[RANK] = Y_STRIDES;
    Head head = {number, Q_START, K_START, V_START, Y_START};
    UNROLL
    for (int axis = RANK - 1; axis >= 0; axis--) {
        int i = REMAINDER(number, dims[axis]);
        number = QUOTIENT(number, dims[axis]);
        head.q += i * q_strides[axis];
        head.k += i * k_strides[axis];
        head.v += i * v_strides[axis];
        head.y += i * y_strides[axis];
    }
    return head;
}

/* An octet, with zeros after the first `count`. */
template <typename T> FUNCTION u32x4 load_some(const T *p, int i, int count)
{
    if (ALIGNED)
        return load_octet(p, i, count > 0);
    float got[8];
    UNROLL
    for (int j = 0; j < 8; j++)
        got[j] = j >= count ? 0.0f : sizeof(T) == 2 ? widen_f16(p[i + j]) : p[i + j];
    return pack_octet(got);
}

/* The lane's part of a block of rows; zeros beyond `rows` and `width`. */
template <int STEPS, typename T>
FUNCTION void load_block(u32x4 (&block)[STEPS][2], const T *p, int first, int rows, int pitch,
                         int width)
{
    UNROLL
    for (int step = 0; step < STEPS; step++) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            int row = first + half * 8 + QUAD, at = step * 32 + QUAD_LANE * 8;
            block[step][half] = load_some(p, row * pitch + at, row < rows ? width - at : 0);
        }
    }
}

/* What to subtract before exp, such that a block without a finite score weighs nothing. */
FUNCTION float offset_for(float largest)
{
    return largest == -INFINITY ? 0.0f : largest;
}

/* Turns the four scores that the lane has of one query into weights, and returns the factor by
 * which earlier ones shrink. */
FUNCTION float weigh(float *scores, float *largest, float *weight)
{
    float top = fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3]));
    top = fmaxf(top, exchange(top, 1));
    top = fmaxf(fmaxf(top, exchange(top, 2)), *largest);
    float shrink = quick_exp(*largest - offset_for(top));
    *largest = top;
    *weight *= shrink;
    UNROLL
    for (int i = 0; i < 4; i++) {
        scores[i] = quick_exp(scores[i] - offset_for(top));
        *weight += scores[i];
    }
    return shrink;
}

/* Returns the weights as the unit's left operand, and leaves what rounding took from them. */
FUNCTION u32x4 take_halves(float (*w)[4])
{
    u32x4 halves = {pack_halves(w[0][0], w[0][1]), pack_halves(w[1][0], w[1][1]),
                    pack_halves(w[0][2], w[0][3]), pack_halves(w[1][2], w[1][3])};
    UNROLL
    for (int i = 0; i < 8; i++)
        w[i / 4][i % 4] -= round_f16(w[i / 4][i % 4]);
    return halves;
}

typedef u32x4 KeySlice[KEY_STEPS][2];

FUNCTION void multiply_slices(f32x4 *products, const KeySlice &queries, const KeySlice &keys)
{
    UNROLL
    for (int step = 0; step < KEY_STEPS; step++) {
        u32x4 upper = queries[step][0], lower = queries[step][1];
        UNROLL
        for (int half = 0; half < 2; half++) {
            u32x4 key = keys[step][half];
            multiply_tiles(&products[half], {upper.x, lower.x, upper.y, lower.y}, key.x, key.y);
            multiply_tiles(&products[half], {upper.z, lower.z, upper.w, lower.w}, key.z, key.w);
        }
    }
}

/* `queries` is their first slice. */
FUNCTION void attend(PARAMETERS, Head head, const KeySlice &queries, int first_query, int first_key,
                     Running *run)
{
    KeySlice keys, more_queries;
    u32x4 values[VALUE_STEPS][2];
    f32x4 products[2] = {SPLAT(f32, 0), SPLAT(f32, 0)};
    NO_UNROLL
    for (int at = SLICE; at < KEY_WIDTH; at += SLICE) {
        load_block(more_queries, q + head.q + at, first_query, QUERIES, Q_PITCH, KEY_WIDTH - at);
        load_block(keys, k + head.k + at, first_key, KEYS, K_PITCH, KEY_WIDTH - at);
        multiply_slices(products, more_queries, keys);
    }
    load_block(keys, k + head.k, first_key, KEYS, K_PITCH, KEY_WIDTH);
    load_block(values, v + head.v + FIRST_COLUMN, first_key, KEYS, V_PITCH,
               VALUE_WIDTH - FIRST_COLUMN);
    multiply_slices(products, queries, keys);

    float scores[2][4], shrink[2];
    UNROLL
    for (int half = 0; half < 2; half++) {
        int query = head.number * QUERIES + min(first_query + half * 8 + QUAD, QUERIES - 1);
        UNROLL
        for (int i = 0; i < 4; i++) {
            int key = first_key + i / 2 * 8 + QUAD_LANE * 2 + i % 2;
            float product = LANE(products[i / 2], half * 2 + i % 2);
            float score = INNER_FINISH(query * KEYS + min(key, KEYS - 1), product);
            scores[half][i] = key < KEYS ? score : -INFINITY;
        }
        shrink[half] = weigh(scores[half], &run->largest[half], &run->weight[half]);
    }

    /* Transposing pair j of the lanes' octets leaves each lane the sums for that same pair. */
    u32x4 weights = take_halves(scores), rests = take_halves(scores);
    UNROLL
    for (int step = 0; step < VALUE_STEPS; step++) {
        UNROLL
        for (int j = 0; j < 4; j++) {
            run->sums[step][j] *= VECTOR(f32, shrink[0], shrink[0], shrink[1], shrink[1]);
            u32 upper = transpose_tile(LANE(values[step][0], j));
            u32 lower = transpose_tile(LANE(values[step][1], j));
            multiply_tiles(&run->sums[step][j], weights, upper, lower);
            if (KEEPS_RESTS)
                multiply_tiles(&run->sums[step][j], rests, upper, lower);
        }
    }
}

/* `totals` takes each query's largest score and its sum of weights. */
FUNCTION void share(const Running *run, f32x4 (*sums)[PITCH], float2 *totals)
{
    UNROLL
    for (int half = 0; half < 2; half++)
        totals[half * 8 + QUAD] = make_float2(run->largest[half], sum_lanes(run->weight[half], 4));
    UNROLL
    for (int step = 0; step < VALUE_STEPS; step++) {
        UNROLL
        for (int j = 0; j < 2; j++) {
            f32x4 a = run->sums[step][j * 2], b = run->sums[step][j * 2 + 1];
            int four = step * 8 + QUAD_LANE * 2 + j;
            sums[QUAD][four] = VECTOR(f32, a.x, a.y, b.x, b.y);
            sums[QUAD + 8][four] = VECTOR(f32, a.z, a.w, b.z, b.w);
        }
    }
}

FUNCTION f32x4 merge(const f32x4 (*sums)[BLOCK][PITCH], const float2 (*totals)[BLOCK], int query,
                     int four)
{
    float largest = -INFINITY, weight = 0.0f;
    UNROLL
    for (int part = 0; part < SPLIT; part++)
        largest = fmaxf(largest, totals[part][query].x);
    f32x4 sum = SPLAT(f32, 0);
    UNROLL
    for (int part = 0; part < SPLIT; part++) {
        float shrink = quick_exp(totals[part][query].x - offset_for(largest));
        weight += totals[part][query].y * shrink;
        sum += sums[part][query][four] * shrink;
    }
    return NAN_IS_ZERO && !(weight > 0.0f) ? SPLAT(f32, 0) : sum * quick_reciprocal(weight);
}

KERNEL
{
    SHARED f32x4 sums[SPLIT][BLOCK][PITCH];
    SHARED float2 totals[SPLIT][BLOCK];
    BEGIN();

    int blocks = CEIL_DIV(QUERIES, BLOCK);
    int first_query = REMAINDER(GROUP_ID, blocks) * BLOCK;
    Head head = locate_head(ARGUMENTS, QUOTIENT(GROUP_ID, blocks));
    Running run = {{-INFINITY, -INFINITY}};
    WAIT_FOR_INPUTS();
#ifdef k_stored
    head.k = k_in_store(ARGUMENTS, head.k);
#endif
#ifdef v_stored
    head.v = v_in_store(ARGUMENTS, head.v);
#endif

    KeySlice queries;
    load_block(queries, q + head.q, first_query, QUERIES, Q_PITCH, KEY_WIDTH);
    for (int first_key = WARP * BLOCK; first_key < KEYS; first_key += SPLIT * BLOCK)
        attend(ARGUMENTS, head, queries, first_query, first_key, &run);
    share(&run, sums[WARP], totals[WARP]);
    BARRIER();

    const int fours = (OWN_WIDTH + 3) / 4;
    for (int i = LOCAL_ID; i < BLOCK * fours; i += GROUP_SIZE) {
        int query = QUOTIENT(i, fours), four = REMAINDER(i, fours);
        int column = FIRST_COLUMN + four * 4;
        if (first_query + query >= QUERIES || column >= VALUE_WIDTH)
            continue;
        f32x4 result = merge(sums, totals, query, four);
        EMIT_SOME(head.y + (first_query + query) * Y_PITCH + column, result, VALUE_WIDTH - column,
                  ALIGNED);
    }
}
