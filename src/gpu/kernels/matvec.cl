/* matvec.cl: one row times a matrix of weights, which are floats or block-quantised.
 *
 * The time goes to reading the weights. A team splits the depth of one quad of columns, so that
 * even a narrow matrix makes many threads. Each asks for AT_ONCE steps before it uses any, and for
 * the first of them while the launch before still runs. */

#ifdef CODE_BITS
#define MEMBERS_ADJACENT 1
#include "strips.clh"
#else
#define MEMBERS_ADJACENT 0
#endif
#include "factors.clh"
#include "team.clh"

#ifdef CODE_BITS
#define STEPS CEIL_DIV(DEPTH, CODES_PER_WORD)
#define Step Codes
#define load_step load_codes

FUNCTION f32x4 multiply(PARAMETERS, Codes codes, int step)
{
    f32x4 sum = SPLAT(f32, 0);
    float x_sum = 0.0f;
    UNROLL
    for (int first = 0; first < CODES_PER_WORD; first += 4) {
        int k = step * CODES_PER_WORD + first;
        if (DEPTH % CODES_PER_WORD == 0 || k < DEPTH) {
            f32x4 left = LOAD_SOME(x, k, DEPTH - k, DEPTH % 4 == 0);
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

FUNCTION f32x4 multiply(PARAMETERS, f32x4 weights, int step)
{
    return weights * LOAD(x, step);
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
    BEGIN();
    int quad = min(TEAM, QUADS - 1);
    Step steps[AT_ONCE];
    load_steps(ARGUMENTS, quad, MEMBER, steps);
    WAIT_FOR_INPUTS();

    f32x4 sum = SPLAT(f32, 0);
    NO_UNROLL
    for (int first = MEMBER; first < STEPS; first += AT_ONCE * TEAM_SIZE) {
        if (first >= TEAM_SIZE)
            load_steps(ARGUMENTS, quad, first, steps);
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i * TEAM_SIZE < STEPS)
                sum += multiply(ARGUMENTS, steps[i], first + i * TEAM_SIZE);
        }
    }
    TEAM_COMBINE(shared, sum, PLUS);
    if (MEMBER == 0 && TEAM < QUADS) {
        VECTOR_OF(RESULT) result = with_bias(ARGUMENTS, sum, 0, quad);
        EMIT_SOME(4 * quad, result, COLUMNS - 4 * quad, Y_ALIGNED);
    }
}
