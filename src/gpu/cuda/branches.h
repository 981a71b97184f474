/* branches.h: lets recorded kernels that share no memory run side by side.
 *
 * A capture makes each launch follow the one before it. This replaces that with the earlier
 * launches whose operands it overlaps. */
#ifndef RN_GPU_CUDA_BRANCHES_H
#define RN_GPU_CUDA_BRANCHES_H

#include "gpu/cuda/cuda.h"

/* These go around a launch that is being recorded, and do nothing where the driver is too old. */
rn_status rn_branch_begin(rn_cuda_queue *queue, const rn_dispatch *dispatch);
rn_status rn_branch_end(rn_cuda_queue *queue);

/* Makes whatever is recorded next follow all launches so far, and all later ones follow that.
 * Outside a recording it does nothing. */
rn_status rn_branches_join(rn_cuda_queue *queue);

#endif
