/* tflite.h: the importer of TFLite (LiteRT) files.
 *
 * Ports have the names of their tensors. Besides the common keys, the metadata has "signatures",
 * with a key on each line, and for each key "signature.KEY.inputs" and "signature.KEY.outputs",
 * with a line "alias=tensor name" for each port. */
#ifndef RN_IMPORT_TFLITE_TFLITE_H
#define RN_IMPORT_TFLITE_TFLITE_H

#include "import/model.h"

extern const rn_format rn_tflite_format;

/* Enumerates the builtin and custom operators that can be lowered; NULL past the last. */
const char *rn_tflite_operator_name(size_t index);

#endif
