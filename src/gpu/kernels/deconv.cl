/* deconv.cl: a transposed convolution as a product, in which each output pixel gathers its inputs.
 *
 * Which taps reach a pixel depends on its phase: its position modulo the stride. Rows are ordered
 * by phase first, so that a whole tile can skip the other taps. Every phase gets as many rows as
 * the longest, and some of them have no pixel. */

typedef struct {
    int image, first_channel, output;
    int position[RANK]; /* in the output, padding included */
} Row;

FUNCTION Row find_row(PARAMETERS, int group, int index)
{
    const int extents[RANK] = OUT_DIMS, strides[RANK] = STRIDES, before[RANK] = BEFORE;
    Row row;
    UNROLL
    for (int axis = RANK - 1; axis >= 0; axis--) {
        int periods = CEIL_DIV(extents[axis], strides[axis]);
        row.position[axis] = REMAINDER(index, periods) * strides[axis];
        index = QUOTIENT(index, periods);
    }
    row.image = REMAINDER(index, IMAGES);
    index = QUOTIENT(index, IMAGES);

    int pixel = row.image;
    bool exists = true;
    UNROLL
    for (int axis = 0; axis < RANK; axis++) {
        int phases = min(strides[axis], extents[axis]);
        int position = row.position[axis] + REMAINDER(index, phases);
        index = QUOTIENT(index, phases);
        exists &= position < extents[axis];
        pixel = pixel * extents[axis] + min(position, extents[axis] - 1);
        row.position[axis] = position + before[axis];
    }
    row.first_channel = group * DEPTH;
    row.output = exists ? (pixel * BATCHES + group) * COLUMNS : -1;
    return row;
}

FUNCTION int input_start(PARAMETERS, Row row, int tap)
{
    const int extents[RANK] = IN_DIMS, sizes[RANK] = SIZES;
    const int strides[RANK] = STRIDES, dilations[RANK] = DILATIONS;
    u32 pixel = 0, step = 1;
    bool reaches = true;
    UNROLL
    for (int axis = RANK - 1; axis >= 0; axis--) {
        int spread = row.position[axis] - REMAINDER(tap, sizes[axis]) * dilations[axis];
        int position = QUOTIENT(spread, strides[axis]);
        tap = QUOTIENT(tap, sizes[axis]);
        reaches &= spread >= 0 && REMAINDER(spread, strides[axis]) == 0 && position < extents[axis];
        pixel += (u32)position * step;
        step *= (u32)extents[axis];
    }
    return reaches ? (int)(pixel + (u32)row.image * step) * BATCHES * DEPTH + row.first_channel
                   : -1;
}

FUNCTION int matrix_of(PARAMETERS, int group)
{
    return group;
}

#define FIRST_BIAS(group) ((group)*COLUMNS)
#define X_DEPTH_STRIDE 1
#define HAS_PADDING 1
#define SKIPS_TAPS 1
#include "product.clh"
