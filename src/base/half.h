/* half.h: 16-bit floats. Conversions round to nearest, ties to even, and keep infinities and NaN.
 */
#ifndef RN_BASE_HALF_H
#define RN_BASE_HALF_H

#include "base/common.h"

float rn_f16_to_float(uint16_t bits);
uint16_t rn_f16_from_float(float value);
float rn_bf16_to_float(uint16_t bits);
uint16_t rn_bf16_from_float(float value);

#endif
