/* recurrent.h: ONNX's recurrent layers, for the operators that are built on them. */
#ifndef RN_IMPORT_ONNX_RECURRENT_H
#define RN_IMPORT_ONNX_RECURRENT_H

#include "import/model.h"
#include "ops/recurrent.h"

/* The inputs of LSTM. RNN and GRU end after the first state. */
enum {
    RN_ONNX_RNN_X,
    RN_ONNX_RNN_W,
    RN_ONNX_RNN_R,
    RN_ONNX_RNN_BIAS,
    RN_ONNX_RNN_LENGTHS,
    RN_ONNX_RNN_HIDDEN,
    RN_ONNX_RNN_CELL,
    RN_ONNX_RNN_PEEPHOLES,
};

/* The node's variant is its rn_cell. */
void rn_onnx_lower_recurrent(rn_builder *b, const rn_source_node *node, rn_value **in,
                             rn_value **out);

#endif
