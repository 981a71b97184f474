/* gated_delta.cl: the gated delta rule over all TOKENS, with the state in registers throughout.
 *
 * The columns of a state are independent, so a team has four of them, and its members share out
 * the rows. Neighbouring threads are in neighbouring teams, and read neighbouring columns. With D
 * for the decayed state, one exchange of sums serves a whole token:
 *
 *     u = beta * (v - D^T k);    S = D + k u^T;    S^T q = D^T q + (k . q) u
 *
 * Each of the READERS query heads of a state takes a step of its own, and the last one updates. */

#include "team.clh"

#define QUADS ((VALUE_WIDTH + 3) / 4)
#define KEY_QUADS ((KEY_WIDTH + 4 * TEAM_SIZE - 1) / (4 * TEAM_SIZE)) /* of a member */
#define ROWS (4 * KEY_QUADS)
#define HAS_ROW(p, i) (ROWS * TEAM_SIZE == KEY_WIDTH || (p).row + (i) < KEY_WIDTH)
#define WHOLE_QUADS (VALUE_WIDTH % 4 == 0)

/* A thread's part of a state: ROWS rows from `row`, and four columns from `column`. */
typedef struct {
    int batch, head, row, column;
} Part;

/* What a step reads. Rows beyond the state's are zeros. */
typedef struct {
    f32x4 key[KEY_QUADS], query[KEY_QUADS], decay[DECAY_WIDTH > 1 ? KEY_QUADS : 1], value;
    float beta;
} Step;

/* Where a head starts in an operand with these numbers: a start, then three strides. */
#define HEAD_AT(numbers, p, token, head) \
    (numbers[0] + (p).batch * numbers[1] + (token)*numbers[2] + (head)*numbers[3])

#define LOAD_ROWS(operand, first, p, i, aligned)                                           \
    (HAS_ROW(p, i)                                                                         \
         ? LOAD_SOME(operand, (first) + (p).row + (i), KEY_WIDTH - (p).row - (i), aligned) \
         : SPLAT(f32, 0))

#define STORE_COLUMNS(operand, first, p, quad)                                  \
    do {                                                                        \
        if (WHOLE_QUADS)                                                        \
            STORE4(operand, (first) + (p).column, quad);                        \
        else                                                                    \
            for (int lane = 0; lane < min(VALUE_WIDTH - (p).column, 4); lane++) \
                STORE(operand, (first) + (p).column + lane, LANE(quad, lane));  \
    } while (0)

#define STORE_STATE(operand, number, p, state)                                              \
    do {                                                                                    \
        UNROLL                                                                              \
        for (int i = 0; i < ROWS; i++)                                                      \
            if (HAS_ROW(p, i))                                                              \
                STORE_COLUMNS(operand, ((number)*KEY_WIDTH + (p).row + i) * VALUE_WIDTH, p, \
                              state[i]);                                                    \
    } while (0)

/* Counts the value heads of all tokens. */
#define GATE_AT(p, token) (((p).batch * TOKENS + (token)) * HEADS + (p).head)

FUNCTION Step load_step(PARAMETERS, Part p, int number)
{
    const int q_at[4] = Q_AT, k_at[4] = K_AT, v_at[4] = V_AT;
    int token = QUOTIENT(number, READERS), reader = p.head * READERS + REMAINDER(number, READERS);
    int key = HEAD_AT(k_at, p, token, QUOTIENT(p.head, KEY_REPEATS));
    int query = HEAD_AT(q_at, p, token, QUOTIENT(reader, QUERY_REPEATS));
    Step step;
    UNROLL
    for (int i = 0; i < KEY_QUADS; i++) {
        step.key[i] = LOAD_ROWS(k, key, p, 4 * i, K_ALIGNED);
        step.query[i] = LOAD_ROWS(q, query, p, 4 * i, Q_ALIGNED);
#if DECAY_WIDTH > 1
        step.decay[i] = LOAD_ROWS(g, GATE_AT(p, token) * KEY_WIDTH, p, 4 * i, KEY_WIDTH % 4 == 0);
#endif
    }
#if DECAY_WIDTH == 1
    step.decay[0] = SPLAT(f32, LOAD(g, GATE_AT(p, token)));
#elif DECAY_WIDTH == 0
    step.decay[0] = SPLAT(f32, 0);
#endif
#if HAS_BETA
    step.beta = LOAD(beta, GATE_AT(p, token));
#else
    step.beta = 1.0f;
#endif
    step.value =
        LOAD_SOME(v, HEAD_AT(v_at, p, token, p.head) + p.column, VALUE_WIDTH - p.column, V_ALIGNED);
    return step;
}

