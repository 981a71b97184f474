/* matvec.cl: one row times a matrix of weights, which are floats or block-quantised.
 *
 * The time goes to reading the weights. A team splits the depth of one quad of columns, so that
 * even a narrow matrix makes many threads. Each asks for AT_ONCE steps before it uses any, and for
 * the first of them while the launch before still runs.
 *
 * With NORMALIZES, `x` is the input of a norm, which each group works out for itself. */

#ifdef CODE_BITS
#define MEMBERS_ADJACENT 1
#include "strips.clh"
#else
#define MEMBERS_ADJACENT 0
#endif
#include "factors.clh"
#include "team.clh"

#if NORMALIZES
#define ROW(k) ((LOCAL const float *)row)[k]
#define ROW4(k) row[QUOTIENT(k, 4)]
#define GATHERERS (GROUP_SIZE < 16 ? GROUP_SIZE : 16)

/* The mean of the row, from each thread's share of its sum. */
FUNCTION float mean_of(int id, LOCAL float *shares, f32x4 own)
{
    float sum = (own.x + own.y) + (own.z + own.w);
    shares[id] = sum;
    BARRIER();
    if (id < GATHERERS) {
        for (int other = GATHERERS; other < GROUP_SIZE; other += GATHERERS)
            sum += shares[id + other];
        shares[id] = sum;
    }
    BARRIER();
    sum = 0.0f;
    for (int i = 0; i < GATHERERS; i++)
        sum += shares[i];
    return sum / (float)DEPTH;
}

FUNCTION void normalize_row(PARAMETERS, int id, LOCAL f32x4 *row, LOCAL float *shares)
{
    f32x4 sum = SPLAT(f32, 0), squares = sum;
    for (int i = id; i < DEPTH / 4; i += GROUP_SIZE) {
        row[i] = LOAD4(x, 4 * i);
        sum += row[i];
    }
#if CENTERED
    float mean = mean_of(id, shares + GROUP_SIZE, sum);
#else
    float mean = 0.0f;
#endif
    for (int i = id; i < DEPTH / 4; i += GROUP_SIZE)
        squares += (row[i] - mean) * (row[i] - mean);
    float scale = 1.0f / sqrt(mean_of(id, shares, squares) + EPSILON);
    for (int i = id; i < DEPTH / 4; i += GROUP_SIZE)
        row[i] = INNER_APPLY4(INNER_FETCH4(4 * i), (row[i] - mean) * scale);
    BARRIER();
}
#else
#define ROW(k) LOAD(x, k)
#define ROW4(k) LOAD_SOME(x, k, DEPTH - (k), DEPTH % 4 == 0)
#endif

#ifdef CODE_BITS
#define STEPS CEIL_DIV(DEPTH, CODES_PER_WORD)
#define Step Codes
#define load_step load_codes

FUNCTION f32x4 multiply(PARAMETERS, LOCAL const f32x4 *row, Codes codes, int step)
{
    f32x4 sum = SPLAT(f32, 0);
    float x_sum = 0.0f;
    UNROLL
    for (int first = 0; first < CODES_PER_WORD; first += 4) {
        int k = step * CODES_PER_WORD + first;
        if (DEPTH % CODES_PER_WORD == 0 || k < DEPTH) {
            f32x4 left = ROW4(k);
            UNROLL
            for (int i = 0; i < 4; i++)
                sum += code_values(ARGUMENTS, codes.words, first + i) * LANE(left, i);
            x_sum += left.x + left.y + left.z + left.w;
        }
    }
    if (HAS_ZEROS)
        sum -= codes.zeros * x_sum;
    return sum * codes.scales;
}
#else
#define STEPS DEPTH
#define Step f32x4

FUNCTION f32x4 load_step(PARAMETERS, int quad, int step)
{
    return load_quad(ARGUMENTS, 0, step, quad);
}

FUNCTION f32x4 multiply(PARAMETERS, LOCAL const f32x4 *row, f32x4 weights, int step)
{
    return weights * ROW(step);
}
#endif

/* Steps past the end repeat the last, and are not used. */
FUNCTION void load_steps(PARAMETERS, int quad, int first, PRIVATE Step *steps)
{
    UNROLL
    for (int i = 0; i < AT_ONCE; i++)
        steps[i] = load_step(ARGUMENTS, quad, min(first + i * TEAM_SIZE, STEPS - 1));
}

KERNEL
{
    TEAM_SHARED(f32x4, shared);
    SHARED f32x4 row[NORMALIZES ? DEPTH / 4 : 1];
#if NORMALIZES
    SHARED float shares[(1 + CENTERED) * GROUP_SIZE];
#endif
    BEGIN();
    int quad = min(TEAM, QUADS - 1);
    Step steps[AT_ONCE];
    load_steps(ARGUMENTS, quad, MEMBER, steps);
    WAIT_FOR_INPUTS();
#if NORMALIZES
    normalize_row(ARGUMENTS, LOCAL_ID, row, shares);
#endif

    f32x4 sum = SPLAT(f32, 0);
    NO_UNROLL
    for (int first = MEMBER; first < STEPS; first += AT_ONCE * TEAM_SIZE) {
        if (first >= TEAM_SIZE)
            load_steps(ARGUMENTS, quad, first, steps);
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i * TEAM_SIZE < STEPS)
                sum += multiply(ARGUMENTS, row, steps[i], first + i * TEAM_SIZE);
        }
    }
    TEAM_COMBINE(shared, sum, PLUS);
    if (MEMBER == 0 && TEAM < QUADS) {
        VECTOR_OF(RESULT) result = with_bias(ARGUMENTS, sum, 0, quad);
        EMIT_SOME(4 * quad, result, COLUMNS - 4 * quad, Y_ALIGNED);
    }
}
