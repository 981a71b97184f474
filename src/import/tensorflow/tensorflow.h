/* tensorflow.h: TensorFlow's frozen graphs. */
#ifndef RN_IMPORT_TENSORFLOW_TENSORFLOW_H
#define RN_IMPORT_TENSORFLOW_TENSORFLOW_H

#include "import/model.h"

extern const rn_format rn_tensorflow_format;

#endif
