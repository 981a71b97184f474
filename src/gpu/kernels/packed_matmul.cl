/* packed_matmul.cl: rows times block-quantised weights, which are expanded as they are loaded. */

#include "strips.clh"

typedef struct {
    int input, output;
} Row;

FUNCTION Row find_row(PARAMETERS, int batch, int index)
{
    Row row = {index * DEPTH, index * COLUMNS};
    return row;
}

FUNCTION int input_start(PARAMETERS, Row row, int tap)
{
    return row.input;
}

FUNCTION int matrix_of(PARAMETERS, int batch)
{
    return 0;
}

#define FIRST_BIAS(batch) 0
#define X_DEPTH_STRIDE 1
#define TAPS 1
#define HAS_PADDING 0
#define SKIPS_TAPS 0
#include "product.clh"
