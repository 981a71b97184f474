/* spatial.h: the sliding windows of convolutions and pools, from a node's options. */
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

#endif
