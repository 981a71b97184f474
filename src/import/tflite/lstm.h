/* lstm.h: the operands of the LSTM operators. */
#ifndef RN_IMPORT_TFLITE_LSTM_H
#define RN_IMPORT_TFLITE_LSTM_H

#include "import/tflite/recurrent.h"

/* Without weights for the input gate, it is 1 minus the forget gate. */
enum { RN_TFL_INPUT_GATE, RN_TFL_FORGET_GATE, RN_TFL_CELL_GATE, RN_TFL_OUTPUT_GATE, RN_TFL_GATES };

/* The inputs of a layer with one direction. Weights, biases and gains are the first of four. */
enum {
    RN_TFL_LSTM_WEIGHTS = 1,
    RN_TFL_LSTM_RECURRENT_WEIGHTS = 5,
    RN_TFL_LSTM_PEEPHOLES = 9,
    RN_TFL_LSTM_BIASES = 12,
    RN_TFL_LSTM_PROJECTION = 16,
    RN_TFL_LSTM_PROJECTION_BIAS,
    RN_TFL_LSTM_HIDDEN,
    RN_TFL_LSTM_CELL,
    RN_TFL_LSTM_NORM_GAINS,
};

/* The input that has a gate's peephole; the cell gate has none. */
static inline int rn_tfl_peephole(int gate)
{
    return RN_TFL_LSTM_PEEPHOLES + gate - (gate == RN_TFL_OUTPUT_GATE);
}

/* An LSTM with 8-bit activations and weights, and 16-bit gates and cells. */
rn_value *rn_tfl_lower_integer_lstm(rn_builder *b, const rn_tfl_node *n, const rn_tfl_pass *pass);

#endif
