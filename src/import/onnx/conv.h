/* conv.h: ONNX's sliding windows, for the operators that are built on them. Tensors are
 * channels-first here, as in the file. */
#ifndef RN_IMPORT_ONNX_CONV_H
#define RN_IMPORT_ONNX_CONV_H

#include "import/model.h"
#include "ops/conv.h"

/* The checked window that a node's strides, dilations, pads and auto_pad give over `image`
 * [N, C, spatial...]. `sizes` has an entry for each spatial axis; NULL means "kernel_shape". */
rn_window rn_onnx_window(rn_builder *b, const rn_source_node *node, const rn_shape *image,
                         const int64_t *sizes);

/* The window and groups of a convolution. */
rn_conv_attrs rn_onnx_conv_attrs(rn_builder *b, const rn_source_node *node, const rn_value *x,
                                 const rn_value *weights);

rn_value *rn_onnx_conv(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias,
                       const rn_conv_attrs *attrs);

#endif
