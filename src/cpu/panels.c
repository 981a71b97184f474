/* panels.c: packs matrices into panels. */
#include "cpu/panels.h"

#include <string.h>

#include "base/half.h"

const ptrdiff_t rn_cpu_single_run = 0;

typedef struct {
    const rn_cpu_kernels *kernels;
    rn_cpu_matrices from;
    rn_cpu_panels to;
    rn_type type;
    int64_t offset;
} packer;

static bool is_byte(const rn_value *value, int32_t zero)
{
    return rn_type_is_byte(value->type) && zero >= rn_type_min(value->type) &&
           zero <= rn_type_max(value->type);
}

/* What to subtract from bytes of one type to bring them into the range of another. */
static int32_t byte_shift(rn_type from, rn_type to)
{
    return (int32_t)(rn_type_min(from) - rn_type_min(to));
}

bool rn_cpu_can_multiply(const rn_node *node, int32_t first_zero, int32_t second_zero,
                         rn_type sum_type)
{
    return rn_type_is_float(node->in[0]->type) ||
           (is_byte(node->in[0], first_zero) && is_byte(node->in[1], second_zero) &&
            (sum_type == RN_I32 || sum_type == RN_TYPE_UNKNOWN));
}

static void pack_floats(const packer *p, const char *from, float *to, int64_t columns)
{
    const rn_cpu_matrices *m = &p->from;
    int64_t rows = m->run_count * m->run_length, width = p->to.width;
    if (p->type == RN_F32 && m->column_stride == 1 && width > 1) {
        p->kernels->convert[RN_F32][RN_F32](
            &(rn_move_job){to, width, from, m->row_stride, rows, columns});
    } else if (p->type == RN_F32 && m->row_stride == 1) {
        p->kernels->transpose(&(rn_move_job){to, width, from, m->column_stride, columns, rows});
    } else {
        for (int64_t row = 0; row < rows; row++)
            for (int64_t column = 0; column < columns; column++) {
                int64_t at = row * m->row_stride + column * m->column_stride;
                to[row * width + column] = p->type == RN_F32 ? ((const float *)from)[at]
                                           : p->type == RN_F16
                                               ? rn_f16_to_float(((const uint16_t *)from)[at])
                                               : (float)rn_load_float(p->type, from, at);
            }
    }
}

/* Of int16 or of halves. */
static void pack_pairs(const packer *p, const char *from, uint16_t *to, int64_t columns)
{
    const rn_cpu_matrices m = p->from;
    const int64_t width = p->to.width;
    const int sign = p->type == RN_I8 ? -INT8_MIN : 0;
    for (int64_t run = 0; run < m.run_count; run++) {
        for (int64_t k = 0; k < m.run_length; k++) {
            int64_t at = (run * m.run_length + k) * m.row_stride;
            uint16_t *pairs = to + (run * p->to.depth + k / 2) * width * 2;
            for (int64_t column = 0; column < columns; column++, at += m.column_stride)
                pairs[rn_pair_position(p->kernels, column, k % 2)] =
                    p->to.words == RN_WORDS_HALVES
                        ? rn_f16_from_float((float)rn_load_float(p->type, from, at))
                        : (uint16_t)(((uint8_t)from[at] ^ sign) - sign - m.zero);
        }
    }
}

/* sum((a - y) * (b - z)) = -y * sum(b - z) + sum(a * b) - sum(a * z). A panel starts with the first
 * of these terms, and the last is the product of a row and a column of z. */
static void pack_bytes(const packer *p, const uint8_t *from, int8_t *to, int64_t columns)
{
    const rn_cpu_matrices m = p->from;
    const int64_t step = p->to.width * RN_WORD;
    const int32_t shift = byte_shift(p->type, RN_I8), zero = m.zero - shift;
    uint32_t sums[RN_MAX_PANEL_COLUMNS] = {0};
    for (int64_t run = 0; run < m.run_count; run++) {
        for (int64_t k = 0; k < m.run_length; k++) {
            int64_t at = (run * m.run_length + k) * m.row_stride;
            int8_t *bytes = to + (1 + run * p->to.depth + k / RN_WORD) * step + k % RN_WORD;
            bytes[0] = (int8_t)zero; /* which stays only in the panel after the last column */
            for (int64_t column = 0; column < columns; column++, at += m.column_stride) {
                int8_t weight = (int8_t)(from[at] - shift);
                bytes[column * RN_WORD] = weight;
                sums[column] += (uint32_t)(weight - zero);
            }
        }
    }
    for (int64_t column = 0; column < columns; column++)
        sums[column] *= (uint32_t)-p->to.row_zero;
    memcpy(to, sums, (size_t)step);
}

