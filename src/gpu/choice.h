/* choice.h: chooses between our own kernels and a vendor's library. */
#ifndef RN_GPU_CHOICE_H
#define RN_GPU_CHOICE_H

#include "plan/step.h"

/* As rn_backend's `plan`. A library that the settings name gets every node that it takes; under
 * `tune`, only those at which it is the faster. */
rn_status rn_gpu_plan(rn_draft *draft, const rn_node *node);

#endif
