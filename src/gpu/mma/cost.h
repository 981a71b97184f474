/* cost.h: what a tiling needs of a device, and a model of its time. */
#ifndef RN_GPU_MMA_COST_H
#define RN_GPU_MMA_COST_H

#include "gpu/mma/tiling.h"

/* Of a multiprocessor, from compute capability 8.0 on. */
#define RN_SCHEDULER_REGISTERS 512 /* for each lane */
#define RN_REGISTER_GRAIN 8
#define RN_RESERVED_LOCAL_BYTES 1024 /* for each group */

/* A thread's registers: those for its sums and addresses, and those for each step in flight. */
int rn_fixed_registers(const rn_tiling *tiling);
int rn_step_registers(const rn_tiling *tiling, const rn_mma_product *product);

/* The most that each thread of such a group can have. */
int rn_register_limit(const rn_tiling *tiling);

/* Fills in the tiling's local_bytes, resident and nanoseconds. `follower` may be NULL. */
void rn_assess_tiling(const rn_gpu_caps *caps, const rn_mma_product *product,
                      const rn_follower *follower, rn_tiling *tiling);

#endif
