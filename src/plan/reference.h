/* reference.h: the device that runs an unoptimised graph with the reference kernels. */
#ifndef RN_PLAN_REFERENCE_H
#define RN_PLAN_REFERENCE_H

#include "plan/backend.h"

extern const rn_device_kind rn_reference_kind;

#endif
