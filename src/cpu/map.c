/* map.c: a formula over a whole tensor, as a map or after another operator. */
#include "cpu/drivers.h"
#include "cpu/epilogue.h"

enum { PIECE = 2048 };

/* An item is a row, or a piece of a long one. */
typedef struct {
    const rn_formula *formula;
    int64_t pieces;
} map_state;

static void map_items(const void *state, const rn_cpu_range *range)
{
    const map_state *m = state;
    const int64_t columns = m->formula->columns;
    for (int64_t item = range->first, count; item < range->end; item += count) {
        int64_t row = item / m->pieces, piece = item % m->pieces, left = range->end - item;
        rn_cpu_block block = {row, left / m->pieces, 0, columns};
        count = block.rows * m->pieces;
        if (piece > 0 || count == 0) {
            count = rn_min_i64(left, m->pieces - piece);
            block = (rn_cpu_block){row, 1, piece * PIECE,
                                   rn_min_i64(count * PIECE, columns - piece * PIECE)};
        }
        rn_formula_run(m->formula, range, block, NULL);
    }
}

static void add_map_phase(rn_cpu_draft *d, int out, int result)
{
    const rn_formula *formula = rn_formula_compile(d, out, result, false);
    if (!formula)
        return;
    map_state m = {formula, rn_ceil_div(formula->columns, PIECE)};
    rn_cpu_phase(d, map_items, &m, sizeof m, formula->rows * m.pieces,
                 formula->cycles * (double)rn_count(d->node->out[0]));
}

bool rn_cpu_map(rn_cpu_draft *d)
{
    rn_cpu_begin(d, "formula");
    add_map_phase(d, rn_draft_write(d->draft, d->node->out[0]), RN_NO_OPERAND);
    return true;
}

rn_cpu_result rn_cpu_declare_result(rn_cpu_draft *d)
{
    rn_value *value = d->node->out[0];
    int out = rn_draft_write(d->draft, value);
    bool in_place = rn_type_size(value->type) == RN_WORD;
    return (rn_cpu_result){in_place ? out : rn_cpu_scratch(d, rn_count(value) * RN_WORD), out};
}

rn_cpu_result rn_cpu_declare_output(rn_cpu_draft *d)
{
    int out = rn_draft_write(d->draft, d->node->out[0]);
    return (rn_cpu_result){out, out};
}

void rn_cpu_finish_result(rn_cpu_draft *d, rn_cpu_result result)
{
    if (d->node->expr.count > 0 || result.words != result.out)
        add_map_phase(d, result.out, result.words);
}
