/* spatial.h: sliding windows, from a node's options, and spelled out along one axis. */
#ifndef RN_IMPORT_TFLITE_SPATIAL_H
#define RN_IMPORT_TFLITE_SPATIAL_H

#include "import/tflite/operators.h"
#include "ops/window.h"

/* A window of `sizes` taps over a tensor of `shape`, [N, spatial..., C] with 2 or 3 spatial axes.
 * The options are "padding", "stride_d", "stride_h", "stride_w", and "dilation_d" and its kin. */
rn_window rn_tfl_window(rn_builder *b, const rn_tfl_node *n, const rn_shape *shape,
                        const int64_t *sizes);

/* The window of a pool over an image, with the options "filter_h" and "filter_w" too. */
rn_window rn_tfl_pool_window(rn_builder *b, const rn_tfl_node *n, const rn_shape *shape);

/* ---- One axis of a tensor. `filler` is one element, or NULL for zero. ---- */

/* Negative amounts crop. */
rn_value *rn_tfl_pad_axis(rn_builder *b, rn_value *x, int axis, int64_t before, int64_t after,
                          rn_value *filler);

/* Puts dilation - 1 fillers between neighbours. */
rn_value *rn_tfl_dilate(rn_builder *b, rn_value *x, int axis, int64_t dilation, rn_value *filler);

#endif