/* What normalises a head with this sum of squares. A negative epsilon means that nothing does. */
FUNCTION float unit_factor(float squares, float epsilon)
{
    if (epsilon < 0.0f)
        return 1.0f;
    return squares + epsilon == 0.0f ? 0.0f : quick_reciprocal(sqrt(squares + epsilon));
}

KERNEL
{
    SHARED f32x4 recalls[GROUP_SIZE], answers[GROUP_SIZE], dots[GROUP_SIZE];
    BEGIN();
    bool active = TEAM < BATCH * HEADS * QUADS;
    int team = active ? TEAM : 0, number = QUOTIENT(team, QUADS);
    Part p = {QUOTIENT(number, HEADS), REMAINDER(number, HEADS), MEMBER * ROWS,
              REMAINDER(team, QUADS) * 4};
    WAIT_FOR_INPUTS();

    f32x4 state[ROWS];
    UNROLL
    for (int i = 0; i < ROWS; i++) {
        int first = (number * KEY_WIDTH + p.row + i) * VALUE_WIDTH + p.column;
        state[i] = active && HAS_ROW(p, i)
                       ? LOAD_SOME(first_state, first, VALUE_WIDTH - p.column, WHOLE_QUADS)
                       : SPLAT(f32, 0);
    }

#if READS_AHEAD
    Step next = load_step(ARGUMENTS, p, 0);
#endif
    NO_UNROLL
    for (int s = 0; s < TOKENS * READERS; s++) {
#if READS_AHEAD
        Step step = next;
        next = load_step(ARGUMENTS, p, min(s + 1, TOKENS * READERS - 1));
#else
        Step step = load_step(ARGUMENTS, p, s);
#endif
        int token = QUOTIENT(s, READERS), reader = REMAINDER(s, READERS);
        float kept = quick_exp(step.decay[0].x);

        /* The lanes of `products` are k . k, q . q and k . q. */
        f32x4 recall = SPLAT(f32, 0), answer = SPLAT(f32, 0), products = SPLAT(f32, 0);
        UNROLL
        for (int i = 0; i < ROWS; i++) {
            float key = LANE(step.key[i / 4], i % 4), query = LANE(step.query[i / 4], i % 4);
#if DECAY_WIDTH > 1
            kept = quick_exp(LANE(step.decay[i / 4], i % 4));
#endif
            if (DECAY_WIDTH > 0 && reader == 0)
                state[i] *= kept;
            recall += state[i] * key;
            answer += state[i] * query;
            products += VECTOR(f32, key * key, query * query, key * query, 0);
        }
        recalls[LOCAL_ID] = recall;
        answers[LOCAL_ID] = answer;
        dots[LOCAL_ID] = products;
        BARRIER();
        recall = answer = products = SPLAT(f32, 0);
        UNROLL
        for (int member = 0; member < TEAM_SIZE; member++) {
            recall += recalls[TEAMMATE(member)];
            answer += answers[TEAMMATE(member)];
            products += dots[TEAMMATE(member)];
        }
        BARRIER();

        /* The key's norm goes into the update, which then pairs with the key as it was read. */
        float key_factor = unit_factor(products.x, KEY_EPSILON);
        f32x4 update = step.value;
        if (HAS_BETA)
            update =
                (update - recall * key_factor) * (BETA_IS_LOGIT ? sigmoid(step.beta) : step.beta);
        update *= key_factor;
        answer = (answer + update * products.z) * (SCALE * unit_factor(products.y, QUERY_EPSILON));
        if (active && MEMBER == 0)
            STORE_COLUMNS(y, (GATE_AT(p, token) * READERS + reader) * VALUE_WIDTH, p, answer);
        if (reader == READERS - 1) {
            UNROLL
            for (int i = 0; i < ROWS; i++)
                state[i] += update * LANE(step.key[i / 4], i % 4);
#if KEEPS_STATES
            if (active)
                STORE_STATE(every_state, GATE_AT(p, token), p, state);
#endif
        }
    }
    if (active)
        STORE_STATE(last_state, number, p, state);
}
