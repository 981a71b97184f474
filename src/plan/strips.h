/* strips.h: the layout in which back ends keep a matrix of narrow weights, for products with a few
 * rows. That is block-quantised weights (ops/blocks.h), or 16-bit floats.
 *
 * The product's columns are cut into strips of `width`, the last one padded with zeros. Codes,
 * scales and zero points are a part each, laid out as [strip][length][width]. So a vector's lanes
 * are columns, and a kernel reads each part from start to end.
 *
 * An element of quantised codes is a 32-bit word with one column's next 8 codes of 4 bits, or 4 of
 * 8 bits. Byte j holds code j, and above it code j + 4. Codes are stored unsigned, and those of 2
 * bits take 4. */
#ifndef RN_PLAN_STRIPS_H
#define RN_PLAN_STRIPS_H

#include "graph/graph.h"

/* The most steps of the depth that kernels sum before they apply a scale. */
#define RN_STRIP_MAX_GROUP 32

typedef struct {
    rn_value *source; /* NULL if there is no such part */
    rn_type type;     /* of the elements: RN_U32 or a float */
    int64_t strips, length;

    /* strips.c's own */
    int64_t columns, width, count, column_stride, stride;
    rn_type code_type;
    bool is_packed;
} rn_strip_part;

typedef struct {
    int64_t columns, depth;
    rn_type type; /* RN_U4, RN_U8, RN_F16 or RN_BF16 */
    rn_strip_part codes, scales, zeros;

    /* A weight is (code - zero - zeros) * scales. */
    int64_t zero;
    int64_t group, block, padded_depth; /* the first is 8, 16 or 32, and divides the others */
    bool allows_int8;
} rn_strips;

/* Whether `weights`, [columns, depth], are block-quantised constants that suit the layout. */
bool rn_strips_of_blocks(const rn_value *weights, int64_t width, rn_strips *out);

/* Whether `weights`, [depth, columns] or the transpose, are constant bytes that are dequantised
 * with one scale or one a column. The caller then adds their zero point to `out->zero`. */
bool rn_strips_of_bytes(const rn_value *weights, bool transposed, int64_t width, rn_strips *out);

/* Whether `weights`, [depth, columns] or the transpose, are constants of a 16-bit float. */
bool rn_strips_of_halves(rn_value *weights, bool transposed, int64_t width, rn_strips *out);

static inline int64_t rn_strip_bytes(const rn_strip_part *part)
{
    return part->length * part->width * (int64_t)rn_type_size(part->type);
}

/* Writes all of strip number `index` of an rn_strip_part, from the elements of its source. */
void rn_strip_pack(const void *part, const void *source, void *strip, int64_t index);

/* The name of a step that rounds a matmul's rows to 8 bits, a group at a time, and what that does
 * to their elements. One large element coarsens its whole group, so no tolerance could stand for
 * it. */
#define RN_STRIP_INT8_KERNEL "packed_int8"
void rn_strip_round_rows(const rn_node *matmul, void *rows);

/* Names the part's layout for the weight cache. */
#define RN_STRIP_LAYOUT_BYTES 128
void rn_strip_layout(const rn_strip_part *part, char name[RN_STRIP_LAYOUT_BYTES]);

#endif