static void pack_panel(const void *state, const void *source, void *panel, int64_t index)
{
    const packer *p = state;
    int64_t width = p->to.width, first = index % p->to.panels_per_matrix * width;
    int64_t columns = rn_min_i64(width, p->from.columns - first);
    int64_t offset = p->offset + rn_cpu_offset(&p->from.matrices, index / p->to.panels_per_matrix) +
                     (columns > 0 ? first : 0) * p->from.column_stride;
    const char *from = (const char *)source + offset * (int64_t)rn_type_size(p->type);
    if (columns < width || p->to.words != RN_WORDS_FLOAT)
        memset(panel, 0, (size_t)p->to.panel_bytes);
    if (p->to.words == RN_WORDS_FLOAT)
        pack_floats(p, from, panel, columns);
    else if (p->to.words == RN_WORDS_BYTES)
        pack_bytes(p, (const uint8_t *)from, panel, columns);
    else
        pack_pairs(p, from, panel, columns);
}

/* A line of the ring is a row of a matrix, or else a column. */
static void pack_ring(const void *state, const rn_cpu_range *range)
{
    const packer *p = state;
    const rn_cpu_ring *ring = p->from.ring;
    const int64_t width = p->to.width, depth = p->to.depth;
    const bool by_rows = p->from.column_stride == 1 && p->from.row_stride == p->from.columns;
    const int64_t lines = by_rows ? depth : p->from.columns;
    for (int64_t matrix = range->first; matrix < range->end; matrix++) {
        float *panels = (float *)rn_cpu_panel(&p->to, range, matrix, 0);
        if (p->from.columns % width != 0)
            memset(panels + p->from.columns / width * width * depth, 0, (size_t)p->to.panel_bytes);
        for (int64_t line = 0; line < lines; line++) {
            rn_cpu_ring_row at = rn_cpu_locate_row(ring, range, matrix * lines + line);
            float *to =
                panels + (by_rows ? line * width : line / width * width * depth + line % width);
            for (int64_t run = 0, lane = 0; run < ring->run_count; run++) {
                const float *from = (const void *)(at.line + rn_cpu_run_offset(ring, at.slot, run));
                for (int64_t i = 0; i < ring->run_length; i++) {
                    to[lane] = from[i];
                    if (!by_rows || ++lane == width)
                        lane = 0, to += by_rows ? width * depth : width;
                }
            }
        }
    }
}

rn_cpu_view rn_cpu_read_weights(rn_cpu_draft *d, rn_value *value)
{
    if (value->constant)
        return rn_cpu_dense(RN_NO_OPERAND, value->type, &value->shape);
    if (rn_type_is_float(value->type))
        return rn_cpu_dense(rn_cpu_read_words(d, value), RN_F32, &value->shape);
    return rn_cpu_dense(rn_draft_read(d->draft, value), value->type, &value->shape);
}

rn_cpu_view rn_cpu_read_factor(rn_cpu_draft *d, rn_value *value)
{
    bool may_be_strided = !value->constant && value->type == RN_F32;
    return may_be_strided ? rn_cpu_read_through(d, value) : rn_cpu_read_weights(d, value);
}

/* Halves are for a layer's long, even runs: a spare element could be infinite. */
static bool takes_halves(const rn_cpu_draft *d, const rn_value *value, const rn_cpu_matrices *m)
{
    return d->draft->settings->half && d->kernels->gemm[RN_WORDS_HALVES] && value->constant &&
           m->row_type != RN_TYPE_UNKNOWN && m->run_length >= RN_HALF_STEPS &&
           m->run_length % 2 == 0;
}

static rn_cpu_panels choose_words(const rn_cpu_draft *d, const rn_value *value,
                                  const rn_cpu_matrices *m)
{
    enum { THIN_DEPTH = 24 }; /* for each column, to pay for summing its lanes */
    const rn_cpu_kernels *kernels = d->kernels;
    rn_cpu_panels panels = {.row_type = RN_F32, .width = kernels->panel_columns};
    if (rn_type_is_float(value->type)) {
        if (2 * m->columns < kernels->lanes && m->run_length >= kernels->lanes &&
            m->run_count * m->run_length >= THIN_DEPTH * m->columns)
            panels.width = 1;
        else if (takes_halves(d, value, m))
            panels.words = RN_WORDS_HALVES, panels.row_type = RN_F16;
    } else if (kernels->gemm[RN_WORDS_BYTES]) {
        panels.words = RN_WORDS_BYTES, panels.row_type = kernels->row_bytes;
        panels.row_shift = byte_shift(m->row_type, panels.row_type);
        panels.row_zero = m->row_zero - panels.row_shift;
        panels.has_row_terms = m->zero != byte_shift(value->type, RN_I8);
    } else {
        panels.words = RN_WORDS_PAIRS, panels.row_type = RN_I16;
        panels.row_shift = m->row_zero;
    }
    return panels;
}

