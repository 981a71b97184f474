/* move.c: a strided copy as a loop over matrices, each of which is one call of a kernel. */
#include "cpu/move.h"

#include <string.h>

#include "ops/copy.h"

enum { TO, FROM };
enum { PIECE_ELEMENTS = 8192, CYCLES_PER_ROW = 4 };

typedef struct {
    int64_t extent, strides[2];
} side;

typedef struct {
    int operands[2];
    int64_t sizes[2], offsets[2];
    rn_walk outer[2];
    side rows, columns;
    bool split_rows; /* a matrix is cut into pieces between rows, or else between columns */
    int64_t piece, pieces;
    rn_mover *kernel; /* or NULL */
    int32_t zero;
} move_state;

/* Inlined with a constant size, each memcpy is one instruction. */
static inline void move_each(char *to, const char *from, side run, int64_t size)
{
    for (int64_t i = 0; i < run.extent; i++)
        memcpy(to + i * run.strides[TO] * size, from + i * run.strides[FROM] * size, (size_t)size);
}

static void move_run(char *to, const char *from, side run, int64_t size, int32_t zero)
{
    const char zeros[sizeof(int64_t)] = {(char)(size == 1 ? zero : 0)};
    assert(to);
    if (run.strides[TO] == 1 && !from)
        memset(to, zeros[0], (size_t)(run.extent * size));
    else if (run.strides[TO] == 1)
        rn_copy_run(to, from, (size_t)size, run.strides[FROM], run.extent);
    else if (size == RN_WORD)
        move_each(to, from ? from : zeros, run, RN_WORD);
    else if (size == 1)
        move_each(to, from ? from : zeros, run, 1);
    else
        move_each(to, from ? from : zeros, run, size);
}

static void move_matrix(const move_state *m, char *to, const char *from, side rows, side columns)
{
    if (m->kernel && columns.strides[FROM] == 1) {
        m->kernel(&(rn_move_job){to, rows.strides[TO], from, rows.strides[FROM], rows.extent,
                                 columns.extent, m->zero});
    } else if (m->kernel) {
        m->kernel(&(rn_move_job){to, rows.strides[TO], from, columns.strides[FROM], columns.extent,
                                 rows.extent});
    } else {
        enum { SHORT_RUN = 4 };
        bool down = columns.extent <= SHORT_RUN && rows.extent > columns.extent;
        side lines = down ? columns : rows;
        int64_t size = m->sizes[TO];
        for (int64_t i = 0; i < lines.extent; i++)
            move_run(to + i * lines.strides[TO] * size,
                     from ? from + i * lines.strides[FROM] * size : NULL, down ? rows : columns,
                     size, m->zero);
    }
}

static void move_pieces(const void *state, const rn_cpu_range *range)
{
    const move_state *m = state;
    for (int64_t item = range->first; item < range->end; item++) {
        side rows = m->rows, columns = m->columns, *cut = m->split_rows ? &rows : &columns;
        int64_t start = item % m->pieces * m->piece;
        cut->extent = rn_min_i64(m->piece, cut->extent - start);
        char *at[2];
        for (int i = TO; i <= FROM; i++) {
            int64_t offset = m->offsets[i] + rn_cpu_offset(&m->outer[i], item / m->pieces);
            at[i] = rn_cpu_at(range, m->operands[i]);
            if (at[i])
                at[i] += (offset + start * cut->strides[i]) * m->sizes[i];
        }
        move_matrix(m, at[TO], at[FROM], rows, columns);
    }
}

/* Takes an axis out of the loop, leaving it an extent of 1. */
static side take_axis(rn_shape *shape, int64_t strides[2][RN_MAX_RANK], int axis)
{
    if (axis < 0)
        return (side){1, {1, 1}};
    side taken = {shape->dims[axis], {strides[TO][axis], strides[FROM][axis]}};
    shape->dims[axis] = 1;
    return taken;
}

/* The axis next to the last, unless the two make so small a matrix that a longer one is better. */
static int choose_rows(const rn_shape *shape)
{
    enum { TINY_MATRIX = 32 };
    int last = shape->rank - 1, across = last - 1;
    for (int k = across - 1; k >= 0 && shape->dims[across] * shape->dims[last] < TINY_MATRIX; k--)
        if (shape->dims[k] > shape->dims[across])
            across = k;
    return across;
}

