/* half.h: 16-bit floats. Conversions round to nearest, ties to even, and keep infinities and NaN.
 */
#ifndef RN_BASE_HALF_H
#define RN_BASE_HALF_H

#include "base/common.h"

float rn_f16_to_float(uint16_t bits);
uint16_t rn_f16_from_float(float value);
float rn_bf16_to_float(uint16_t bits);
uint16_t rn_bf16_from_float(float value);

/* The same for arrays. */
void rn_f16_to_floats(float *to, const uint16_t *from, int64_t count);
void rn_f16_from_floats(uint16_t *to, const float *from, int64_t count);

#endif
