/* nvrtc.h: NVIDIA's run-time compiler, which comes with a toolkit or a wheel but not with the
 * driver.
 */
#ifndef RN_GPU_CUDA_NVRTC_H
#define RN_GPU_CUDA_NVRTC_H

#include "base/text.h"
#include "gpu/cuda/api.h"

typedef struct {
    rn_nvrtc_api api;
    int major, minor;
} rn_nvrtc;

/* Finds the newest NVRTC up to the major version `newest`, or fails with what was tried. There is
 * nothing to close. */
rn_status rn_nvrtc_open(int newest, rn_nvrtc *out);

/* Whether its machine code for this compute capability may use wgmma. */
bool rn_nvrtc_has_warpgroups(const rn_nvrtc *nvrtc, int capability);

/* Adds machine code for a compute capability, such as 90, to `cubin`. Threads may share `nvrtc`. */
rn_status rn_nvrtc_compile(const rn_nvrtc *nvrtc, const char *source, int capability,
                           rn_text *cubin);

#endif
