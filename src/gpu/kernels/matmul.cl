/* matmul.cl: a batched matrix product, whose batches broadcast by strides that count matrices. */

#include "strided.clh"

typedef struct {
    int input, output;
} Row;

FUNCTION Row find_row(PARAMETERS, int batch, int index)
{
    const int dims[BATCH_RANK] = BATCH_DIMS, strides[BATCH_RANK] = X_BATCH_STRIDES;
    Row row;
    row.input = strided_offset(batch, BATCH_RANK, dims, strides) * ROWS * DEPTH +
                index * (X_TRANSPOSED ? 1 : DEPTH);
    row.output = (batch * ROWS + index) * COLUMNS;
    return row;
}

FUNCTION int input_start(PARAMETERS, Row row, int tap)
{
    return row.input;
}

FUNCTION int matrix_of(PARAMETERS, int batch)
{
    const int dims[BATCH_RANK] = BATCH_DIMS, strides[BATCH_RANK] = B_BATCH_STRIDES;
    return strided_offset(batch, BATCH_RANK, dims, strides);
}

#define FIRST_BIAS(batch) 0
#define X_DEPTH_STRIDE (X_TRANSPOSED ? ROWS : 1)
#define TAPS 1
#define HAS_PADDING 0
#define SKIPS_TAPS 0
#include "product.clh"
