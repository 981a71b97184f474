/* taps.h: reads an image at coordinates which are data. */
#ifndef RN_IMPORT_TAPS_H
#define RN_IMPORT_TAPS_H

#include "import/resample.h"

enum { RN_MOST_TAPS = 4 };

/* Where the samples read along one axis. All positions and weights broadcast together. */
typedef struct {
    int count;
    rn_value *positions[RN_MOST_TAPS]; /* whole numbers; clamped to the axis when they are read */
    rn_value *weights[RN_MOST_TAPS];   /* NULL for 1 */
} rn_taps;

rn_taps rn_one_tap(rn_value *position);
rn_taps rn_linear_taps(rn_builder *b, rn_value *x);

/* Gives no weight to the taps that fall outside the axis. */
rn_taps rn_zero_outside(rn_builder *b, rn_taps t, int64_t extent);

/* `image` is [axes..., C], with taps for each of those axes. The result has the taps' shape, and
 * then the channels. */
rn_value *rn_sample(rn_builder *b, rn_value *image, const rn_taps *axes, rn_expr_op combine);

typedef enum { RN_GRID_ZEROS, RN_GRID_BORDER, RN_GRID_REFLECTION } rn_grid_padding;

typedef struct {
    rn_filter filter;
    rn_grid_padding padding;
    bool align_corners;
} rn_grid_rules;

/* PyTorch's grid_sample: x is [N, C, spatial...], and the grid [N, outputs..., coordinates]. */
rn_value *rn_grid_sample(rn_builder *b, rn_value *x, rn_value *grid, const rn_grid_rules *rules);

/* ---- Arithmetic on coordinates ---- */

rn_value *rn_plus(rn_builder *b, rn_value *x, double number);
rn_value *rn_times(rn_builder *b, rn_value *x, double number);
rn_value *rn_within(rn_builder *b, rn_value *x, double low, double high);

/* Clears *weight, which may be NULL for ones of `type`, where `mask` does not hold. */
void rn_zero_unless(rn_builder *b, rn_value **weight, rn_value *mask, rn_type type);

/* Adds a last axis of extent 1. */
rn_value *rn_for_all_channels(rn_builder *b, rn_value *x);

/* Entry `index` along the last axis. */
rn_value *rn_component(rn_builder *b, rn_value *x, int index);

#endif
