/* recurrent.cl: an RNN, GRU or LSTM over all STEPS, a group for each of the BATCH rows.
 *
 * `state` holds, for each row, h, then c (or a GRU's r * h), then the products h R^T. It is in
 * global memory, so any WIDTH works. `b` is R^T, with COLUMNS = gates * WIDTH. */

#define HIDDEN(row) ((row) * (2 * WIDTH + COLUMNS))
#define SECOND(row) (HIDDEN(row) + WIDTH)
#define PRODUCTS(row) (HIDDEN(row) + 2 * WIDTH)

/* Whether a GRU's last gate multiplies r * h, and so must wait for the others. */
#define RESETS_FIRST (IS_GRU && !LINEAR_BEFORE_RESET)

/* Multiplies the vector at `source` in the state by this thread's share of some columns. */
FUNCTION void multiply(PARAMETERS, int row, int source, int first, int end)
{
    for (int column = first; column < end; column += GROUP_SIZE) {
        float sum = 0.0f;
        for (int k = 0; k < WIDTH; k++)
            sum += state[source + k] * LOAD(b, k * B_ROW_STRIDE + column * B_COLUMN_STRIDE);
        state[PRODUCTS(row) + column] = sum;
    }
}

/* One unit of one row at one step. */
typedef struct {
    int row, unit, gates;
} Cell;

#define GIVEN(cell, gate) LOAD(gates, (cell).gates + (gate)*WIDTH + (cell).unit)
#define PRODUCT(cell, gate) state[PRODUCTS((cell).row) + (gate)*WIDTH + (cell).unit]
#define BOTH(cell, gate) (GIVEN(cell, gate) + PRODUCT(cell, gate))

FUNCTION float next_hidden(PARAMETERS, Cell cell)
{
#if IS_LSTM
    float c = sigmoid(BOTH(cell, 1)) * state[SECOND(cell.row) + cell.unit] +
              sigmoid(BOTH(cell, 0)) * safe_tanh(BOTH(cell, 2));
    if (fabs(c) > CELL_LIMIT)
        c = copysign(CELL_LIMIT, c);
    state[SECOND(cell.row) + cell.unit] = c;
    return sigmoid(BOTH(cell, 3)) * safe_tanh(c);
#elif IS_GRU
    float recalled = PRODUCT(cell, 2);
#if HAS_RESET_BIAS
    recalled += LOAD(reset_bias, cell.unit);
#endif
    if (LINEAR_BEFORE_RESET)
        recalled *= sigmoid(BOTH(cell, 1));
    float z = sigmoid(BOTH(cell, 0));
    return (1.0f - z) * safe_tanh(GIVEN(cell, 2) + recalled) +
           z * state[HIDDEN(cell.row) + cell.unit];
#else
    float sum = BOTH(cell, 0);
    return IS_RELU ? MAXIMUM(sum, 0.0f) : safe_tanh(sum);
#endif
}

#define FOR_UNITS(cell) for ((cell).unit = LOCAL_ID; (cell).unit < WIDTH; (cell).unit += GROUP_SIZE)

KERNEL
{
    BEGIN();
    WAIT_FOR_INPUTS();
    Cell cell;
    int row = cell.row = GROUP_ID;
#if HAS_LENGTHS
    int length = min(max(LOAD(lengths, row), 0), STEPS);
#else
    int length = STEPS;
#endif

    FOR_UNITS (cell) {
        state[HIDDEN(row) + cell.unit] = LOAD(first_hidden, row * WIDTH + cell.unit);
#if IS_LSTM
        state[SECOND(row) + cell.unit] = LOAD(first_cell, row * WIDTH + cell.unit);
#endif
        for (int t = length; t < STEPS; t++)
            STORE(y, (t * BATCH + row) * WIDTH + cell.unit, 0.0f);
    }

    /* PoCL 3 fails to compile a loop of unknown length whose barriers do not also enclose it. */
    GLOBAL_BARRIER();
    for (int step = 0; step < length; step++) {
        int t = REVERSE ? length - 1 - step : step;
        cell.gates = (t * BATCH + row) * COLUMNS;
        multiply(ARGUMENTS, row, HIDDEN(row), LOCAL_ID, RESETS_FIRST ? 2 * WIDTH : COLUMNS);
        GLOBAL_BARRIER();
#if RESETS_FIRST
        FOR_UNITS (cell)
            state[SECOND(row) + cell.unit] =
                sigmoid(BOTH(cell, 1)) * state[HIDDEN(row) + cell.unit];
        GLOBAL_BARRIER();
        multiply(ARGUMENTS, row, SECOND(row), 2 * WIDTH + LOCAL_ID, COLUMNS);
#endif
        FOR_UNITS (cell) {
            float h = next_hidden(ARGUMENTS, cell);
            state[HIDDEN(row) + cell.unit] = h;
            STORE(y, (t * BATCH + row) * WIDTH + cell.unit, h);
        }
        GLOBAL_BARRIER();
    }

    FOR_UNITS (cell) {
        STORE(last_hidden, row * WIDTH + cell.unit, state[HIDDEN(row) + cell.unit]);
#if IS_LSTM
        STORE(last_cell, row * WIDTH + cell.unit, state[SECOND(row) + cell.unit]);
#endif
    }
}
