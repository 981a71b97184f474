/* metal.h: what the files of the Metal driver share. */
#ifndef RN_GPU_METAL_METAL_H
#define RN_GPU_METAL_METAL_H

#include "gpu/driver.h"
#include "gpu/metal/api.h"

/* A buffer's handle is its id<MTLBuffer>, and a kernel's its id<MTLComputePipelineState>. */
typedef struct {
    rn_gpu gpu;
    rn_metal_api api;
    id device;
} rn_metal;

static inline const rn_metal_api *rn_metal_api_of(const rn_gpu *gpu)
{
    return &((const rn_metal *)gpu)->api;
}

/* ---- driver.c ---- */

extern const rn_driver rn_metal_driver;
extern const rn_sharing rn_metal_sharing;

/* Fails with what the NSError says, which may be NULL. Needs an autorelease pool. */
rn_status rn_metal_fail(const rn_metal_api *api, id error);

/* Where the host sees a place in a buffer. Fails for an application's private buffer. */
rn_status rn_metal_address(const rn_metal_api *api, rn_span span, void **address);

/* ---- queue.c: members of rn_driver ---- */

rn_status rn_metal_queue_new(rn_gpu *gpu, rn_gpu_queue **out);
void rn_metal_queue_free(rn_gpu_queue *handle);
rn_status rn_metal_upload(rn_gpu_queue *handle, rn_span to, const void *from, size_t bytes);
rn_status rn_metal_download(rn_gpu_queue *handle, void *to, rn_span from, size_t bytes);
rn_status rn_metal_copy(rn_gpu_queue *handle, rn_span to, rn_span from, size_t bytes);
rn_status rn_metal_launch(rn_gpu_queue *handle, const rn_dispatch *dispatch);
rn_status rn_metal_flush(rn_gpu_queue *handle);
rn_status rn_metal_wait(rn_gpu_queue *handle);

#endif
