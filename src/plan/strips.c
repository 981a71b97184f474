/* strips.c: describes and packs strips of narrow weights. */
#include "plan/strips.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "ops/blocks.h"
#include "ops/quantize.h"
#include "ops/reshape.h"
#include "ops/unpack.h"

#define MIN_GROUP 8

/* Two readers of a tied table may each reshape it, and should still find one entry in the cache. */
static rn_value *unshaped(rn_value *value)
{
    while (rn_made_by(value, &rn_op_reshape) && value->producer->in[0]->type == value->type)
        value = value->producer->in[0];
    return value;
}

/* For a value of [count, columns] or the transpose, or NULL. */
static rn_strip_part part_of(rn_value *value, bool transposed, int64_t width)
{
    if (!value)
        return (rn_strip_part){0};
    int64_t count = rn_dim(value, transposed), columns = rn_dim(value, !transposed);
    return (rn_strip_part){.source = unshaped(value),
                           .type = value->type,
                           .strips = rn_ceil_div(columns, width),
                           .length = count,
                           .columns = columns,
                           .width = width,
                           .count = count,
                           .column_stride = transposed ? count : 1,
                           .stride = transposed ? 1 : columns};
}

static int stored_bits(rn_type code_type)
{
    return rn_type_bits(code_type) == 8 ? 8 : 4;
}

static rn_strip_part codes_of(rn_value *codes, bool transposed, int64_t width, int64_t padded_depth)
{
    rn_strip_part part = part_of(codes, transposed, width);
    part.type = RN_U32;
    part.code_type = codes->type;
    part.length = padded_depth * stored_bits(codes->type) / 32;
    const rn_node *unpack = rn_made_by(part.source, &rn_op_unpack);
    if (unpack && rn_type_bits(codes->type) == 4 && part.count % 8 == 0) {
        part.source = unshaped(unpack->in[0]);
        part.is_packed = true;
    }
    return part;
}

bool rn_strips_of_blocks(const rn_value *weights, int64_t width, rn_strips *out)
{
    const rn_node *node = rn_made_by(weights, &rn_op_blocks);
    if (!node || !weights->constant || rn_count(weights) == 0)
        return false;
    const rn_blocks_attrs *attrs = node->attrs;
    rn_value *codes = node->in[RN_BLOCKS_CODES];
    int64_t depth = rn_dim(codes, 1), group = RN_STRIP_MAX_GROUP;
    int64_t block = attrs->block < depth ? attrs->block : rn_round_up(depth, group);
    if (block % MIN_GROUP != 0)
        return false;
    while (block % group != 0)
        group /= 2;

    int64_t padded_depth = rn_round_up(depth, group);
    *out = (rn_strips){.columns = rn_dim(codes, 0),
                       .depth = depth,
                       .type = stored_bits(codes->type) == 8 ? RN_U8 : RN_U4,
                       .codes = codes_of(codes, true, width, padded_depth),
                       .scales = part_of(node->in[RN_BLOCKS_SCALES], true, width),
                       .zeros = part_of(node->in[RN_BLOCKS_ZEROS], true, width),
                       .zero = attrs->zero - rn_type_min(codes->type),
                       .group = group,
                       .block = block,
                       .padded_depth = padded_depth,
                       .allows_int8 = attrs->allows_int8};
    return true;
}

bool rn_strips_of_bytes(const rn_value *weights, bool transposed, int64_t width, rn_strips *out)
{
    const rn_node *node = rn_made_by(weights, &rn_op_dequantize);
    if (!node || !weights->constant || weights->shape.rank != 2 || weights->type != RN_F32 ||
        (node->in[0]->type != RN_I8 && node->in[0]->type != RN_U8))
        return false;
    rn_value *codes = node->in[0], *scales = node->in[1];
    const int64_t columns = rn_dim(codes, !transposed), depth = rn_dim(codes, transposed);
    bool per_column = rn_count(scales) == columns && rn_count(scales) > 1 &&
                      rn_dim(scales, -1) == (transposed ? 1 : columns);
    if (!per_column && rn_count(scales) != 1)
        return false;

    const int64_t padded_depth = rn_round_up(depth, RN_STRIP_MAX_GROUP);
    *out = (rn_strips){.columns = columns,
                       .depth = depth,
                       .type = RN_U8,
                       .codes = codes_of(codes, transposed, width, padded_depth),
                       .scales = {.source = unshaped(scales),
                                  .type = RN_F32,
                                  .strips = rn_ceil_div(columns, width),
                                  .length = 1,
                                  .columns = columns,
                                  .width = width,
                                  .count = 1,
                                  .column_stride = per_column},
                       .zero = -rn_type_min(codes->type),
                       .group = RN_STRIP_MAX_GROUP,
                       .block = padded_depth,
                       .padded_depth = padded_depth};
    return true;
}