static void choose_matrix(const rn_cpu_kernels *kernels, move_state *m, rn_shape *shape,
                          int64_t strides[2][RN_MAX_RANK], rn_type to_type, rn_type from_type)
{
    int last = shape->rank - 1, across = choose_rows(shape);
    bool dense = strides[TO][last] == 1 && strides[FROM][last] == 1;
    bool words = m->sizes[TO] == RN_WORD && strides[TO][last] == 1;
    if (to_type != from_type) {
        m->kernel = kernels->convert[from_type][to_type];
        if (!dense) /* the dense axis had one element, and was merged away */
            across = last, last = -1;
    } else if (words && dense) { /* memcpy is slow on rows of a few kilobytes, on some processors */
        m->kernel = kernels->convert[RN_F32][RN_F32];
    } else if (words && !dense) {
        for (int k = 0; k < last; k++)
            if (strides[FROM][k] == 1)
                across = k, m->kernel = kernels->transpose;
    }
    m->columns = take_axis(shape, strides, last);
    m->rows = take_axis(shape, strides, across);
}

/* A transpose is cut along its longer side, in whole squares. Dense rows stay whole, or long. */
static void cut_matrix(move_state *m)
{
    enum { SQUARE = 32, LONG_RUN = 1024 };
    const int64_t rows = m->rows.extent, columns = m->columns.extent;
    const bool dense = m->columns.strides[TO] == 1 && m->columns.strides[FROM] == 1;
    m->split_rows = dense ? columns <= PIECE_ELEMENTS : rows >= columns;
    int64_t cut = m->split_rows ? rows : columns, whole = m->split_rows ? columns : rows;
    int64_t granule = !dense ? SQUARE : m->split_rows ? 1 : LONG_RUN;
    m->piece = rn_cpu_even_part(cut, PIECE_ELEMENTS / whole, granule);
    m->pieces = rn_ceil_div(cut, m->piece);
}

/* Makes words of narrower elements, if each dense row starts and ends on one. */
static bool regroup_as_words(move_state *m, rn_shape *shape, int64_t strides[2][RN_MAX_RANK])
{
    const int last = shape->rank - 1;
    const int64_t per_word = RN_WORD / m->sizes[TO];
    if (per_word < 2 || shape->dims[last] % per_word != 0)
        return false;
    for (int i = TO; i <= FROM; i++) {
        int64_t all = m->offsets[i];
        for (int k = 0; k < last; k++)
            all |= strides[i][k];
        if (strides[i][last] != 1 || (all & (per_word - 1)))
            return false;
    }
    shape->dims[last] /= per_word;
    for (int i = TO; i <= FROM; i++) {
        m->sizes[i] = RN_WORD, m->offsets[i] /= per_word;
        for (int k = 0; k < last; k++)
            strides[i][k] /= per_word;
    }
    return true;
}

void rn_cpu_move(rn_cpu_draft *d, const rn_shape *shape, const rn_cpu_view *to,
                 const rn_cpu_view *from, int32_t zero)
{
    int64_t count = rn_shape_count(shape), strides[2][RN_MAX_RANK];
    if (count == 0)
        return;
    move_state m = {.operands = {to->operand, from->operand},
                    .sizes = {rn_type_size(to->type), rn_type_size(from->type)},
                    .offsets = {to->offset, from->offset},
                    .zero = zero};
    rn_shape loop = *shape;
    memcpy(strides[TO], to->strides, sizeof strides[TO]);
    memcpy(strides[FROM], from->strides, sizeof strides[FROM]);
    rn_merge_axes(&loop, strides, 2);
    if (to->type == from->type && regroup_as_words(&m, &loop, strides))
        count = rn_shape_count(&loop);
    choose_matrix(d->kernels, &m, &loop, strides, to->type, from->type);
    for (int i = TO; i <= FROM; i++)
        m.outer[i] = rn_walk_strided(&loop, strides[i]);

    cut_matrix(&m);
    double cycles = (double)count * (0.25 + (double)CYCLES_PER_ROW / (double)m.columns.extent);
    rn_cpu_phase(d, move_pieces, &m, sizeof m, rn_shape_count(&loop) * m.pieces, cycles);
}

