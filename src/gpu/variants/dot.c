/* dot.c: packs 8-bit weights for dot-product instructions. */
#include "gpu/variants/dot.h"

#include <inttypes.h>
#include <stdio.h>

#define WORD_BYTES 4

typedef struct {
    const rn_matrices *matrices;
    rn_type type;
    int32_t signed_x_zero, b_zero;
} word_packing;

/* What to take from an element to make it a signed byte. */
static int32_t shift_of(rn_type type)
{
    return type == RN_U8 ? -INT8_MIN : 0;
}

bool rn_holds_bytes(const rn_value *value, int32_t zero)
{
    return rn_type_is_byte(value->type) && zero >= rn_type_min(value->type) &&
           zero <= rn_type_max(value->type);
}

bool rn_suits_byte_dots(const rn_draft *draft, const rn_node *node, int64_t depth, int32_t x_zero,
                        int32_t b_zero)
{
    const rn_value *x = node->in[0], *b = node->in[1];
    return rn_caps(draft)->byte_dots && rn_holds_bytes(x, x_zero) && rn_holds_bytes(b, b_zero) &&
           rn_is_weight(b) && rn_count(b) > 0 && depth % WORD_BYTES == 0 && !rn_splits_rows(x);
}

/* `words` points to the column's first word, in rows of `width`. */
static void pack_column(const word_packing *packing, const void *source, int64_t first,
                        uint32_t *words, int64_t width)
{
    const rn_matrices *m = packing->matrices;
    int64_t step = m->transposed ? 1 : m->columns;
    uint32_t total = 0;
    for (int64_t row = 0; row < m->rows; row++) {
        int64_t weight = rn_load_int(packing->type, source, first + row * step);
        int8_t *bytes = (int8_t *)&words[row / WORD_BYTES * width];
        bytes[row % WORD_BYTES] = (int8_t)(weight - shift_of(packing->type));
        total += (uint32_t)(weight - packing->b_zero);
    }
    words[m->rows / WORD_BYTES * width] = total * (uint32_t)-packing->signed_x_zero;
}

static int64_t words_per_matrix(const rn_matrices *m)
{
    return (m->rows / WORD_BYTES + 1) * rn_round_up(m->columns, 4);
}

static void pack_words(const void *context, const void *const *sources, void *packed)
{
    const word_packing *packing = context;
    const rn_matrices *m = packing->matrices;
    for (int64_t matrix = 0; matrix < m->count; matrix++) {
        uint32_t *words = (uint32_t *)packed + matrix * words_per_matrix(m);
        for (int64_t column = 0; column < m->columns; column++) {
            int64_t first = matrix * m->rows * m->columns + column * (m->transposed ? m->rows : 1);
            pack_column(packing, sources[0], first, words + column, rn_round_up(m->columns, 4));
        }
    }
}

void rn_launch_byte_dots(rn_launch *launch, const rn_node *node, const rn_matrices *m,
                         int32_t x_zero, int32_t b_zero)
{
    rn_value *x = node->in[0], *b = node->in[1];
    word_packing context = {m, b->type, x_zero - shift_of(x->type), b_zero};
    char layout[96];
    snprintf(layout, sizeof layout, "words %" PRId64 " %" PRId64 " %d %d %" PRId32 " %" PRId32,
             m->rows, m->columns, m->transposed, b->type, context.signed_x_zero, b_zero);
    rn_packing packing = {.layout = layout,
                          .sources = {b},
                          .bytes = (size_t)(m->count * words_per_matrix(m)) * WORD_BYTES,
                          .pack = pack_words,
                          .context = &context};
    rn_launch_packed(launch, "b", RN_U32, &packing);
    rn_launch_constant(launch, "BYTE_DOTS", true);
    rn_launch_constant(launch, "COLUMNS", m->columns);
    rn_launch_constant(launch, "X_SHIFT", shift_of(x->type));
    rn_launch_constant(launch, "B_SHIFT", shift_of(b->type));
}