bool rn_cpu_takes_float_panels(const rn_cpu_draft *d, const rn_value *value,
                               const rn_cpu_matrices *matrices)
{
    rn_cpu_panels panels = choose_words(d, value, matrices);
    return panels.words == RN_WORDS_FLOAT && panels.width > 1;
}

rn_cpu_panels rn_cpu_pack_panels(rn_cpu_draft *d, rn_value *value, const rn_cpu_view *view,
                                 const rn_cpu_matrices *matrices)
{
    const rn_cpu_matrices *m = matrices;
    rn_cpu_panels panels = choose_words(d, value, m);
    const int64_t width = panels.width, count = rn_shape_count(&m->matrices.shape);
    panels.columns = m->columns, panels.run_count = m->run_count, panels.run_length = m->run_length;
    panels.panels_per_matrix = rn_ceil_div(m->columns, width) + panels.has_row_terms;
    panels.depth = rn_ceil_div(m->run_length * (int64_t)rn_type_size(panels.row_type), RN_WORD);
    panels.panel_bytes =
        (m->run_count * panels.depth + (panels.words == RN_WORDS_BYTES)) * width * RN_WORD;

    const int64_t parameters[] = {
        width,        count,          m->matrices.strides[0], m->columns, m->column_stride,
        m->run_count, m->run_length,  m->row_stride,          m->zero,    view->offset,
        panels.words, panels.row_zero};
    char layout[RN_CPU_LAYOUT_BYTES];
    rn_cpu_name_layout(layout, "panels", parameters, RN_COUNT_OF(parameters));
    packer p = {d->kernels, *m, panels, view->type, view->offset};
    if (m->ring) {
        rn_cpu_read_ring(d, m->ring);
        p.to.operand = rn_cpu_scratch(d, count * panels.panels_per_matrix * panels.panel_bytes);
        rn_cpu_phase(d, pack_ring, &p, sizeof p, count, (double)rn_count(value));
        return p.to;
    }
    panels.operand =
        rn_cpu_pack(d, &(rn_cpu_packing){layout, view->operand, value->constant ? value : NULL,
                                         count * panels.panels_per_matrix, panels.panel_bytes,
                                         pack_panel, &p, sizeof p});
    return panels;
}

rn_cpu_panels rn_cpu_pack_rows_as_columns(rn_cpu_draft *d, rn_value *value, int64_t first,
                                          int64_t count)
{
    int64_t length = rn_dim(value, -1);
    rn_cpu_view view = rn_cpu_read_weights(d, value);
    view.offset = first * length;
    return rn_cpu_pack_panels(
        d, value, &view,
        &(rn_cpu_matrices){rn_cpu_line(1, count * length), count, length, 1, length, 1});
}

static void pack_groups(const void *state, const void *source, void *panel, int64_t index)
{
    const packer *p = state;
    const int64_t lanes = p->to.width, taps = p->to.run_count, group = p->to.depth;
    float *to = panel;
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t k = 0; k < group; k++)
            for (int64_t c = index * lanes; c < (index + 1) * lanes; c++)
                *to++ = (float)rn_load_float(p->type, source,
                                             (c * taps + tap) * group + (c % group ^ k));
}

rn_cpu_panels rn_cpu_pack_small_groups(rn_cpu_draft *d, rn_value *weights, const rn_cpu_view *view)
{
    const int64_t lanes = d->kernels->lanes, group = rn_dim(weights, -1);
    const int64_t taps = rn_count(weights) / rn_dim(weights, 0) / group;
    packer p = {.to = {.columns = lanes,
                       .run_count = taps,
                       .run_length = lanes,
                       .depth = group,
                       .width = lanes,
                       .panel_bytes = taps * group * lanes * RN_WORD,
                       .panels_per_matrix = 1,
                       .row_type = RN_F32,
                       .grouped = true},
                .type = view->type};
    char layout[RN_CPU_LAYOUT_BYTES];
    rn_cpu_name_layout(layout, "groups", (int64_t[]){lanes, taps, group}, 3);
    p.to.operand =
        rn_cpu_pack(d, &(rn_cpu_packing){layout, view->operand, weights->constant ? weights : NULL,
                                         rn_dim(weights, 0) / lanes, p.to.panel_bytes, pack_groups,
                                         &p, sizeof p});
    return p.to;
}
