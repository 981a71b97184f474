/* parts.c: definitions and operands that several kernels take in the same way. */
#include "gpu/variants/parts.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "gpu/expression.h"
#include "gpu/variants/dot.h"
#include "gpu/view.h"
#include "ops/map.h"

#define MAX_WINDOW_REACH ((int64_t)1 << 30)
#define PACKED_BAND 64

void rn_launch_optional(rn_launch *launch, const char *name, const char *flag, rn_value *value)
{
    if (value)
        rn_launch_read(launch, name, value);
    rn_launch_constant(launch, flag, value != NULL);
}

bool rn_can_claim(const rn_draft *draft, const rn_node *node)
{
    bool fits = node->in_count <= RN_MAX_CLAIMED_INPUTS && rn_count(node->out[0]) > 0 &&
                rn_expression_check(rn_caps(draft), &node->expr) == RN_OK;
    for (int i = 0; fits && i < node->in_count; i++)
        fits = !node->in[i] || rn_check_kernel_type(rn_caps(draft), node->in[i]->type) == RN_OK;
    return fits && !(node->name && rn_names_contain(&draft->settings->on_cpu, node->name));
}

const rn_node *rn_claimable_map(const rn_draft *draft, rn_value *value)
{
    const rn_node *map = rn_sole_producer(value, &rn_op_map);
    return map && rn_type_is_float(value->type) && rn_can_claim(draft, map) ? map : NULL;
}

int rn_team_size(const rn_draft *draft, int64_t count, int64_t limit)
{
    int size = 1;
    while (2 * size <= limit && count * size < rn_caps(draft)->busy_threads)
        size *= 2;
    return size;
}

rn_type rn_wrapping_type(rn_type type)
{
    if (rn_type_is_float(type))
        return type;
    return rn_type_size(type) == 8 ? RN_U64 : RN_U32;
}

static void define_extreme(rn_launch *launch, const char *name, rn_type type, bool highest)
{
    static const char *const wide[RN_TYPE_COUNT][2] = {
        [RN_F32] = {"(-INFINITY)", "INFINITY"},
        [RN_I32] = {"(-0x7fffffff - 1)", "0x7fffffff"},
        [RN_U32] = {"0u", "0xffffffffu"},
        [RN_I64] = {"(-0x7fffffffffffffff - 1)", "0x7fffffffffffffff"},
        [RN_U64] = {"0u", "0xffffffffffffffffu"},
    };
    const char *text = wide[rn_type_is_float(type) ? RN_F32 : type][highest];
    if (text)
        rn_launch_text(launch, name, text);
    else
        rn_launch_constant(launch, name, highest ? rn_type_max(type) : rn_type_min(type));
}

void rn_launch_combination(rn_launch *launch, rn_combination combination, rn_type type)
{
    static const char *const names[] = {"PLUS", "TIMES", "MINIMUM", "MAXIMUM"};
    bool compares = combination == RN_COMBINE_MIN || combination == RN_COMBINE_MAX;
    rn_launch_text(launch, "COMBINE", names[combination]);
    rn_launch_type(launch, "TOTAL", compares ? type : rn_wrapping_type(type));
    if (compares)
        define_extreme(launch, "IDENTITY", type, combination == RN_COMBINE_MIN);
    else
        rn_launch_constant(launch, "IDENTITY", combination == RN_COMBINE_PRODUCT);
}

/* ---- Windows ---- */

rn_status rn_check_window(const rn_node *node, const rn_window *window)
{
    for (int i = 0; i < window->rank; i++) {
        const rn_window_axis *axis = &window->axes[i];
        int64_t reach = rn_dim(node->in[0], i + 1) + rn_dim(node->out[0], i + 1) +
                        rn_window_span(axis) + llabs(axis->before) + llabs(axis->after);
        if (reach > MAX_WINDOW_REACH || axis->stride > MAX_WINDOW_REACH / 8)
            return rn_fail(RN_ERR_UNSUPPORTED, "the window is beyond a kernel's 32-bit indices");
    }
    return RN_OK;
}

