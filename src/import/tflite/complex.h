/* complex.h: complex numbers, which core operators see as pairs of floats. */
#ifndef RN_IMPORT_TFLITE_COMPLEX_H
#define RN_IMPORT_TFLITE_COMPLEX_H

#include "graph/builder.h"

rn_value *rn_tfl_real_part(rn_builder *b, rn_value *z);
rn_value *rn_tfl_complex_product(rn_builder *b, rn_value *z, rn_value *w);

/* Real numbers of any type, with an imaginary part of 0. */
rn_value *rn_tfl_to_complex(rn_builder *b, rn_value *x);

#endif