rn_cpu_view rn_cpu_dense(int operand, rn_type type, const rn_shape *shape)
{
    rn_cpu_view view = {operand, type};
    rn_shape_strides(shape, view.strides);
    return view;
}

rn_cpu_view rn_cpu_read_through(rn_cpu_draft *d, rn_value *value)
{
    const rn_node *copy = rn_made_by(value, &rn_op_copy);
    if (!copy || value->constant || !rn_used_once(value) || value->type != RN_F32 ||
        copy->in[0]->type != RN_F32)
        return rn_cpu_dense(rn_cpu_read_words(d, value), RN_F32, &value->shape);
    rn_cpu_view view = {rn_draft_read(d->draft, copy->in[0]), RN_F32};
    view.offset = rn_copy_strides(copy, view.strides);
    return view;
}

rn_type rn_cpu_word_type(rn_type type)
{
    switch (type) {
    case RN_F32:
    case RN_F16:
        return RN_F32;
    case RN_I32:
    case RN_I16:
    case RN_U16:
    case RN_I8:
    case RN_U8:
    case RN_BOOL:
        return RN_I32;
    default:
        return RN_TYPE_UNKNOWN;
    }
}

rn_mover *rn_cpu_widener(const rn_cpu_kernels *kernels, rn_type type)
{
    if (rn_type_size(type) == RN_WORD)
        return kernels->convert[RN_F32][RN_F32];
    return kernels->convert[type == RN_BOOL ? RN_U8 : type][rn_cpu_word_type(type)];
}

rn_mover *rn_cpu_narrower(const rn_cpu_kernels *kernels, rn_type type)
{
    if (rn_cpu_word_type(type) == RN_F32 || type == RN_I32)
        return kernels->convert[RN_F32][type == RN_F16 ? RN_F16 : RN_F32];
    return kernels->convert[RN_I32][rn_type_size(type) == 1 ? RN_U8 : RN_U16];
}

bool rn_cpu_has_words(const rn_value *value)
{
    return rn_cpu_word_type(value->type) != RN_TYPE_UNKNOWN ||
           (value->constant && rn_compute_type(value->type) == RN_F32);
}

static void pack_words(const void *context, const void *const *sources, void *packed)
{
    const rn_value *value = context;
    rn_walk all = rn_walk_broadcast(&value->shape, &value->shape);
    rn_walk_read(&all, rn_type_is_float(value->type) ? RN_F32 : RN_I32, packed, value->type,
                 sources[0], 0, rn_count(value));
}

int rn_cpu_read_words(rn_cpu_draft *d, rn_value *value)
{
    if (!value)
        return RN_NO_OPERAND;
    if (rn_type_size(value->type) == RN_WORD)
        return rn_draft_read(d->draft, value);
    int64_t bytes = rn_count(value) * RN_WORD;
    if (value->constant)
        return rn_draft_packed(d->draft,
                               &(rn_packing){"words", {value}, (size_t)bytes, pack_words, value});
    rn_type type = value->type == RN_BOOL ? RN_U8 : value->type;
    rn_cpu_view from = rn_cpu_dense(rn_draft_read(d->draft, value), type, &value->shape);
    rn_cpu_view to = rn_cpu_dense(rn_cpu_scratch(d, bytes), rn_cpu_word_type(type), &value->shape);
    rn_cpu_move(d, &value->shape, &to, &from, 0);
    return to.operand;
}

int rn_cpu_write_words(rn_cpu_draft *d, rn_value *value)
{
    return value->type == RN_F32 ? rn_draft_write(d->draft, value)
                                 : rn_cpu_scratch(d, rn_count(value) * RN_WORD);
}

void rn_cpu_narrow_output(rn_cpu_draft *d, rn_value *value, int words)
{
    if (value->type == RN_F32)
        return;
    rn_cpu_view from = rn_cpu_dense(words, RN_F32, &value->shape);
    rn_cpu_view to = rn_cpu_dense(rn_draft_write(d->draft, value), value->type, &value->shape);
    rn_cpu_move(d, &value->shape, &to, &from, 0);
}
