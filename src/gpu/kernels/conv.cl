/* conv.cl: a convolution as a product. A row is an output pixel, and a batch is a group of
 * channels. */

#include "window.clh"

typedef struct {
    Window window;
    int pixel, first_channel, output;
} Row;

FUNCTION Row find_row(PARAMETERS, int group, int pixel)
{
    Row row;
    row.window = window_at(ARGUMENTS, pixel);
    row.pixel = pixel;
    row.first_channel = group * DEPTH;
    row.output = (pixel * BATCHES + group) * COLUMNS;
    return row;
}

FUNCTION int input_start(PARAMETERS, Row row, int tap)
{
    if (POINTWISE)
        return row.pixel * BATCHES * DEPTH + row.first_channel;
    int pixel = pixel_under(ARGUMENTS, row.window, tap, RANK);
    return pixel < 0 ? -1 : pixel * BATCHES * DEPTH + row.first_channel;
}

FUNCTION int matrix_of(PARAMETERS, int group)
{
    return group;
}

#define FIRST_BIAS(group) ((group)*COLUMNS)
#define X_DEPTH_STRIDE 1
#define HAS_PADDING (!POINTWISE)
#define SKIPS_TAPS 0
#include "product.clh"