void rn_launch_window(rn_launch *launch, const rn_node *node, const rn_window *window)
{
    int rank = window->rank;
    int64_t sizes[RN_MAX_SPATIAL], strides[RN_MAX_SPATIAL], dilations[RN_MAX_SPATIAL];
    int64_t before[RN_MAX_SPATIAL];
    for (int i = 0; i < rank; i++) {
        sizes[i] = window->axes[i].size;
        strides[i] = window->axes[i].stride;
        dilations[i] = window->axes[i].dilation;
        before[i] = window->axes[i].before;
    }
    rn_launch_constant(launch, "RANK", rank);
    rn_launch_constant(launch, "TAPS", rn_window_taps(window));
    rn_launch_list(launch, "SIZES", sizes, rank, RN_BIND_CONSTANT);
    rn_launch_list(launch, "STRIDES", strides, rank, RN_BIND_CONSTANT);
    rn_launch_list(launch, "DILATIONS", dilations, rank, RN_BIND_CONSTANT);
    rn_launch_list(launch, "BEFORE", before, rank, RN_BIND_NUMBER);
    rn_launch_list(launch, "IN_DIMS", &node->in[0]->shape.dims[1], rank, RN_BIND_EXTENT);
    rn_launch_list(launch, "OUT_DIMS", &node->out[0]->shape.dims[1], rank, RN_BIND_EXTENT);
}

/* ---- Strips ---- */

static void pack_strips(const void *context, const void *const *sources, void *packed)
{
    const rn_strip_part *part = context;
    for (int64_t i = 0; i < part->strips; i++)
        rn_strip_pack(part, sources[0], (char *)packed + i * rn_strip_bytes(part), i);
}

static void launch_strip_part(rn_launch *launch, const char *name, const rn_strip_part *part)
{
    char layout[RN_STRIP_LAYOUT_BYTES];
    rn_strip_layout(part, layout);
    size_t bytes = (size_t)(part->strips * rn_strip_bytes(part));
    rn_launch_packed(launch, name, part->type,
                     &(rn_packing){layout, {part->source}, bytes, pack_strips, part});
}

void rn_launch_strips(rn_launch *launch, const rn_strips *strips)
{
    launch_strip_part(launch, "b", &strips->codes);
    launch_strip_part(launch, "scales", &strips->scales);
    if (strips->zeros.source)
        launch_strip_part(launch, "zeros", &strips->zeros);
    rn_launch_constant(launch, "HAS_ZEROS", strips->zeros.source != NULL);
    rn_launch_constant(launch, "ZERO", strips->zero);
    rn_launch_constant(launch, "CODE_BITS", rn_type_bits(strips->type));
    rn_launch_constant(launch, "COLUMNS", strips->columns);
    rn_launch_constant(launch, "WORDS", strips->codes.length);
    rn_launch_constant(launch, "BLOCK", strips->block);
    rn_launch_constant(launch, "BLOCKS", strips->scales.length);
}

/* ---- Factors ---- */

typedef struct {
    const rn_matrices *matrices;
    rn_type from, to;
} matrix_packing;

static void pack_run(const matrix_packing *packing, const char *from, int64_t step, int64_t count,
                     char *to)
{
    int64_t size = (int64_t)rn_type_size(packing->to);
    if (packing->from != packing->to) {
        for (int64_t i = 0; i < count; i++)
            ((uint16_t *)to)[i] = rn_f16_from_float(((const float *)from)[i * step]);
    } else if (size == sizeof(uint32_t)) {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * size, from + i * step * size, sizeof(uint32_t));
    } else if (size == 1) {
        for (int64_t i = 0; i < count; i++)
            to[i] = from[i * step];
    } else {
        for (int64_t i = 0; i < count; i++)
            memcpy(to + i * size, from + i * step * size, (size_t)size);
    }
}

/* A transposed matrix is taken a band of columns at a time, whose lines then stay in the cache. */
static void pack_matrix(const matrix_packing *packing, const char *from, char *to)
{
    const rn_matrices *m = packing->matrices;
    int64_t from_size = (int64_t)rn_type_size(packing->from), width = rn_round_up(m->columns, 4);
    int64_t to_size = (int64_t)rn_type_size(packing->to);
    int64_t row_step = m->transposed ? 1 : m->columns, step = m->transposed ? m->rows : 1;
    int64_t band = m->transposed ? PACKED_BAND : m->columns;
    for (int64_t first = 0; first < m->columns; first += band) {
        for (int64_t row = 0; row < m->rows; row++)
            pack_run(packing, from + (row * row_step + first * step) * from_size, step,
                     rn_min_i64(band, m->columns - first), to + (row * width + first) * to_size);
    }
}

