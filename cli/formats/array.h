/* array.h: dense tensors in host memory, and their elements as numbers. */
#ifndef CLI_FORMATS_ARRAY_H
#define CLI_FORMATS_ARRAY_H

#include "base/arena.h"

enum { ARRAY_MAX_RANK = 32 };

/* Allocates the shape and zeroed elements. Extents must not be negative. */
rn_status array_new(rn_arena *arena, rn_type type, int rank, const int64_t *shape, rn_tensor *out);

size_t array_count(const rn_tensor *array);
rn_bytes array_bytes(const rn_tensor *array);

bool type_is_float(rn_type type);

/* False for the types that the functions below do not read or write: complex and narrow floats. */
bool type_is_number(rn_type type);

/* Each converts through `quantization`, unless that is NULL or empty. Setting an integer rounds
 * and saturates. */
double array_get(const rn_tensor *array, size_t index, const rn_quantization *quantization);
void array_set(const rn_tensor *array, size_t index, const rn_quantization *quantization,
               double value);

#endif
