/* npy.h: NumPy's file of one array. */
#ifndef CLI_FORMATS_NPY_H
#define CLI_FORMATS_NPY_H

#include "formats/array.h"

bool npy_recognise(rn_bytes file);

/* The result is a copy, in C order and this machine's byte order. NumPy saves bfloat16 and the
 * float8 types as anonymous bytes, which are taken to be `expected`. */
rn_status npy_read(rn_arena *arena, rn_bytes file, rn_type expected, rn_tensor *out);

/* What precedes the array's elements in its file. */
rn_status npy_header(rn_arena *arena, const rn_tensor *array, rn_bytes *out);

#endif
