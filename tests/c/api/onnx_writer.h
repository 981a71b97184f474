/* onnx_writer.h: small ONNX models for tests of the public interface. */
#ifndef RN_TESTS_C_API_ONNX_WRITER_H
#define RN_TESTS_C_API_ONNX_WRITER_H

#include "runnel.h"

enum { CONV_CHANNELS = 8, LARGEST_MODEL = 4096 };

/* x [1, CONV_CHANNELS, height, width] -> 3x3 conv -> relu -> + x -> y. Height and width are free.
 */
rn_status load_residual_conv(const rn_options *options, rn_model **out);

/* x [n] and total [n] -> sum = total + reversed x. */
rn_status load_accumulator(const rn_options *options, rn_model **out);

/* x [2, 1] and kept [2, n] -> all = kept with x behind it, and sum = the sum of all that. */
rn_status load_appender(const rn_options *options, rn_model **out);

/* x [n] and trips -> y, which is x doubled `trips` times by a Loop, and where = NonZero(y). */
rn_status load_staged(const rn_options *options, rn_model **out);

/* The file of a model with one input, x [1, 2, 4, 4], whose nodes have attributes, weights and a
 * subgraph. Returns its size. */
size_t write_assorted_model(uint8_t file[LARGEST_MODEL]);

#endif
