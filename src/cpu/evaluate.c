/* evaluate.c: runs a formula, tile by tile.
 *
 * A tile is a few whole rows of the block, or a piece of one. Dense words are read and written in
 * place; everything else goes through a register. */
#include <string.h>

#include "cpu/formula.h"
#include "plan/host.h"

enum { REGISTER_WORDS = 4096, MAX_TILE = 1024, GROUP_BYTES = RN_GROUP * RN_WORD };

typedef struct {
    const rn_formula *formula;
    const rn_cpu_range *range;
    rn_cpu_block block;
    const int32_t *results;
    char *out;
    int32_t *registers;
    int64_t capacity; /* of a register */
    rn_lanes places[RN_EXPR_MAX_TERMS + RN_FORMULA_MAX_CONSTANTS];
} machine;

static int32_t *register_at(const machine *m, int number)
{
    return m->registers + number * m->capacity;
}

/* Spreads each of the first `rows` words over a row, from the last one down. */
static void spread(int32_t *words, int64_t rows, int64_t columns)
{
    enum { BURST = 4 };
    for (int64_t row = rows - 1; row >= 0; row--) {
        int32_t word = words[row], burst[BURST] = {word, word, word, word},
                *to = words + row * columns;
        for (int64_t i = 0; i < columns && columns < BURST; i++)
            to[i] = word;
        for (int64_t i = 0; i < columns && columns >= BURST; i += BURST)
            memcpy(to + rn_min_i64(i, columns - BURST), burst, sizeof burst);
    }
}

/* `as_before` says that the previous tile began at the same column, and was no smaller. */
static void load_input(machine *m, const rn_formula_input *input, rn_cpu_block tile, bool as_before)
{
    rn_lanes *place = &m->places[input->target];
    if (input->operand == RN_NO_OPERAND) {
        int64_t offset =
            (tile.row - m->block.row) * m->block.columns + tile.column - m->block.column;
        *place = (rn_lanes){m->results + offset, GROUP_BYTES};
        return;
    }
    int64_t pitch = input->rows.strides[input->rows.shape.rank - 1];
    bool same_rows = input->rows.shape.rank == 1 && pitch == 0;
    if (same_rows && as_before)
        return;

    const char *base = rn_cpu_at(m->range, input->operand);
    int32_t *words = register_at(m, input->target);
    *place = (rn_lanes){words, GROUP_BYTES};
    if (input->repeats && (same_rows || tile.rows == 1))
        tile.rows = 1, tile.columns = RN_GROUP, place->step = 0;
    int64_t columns = input->repeats ? 1 : tile.columns, first = input->repeats ? 0 : tile.column;

    for (int64_t row = 0, rows; row < tile.rows; row += rows) {
        rows = rn_cpu_run_length(&input->rows, tile.row + row, tile.rows - row);
        const char *from =
            base + (rn_cpu_offset(&input->rows, tile.row + row) + first) * input->size;
        bool dense = rows == 1 || pitch == columns;
        if (dense && rows == tile.rows && input->size == RN_WORD && !input->repeats &&
            rows * columns % RN_GROUP == 0) {
            place->data = from;
            return;
        }
        input->widen(&(rn_move_job){words + row * columns, columns, from, pitch, dense ? 1 : rows,
                                    dense ? rows * columns : columns, input->zero});
    }
    if (input->repeats)
        spread(words, tile.rows, tile.columns);
    /* Stale bits in the rest of the last group could be subnormal, and slow. */
    int64_t count = tile.rows * tile.columns;
    if (count % RN_GROUP)
        memset(words + count, 0, (size_t)(RN_GROUP - count % RN_GROUP) * RN_WORD);
}

static void store_result(machine *m, char *out, rn_cpu_block tile, bool dense)
{
    const rn_formula *f = m->formula;
    rn_lanes result = m->places[f->result];
    int64_t count = tile.rows * tile.columns;
    if (result.step == 0) {
        int32_t *words = register_at(m, f->register_count);
        memcpy(words, result.data, RN_WORD);
        spread(words, 1, count);
        result.data = words;
    }
    f->narrow(&(rn_move_job){out, f->columns, result.data, tile.columns, dense ? 1 : tile.rows,
                             dense ? count : tile.columns});
}

static void run_tile(machine *m, rn_cpu_block tile, bool as_before)
{
    const rn_formula *f = m->formula;
    for (int i = 0; i < f->input_count; i++)
        load_input(m, &f->inputs[i], tile, as_before);

    size_t count = (size_t)(tile.rows * tile.columns);
    char *out = m->out + (tile.row * f->columns + tile.column) * f->out_size;
    bool dense = tile.rows == 1 || tile.columns == f->columns;
    bool in_place = dense && f->out_size == RN_WORD && count % RN_GROUP == 0;
    for (int i = 0; i < f->instruction_count; i++) {
        const rn_formula_instruction *instruction = &f->instructions[i];
        const uint8_t *args = instruction->args;
        bool writes_out =
            in_place && i == f->instruction_count - 1 && instruction->target == f->result;
        void *target = writes_out ? (void *)out : register_at(m, instruction->target);
        instruction->kernel(
            target, (rn_lanes[]){m->places[args[0]], m->places[args[1]], m->places[args[2]]},
            count);
        if (writes_out)
            return;
    }
    store_result(m, out, tile, dense);
}

/* As many rows as fit, and if possible a whole number of groups. */
static int64_t rows_per_tile(int64_t capacity, int64_t columns)
{
    int64_t rows = capacity / columns;
    int64_t granule = RN_GROUP / rn_min_i64(columns & -columns, RN_GROUP);
    return rows >= granule ? rows - rows % granule : rows;
}

static void run_block(const rn_formula *formula, const rn_cpu_range *range, rn_cpu_block block,
                      const void *results, void *out)
{
    _Alignas(RN_HOST_ALIGNMENT) int32_t registers[REGISTER_WORDS];
    machine m; /* not zeroed: `places` is large */
    m.formula = formula, m.range = range, m.block = block, m.results = results;
    m.out = out, m.registers = registers;
    m.capacity =
        rn_min_i64(REGISTER_WORDS / RN_GROUP / (formula->register_count + 1) * RN_GROUP, MAX_TILE);
    for (int i = formula->input_count; i < formula->register_count; i++)
        m.places[i] = (rn_lanes){register_at(&m, i), GROUP_BYTES};
    for (int i = 0; i < formula->constant_count; i++)
        m.places[RN_EXPR_MAX_TERMS + i] = (rn_lanes){formula->constants[i], 0};

    int64_t width = rn_min_i64(block.columns, m.capacity);
    int64_t height = rows_per_tile(m.capacity, width);
    for (int64_t row = 0; row < block.rows; row += height)
        for (int64_t column = 0; column < block.columns; column += width) {
            rn_cpu_block tile = {block.row + row, rn_min_i64(height, block.rows - row),
                                 block.column + column, rn_min_i64(width, block.columns - column)};
            run_tile(&m, tile, row > 0 && width == block.columns);
        }
}

void rn_formula_run(const rn_formula *formula, const rn_cpu_range *range, rn_cpu_block block,
                    const void *results)
{
    run_block(formula, range, block, results, rn_cpu_at(range, formula->out));
}

void rn_formula_apply(const rn_formula *formula, const rn_cpu_range *range, void *words,
                      int64_t count)
{
    run_block(formula, range, (rn_cpu_block){0, 1, 0, count}, words, words);
}