static void pack_matrices(const void *context, const void *const *sources, void *packed)
{
    const matrix_packing *packing = context;
    const rn_matrices *m = packing->matrices;
    size_t from_bytes = (size_t)(m->rows * m->columns) * rn_type_size(packing->from);
    size_t to_bytes = (size_t)(m->rows * rn_round_up(m->columns, 4)) * rn_type_size(packing->to);
    for (size_t i = 0; i < (size_t)m->count; i++)
        pack_matrix(packing, (const char *)sources[0] + i * from_bytes,
                    (char *)packed + i * to_bytes);
}

static void launch_packed_matrices(rn_launch *launch, rn_value *value, const rn_matrices *m)
{
    bool narrows = launch->draft->settings->half && value->type == RN_F32;
    matrix_packing context = {m, value->type, narrows ? RN_F16 : value->type};
    char layout[96];
    snprintf(layout, sizeof layout, "quads %" PRId64 " %" PRId64 " %d %d", m->rows, m->columns,
             m->transposed, context.to);
    int64_t count = m->count * m->rows * rn_round_up(m->columns, 4);
    rn_packing packing = {.layout = layout,
                          .sources = {value},
                          .bytes = (size_t)count * rn_type_size(context.to),
                          .pack = pack_matrices,
                          .context = &context};
    if (m->only_quads && (context.to == RN_F32 || context.to == RN_F16) &&
        count / 4 <= rn_caps(launch->draft)->image_quads) {
        rn_launch_image(launch, "b", context.to, &packing);
        rn_launch_constant(launch, "B_IS_IMAGE", true);
    } else {
        rn_launch_packed(launch, "b", context.to, &packing);
    }
}

void rn_launch_matrices(rn_launch *launch, rn_value *value, const rn_matrices *m)
{
    bool packs = rn_is_weight(value) && rn_count(value) > 0;
    bool transposed = m->transposed && !packs;
    int64_t width = packs ? rn_round_up(m->columns, 4) : m->columns;
    if (packs)
        launch_packed_matrices(launch, value, m);
    else
        rn_launch_read_in_place(launch, "b", value);

    rn_binding extent = rn_extent_binding(launch, value);
    rn_launch_int(launch, "COLUMNS", m->columns, extent);
    rn_launch_int(launch, "B_MATRIX_STRIDE", m->rows * width, extent);
    rn_launch_int(launch, "B_ROW_STRIDE", transposed ? 1 : width, extent);
    rn_launch_int(launch, "B_COLUMN_STRIDE", transposed ? m->rows : 1, extent);
    rn_launch_int(launch, "B_ALIGNED", !transposed && width % 4 == 0,
                  transposed ? RN_BIND_CONSTANT : rn_binding_of(value, RN_BIND_NUMBER));
}

void rn_launch_factors(rn_launch *launch, const rn_node *node, const rn_matrices *matrices,
                       int32_t x_zero, int32_t b_zero)
{
    rn_value *x = node->in[0], *b = node->in[1], *bias = node->in[2];
    if (matrices->x)
        rn_launch_read(launch, "x", matrices->x);
    else
        rn_launch_read_in_place(launch, "x", x);
    if (matrices->byte_dots)
        rn_launch_byte_dots(launch, node, matrices, x_zero, b_zero);
    else if (matrices->strips)
        rn_launch_strips(launch, matrices->strips);
    else
        rn_launch_matrices(launch, b, matrices);
    if (bias)
        rn_launch_read(launch, "bias", bias);
    rn_launch_result(launch, node);

    rn_launch_type(launch, "SUM", rn_wrapping_type(rn_expression_result_type(node)));
    rn_launch_constant(launch, "HAS_BIAS", bias != NULL);
    rn_launch_constant(launch, "X_ZERO", x_zero);
    rn_launch_constant(launch, "B_ZERO", b_zero);
    rn_launch_int(launch, "Y_ALIGNED", matrices->columns % 4 == 0,
                  rn_binding_of(b, RN_BIND_NUMBER));
}