bool rn_strips_of_halves(rn_value *weights, bool transposed, int64_t width, rn_strips *out)
{
    if (!weights->constant || weights->shape.rank != 2 ||
        (weights->type != RN_F16 && weights->type != RN_BF16))
        return false;
    rn_strip_part part = part_of(weights, transposed, width);
    *out = (rn_strips){.columns = part.columns,
                       .depth = part.count,
                       .type = weights->type,
                       .codes = part,
                       .padded_depth = part.count};
    return true;
}

void rn_strip_round_rows(const rn_node *matmul, void *rows)
{
    const rn_value *x = matmul->in[0];
    rn_strips s;
    if (!rn_strips_of_blocks(matmul->in[1], 1, &s))
        return;
    for (int64_t first = 0, end; first < rn_count(x); first = end) {
        end = first + rn_min_i64(s.group, s.depth - first % s.depth);
        float extent = 0;
        for (int64_t i = first; i < end; i++)
            extent = fmaxf(extent, fabsf((float)rn_load_float(x->type, rows, i)));
        for (int64_t i = first; i < end && extent > 0; i++) {
            float steps = rintf((float)rn_load_float(x->type, rows, i) * (INT8_MAX / extent));
            rn_store_float(x->type, rows, i, steps * (extent / INT8_MAX));
        }
    }
}

/* ---- Packing ---- */

/* From eight nibbles in order to 0, 4, 1, 5, 2, 6, 3, 7. */
static uint32_t interleave_nibbles(uint32_t word)
{
    word = (word & 0xff0000ffu) | (word << 8 & 0x00ff0000u) | (word >> 8 & 0x0000ff00u);
    return (word & 0xf00ff00fu) | (word << 4 & 0x0f000f00u) | (word >> 4 & 0x00f000f0u);
}

/* `to` is one column of a zeroed strip. Flipping a signed code's top bit makes it unsigned. */
static void pack_codes(const rn_strip_part *part, const uint8_t *source, int64_t column,
                       uint32_t *to)
{
    const uint32_t flip = (uint32_t)-rn_type_min(part->code_type);
    const int64_t count = part->count, width = part->width;
    if (part->is_packed) {
        source += column * count / 2;
        for (int64_t i = 0; i < count / 8; i++) {
            uint32_t word;
            memcpy(&word, source + i * sizeof word, sizeof word);
            to[i * width] = interleave_nibbles(word) ^ flip * 0x11111111u;
        }
        return;
    }
    const uint32_t mask = (1u << rn_type_bits(part->code_type)) - 1;
    const int64_t quads_per_word = 8 / stored_bits(part->code_type);
    source += column * part->column_stride;
    for (int64_t k = 0; k < count; to += width) {
        uint32_t word = 0;
        for (int64_t quad = 0; quad < quads_per_word && k < count; quad++, k += 4) {
            uint32_t four = 0;
            for (int64_t j = 0; j < 4 && k + j < count; j++)
                four |= ((source[(k + j) * part->stride] ^ flip) & mask) << (8 * j);
            word |= four << (4 * quad);
        }
        *to = word;
    }
}

static void pack_floats(const rn_strip_part *part, const void *source, int64_t first,
                        int64_t columns, void *strip)
{
    const rn_strip_part p = *part;
    for (int64_t i = 0; i < p.count; i++) {
        int64_t from = first * p.column_stride + i * p.stride, to = i * p.width;
        for (int64_t c = 0; c < columns && p.type == RN_F32; c++)
            ((float *)strip)[to + c] = ((const float *)source)[from + c * p.column_stride];
        for (int64_t c = 0; c < columns && p.type != RN_F32; c++)
            ((uint16_t *)strip)[to + c] = ((const uint16_t *)source)[from + c * p.column_stride];
    }
}

void rn_strip_pack(const void *part, const void *source, void *strip, int64_t index)
{
    const rn_strip_part *p = part;
    int64_t first = index * p->width, columns = rn_min_i64(p->width, p->columns - first);
    memset(strip, 0, (size_t)rn_strip_bytes(p));
    if (p->type != RN_U32)
        pack_floats(p, source, first, columns, strip);
    for (int64_t c = 0; c < columns && p->type == RN_U32; c++)
        pack_codes(p, source, first + c, (uint32_t *)strip + c);
}

void rn_strip_layout(const rn_strip_part *part, char name[RN_STRIP_LAYOUT_BYTES])
{
    snprintf(name, RN_STRIP_LAYOUT_BYTES,
             "strips %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %d %d", part->width,
             part->columns, part->count, part->stride, part->code_type, part->is_packed);
}
