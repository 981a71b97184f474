/* complex.c: the Fourier transform, and the operators that take complex numbers apart. */
#include "import/tflite/operators.h"

const rn_tfl_operator rn_tfl_complex_operators[] = {
    {"REAL", rn_tfl_inherited, 1, .variant = RN_TF_REAL, .inherited = rn_tf_part},
    {"IMAG", rn_tfl_inherited, 1, .variant = RN_TF_IMAGINARY, .inherited = rn_tf_part},
    {"COMPLEX_ABS", rn_tfl_inherited, 1, .inherited = rn_tf_complex_abs},
    {"RFFT2D", rn_tfl_inherited, 2, .inherited = rn_tf_rfft2d},
    {0},
};
