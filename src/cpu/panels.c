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
    enum { LARGEST_ZERO = INT16_MAX - UINT8_MAX }; /* the difference must fit an int16 */
    return (value->type == RN_I8 || value->type == RN_U8) && zero >= -LARGEST_ZERO &&
           zero <= LARGEST_ZERO;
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

static void pack_pairs(const packer *p, const uint8_t *from, int16_t *to, int64_t columns)
{
    const rn_cpu_matrices m = p->from;
    const int64_t width = p->to.width;
    const int sign = p->type == RN_I8 ? -INT8_MIN : 0;
    for (int64_t run = 0; run < m.run_count; run++) {
        for (int64_t k = 0; k < m.run_length; k++) {
            const uint8_t *row = from + (run * m.run_length + k) * m.row_stride;
            int16_t *pairs = to + (run * p->to.depth + k / 2) * width * 2 + k % 2;
            for (int64_t column = 0; column < columns; column++)
                pairs[column * 2] =
                    (int16_t)((row[column * m.column_stride] ^ sign) - sign - m.zero);
        }
    }
}

static void pack_panel(const void *state, const void *source, void *panel, int64_t index)
{
    const packer *p = state;
    int64_t width = p->to.width, first = index % p->to.panels_per_matrix * width;
    int64_t columns = rn_min_i64(width, p->from.columns - first);
    int64_t offset = p->offset + rn_cpu_offset(&p->from.matrices, index / p->to.panels_per_matrix) +
                     first * p->from.column_stride;
    const char *from = (const char *)source + offset * (int64_t)rn_type_size(p->type);
    if (columns < width || p->to.integer)
        memset(panel, 0, (size_t)p->to.panel_bytes);
    if (p->to.integer)
        pack_pairs(p, (const uint8_t *)from, panel, columns);
    else
        pack_floats(p, from, panel, columns);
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

rn_cpu_panels rn_cpu_pack_panels(rn_cpu_draft *d, rn_value *value, const rn_cpu_view *view,
                                 const rn_cpu_matrices *matrices)
{
    const rn_cpu_matrices *m = matrices;
    enum { THIN_DEPTH = 24 }; /* for each column, to pay for summing its lanes */
    bool thin = rn_type_is_float(view->type) && 2 * m->columns < d->kernels->lanes &&
                m->run_length >= d->kernels->lanes &&
                m->run_count * m->run_length >= THIN_DEPTH * m->columns;
    int64_t width = thin ? 1 : d->kernels->panel_columns,
            count = rn_shape_count(&m->matrices.shape);
    rn_cpu_panels panels = {.integer = !rn_type_is_float(view->type),
                            .columns = m->columns,
                            .run_count = m->run_count,
                            .width = width,
                            .panels_per_matrix = rn_ceil_div(m->columns, width)};
    panels.depth = panels.integer ? rn_ceil_div(m->run_length, 2) : m->run_length;
    panels.panel_bytes = m->run_count * panels.depth * width * RN_WORD;

    const int64_t parameters[] = {
        width,        count,         m->matrices.strides[0], m->columns, m->column_stride,
        m->run_count, m->run_length, m->row_stride,          m->zero,    view->offset};
    char layout[RN_CPU_LAYOUT_BYTES];
    rn_cpu_name_layout(layout, "panels", parameters, RN_COUNT_OF(parameters));
    packer p = {d->kernels, *m, panels, view->type, view->offset};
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
