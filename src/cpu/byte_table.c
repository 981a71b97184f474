/* byte_table.c: a function from bytes to bytes, such as a quantised activation, as a table.
 *
 * The function is a map of one input, or a gather whose indices such a map makes. */
#include "cpu/drivers.h"
#include "ops/evaluate.h"
#include "ops/gather.h"
#include "ops/map.h"

enum {
    ENTRIES = 256,
    MIN_ELEMENTS = 4 * ENTRIES, /* to pay for making the table */
    PIECE = 1024,
};

typedef struct {
    int in, out;
    int source; /* of a gather, whose positions the table then holds */
    int64_t count;
    uint8_t table[ENTRIES];
} table_state;

static void look_up_pieces(const void *state, const rn_cpu_range *range)
{
    const table_state *s = state;
    const uint8_t *source = rn_cpu_at(range, s->source);
    uint8_t gathered[ENTRIES];
    for (int i = 0; source && i < ENTRIES; i++)
        gathered[i] = source[s->table[i]];
    int64_t first = range->first * PIECE, end = rn_min_i64(range->end * PIECE, s->count);
    range->kernels->look_up((uint8_t *)rn_cpu_at(range, s->out) + first,
                            (const uint8_t *)rn_cpu_at(range, s->in) + first, (size_t)(end - first),
                            source ? gathered : s->table);
}

static bool maps_bytes(const rn_node *map)
{
    return map && map->in_count == 1 && rn_type_is_byte(map->in[0]->type) &&
           rn_count(map->in[0]) >= MIN_ELEMENTS;
}

/* Works out a map to integers for every byte. False unless each result is in [low, high]. */
static bool tabulate(const rn_node *map, int64_t low, int64_t high, uint8_t table[ENTRIES])
{
    enum { BATCH = 32 };
    const rn_term *terms = map->expr.terms;
    const int last = map->expr.count - 1;
    rn_wide values[RN_EXPR_MAX_TERMS][BATCH];
    for (int first = 0; first < ENTRIES; first += BATCH) {
        for (int t = 0; t <= last; t++) {
            const void *args[3] = {0};
            for (int k = 0; k < rn_expr_arity(terms[t].op); k++)
                args[k] = values[terms[t].args[k]];
            if (terms[t].op != RN_EXPR_INPUT)
                rn_evaluate_term(&terms[t], terms[args[0] ? terms[t].args[0] : t].type, values[t],
                                 args, BATCH);
            for (int i = 0; terms[t].op == RN_EXPR_INPUT && i < BATCH; i++)
                ((uint8_t *)values[t])[i] = (uint8_t)(first + i);
        }
        for (int i = 0; i < BATCH; i++) {
            int64_t entry = rn_load_int(terms[last].type, values[last], i);
            if (entry < low || entry > high)
                return false;
            table[first + i] = (uint8_t)entry;
        }
    }
    return true;
}

bool rn_cpu_byte_table(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    const bool gathers = node->op == &rn_op_gather;
    const rn_node *map = gathers ? rn_made_by(node->in[1], &rn_op_map) : node;
    if (!maps_bytes(map) || !rn_type_is_byte(node->out[0]->type) ||
        (gathers && (node->in[0]->shape.rank != 1 || node->in[0]->type != node->out[0]->type ||
                     node->in[1]->constant || !rn_used_once(node->in[1]))))
        return false;
    table_state s = {.count = rn_count(node->out[0])};
    /* A negative position counts from the end, where a whole table has its low byte. */
    int64_t extent = gathers ? rn_count(node->in[0]) : ENTRIES;
    if (extent > ENTRIES || !tabulate(map, extent == ENTRIES ? -ENTRIES : 0, extent - 1, s.table))
        return false;

    rn_cpu_begin(d, "byte table");
    if (gathers)
        rn_draft_claim(d->draft, map);
    s.source = gathers ? rn_draft_read(d->draft, node->in[0]) : RN_NO_OPERAND;
    s.in = rn_draft_read(d->draft, map->in[0]);
    s.out = rn_draft_write(d->draft, node->out[0]);
    rn_cpu_phase(d, look_up_pieces, &s, sizeof s, rn_ceil_div(s.count, PIECE),
                 2.0 * (double)s.count / d->kernels->lanes);
    return true;
}
