/* gate_tables.h: the sigmoid and tanh of an integer LSTM, as tables for rn_look_up.
 *
 * Both take RN_I16 with some integer bits to RN_I16 with 15 fractional bits. A recurrence amplifies
 * any difference, so they have the very rounding errors of LiteRT's fixed-point routines. */
#ifndef RN_IMPORT_TFLITE_GATE_TABLES_H
#define RN_IMPORT_TFLITE_GATE_TABLES_H

#include "graph/builder.h"

#define RN_TFL_MAX_INTEGER_BITS 6

rn_value *rn_tfl_sigmoid_table(rn_builder *b, int integer_bits);
rn_value *rn_tfl_tanh_table(rn_builder *b, int integer_bits);

#endif
