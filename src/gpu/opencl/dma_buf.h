/* dma_buf.h: Linux dma-bufs as OpenCL buffers, through Arm's extension or Khronos's.
 *
 * Under Khronos's, OpenCL may touch such a buffer only between an acquire and a release. A queue
 * acquires it at its first use, and releases it at its next wait. */
#ifndef RN_GPU_OPENCL_DMA_BUF_H
#define RN_GPU_OPENCL_DMA_BUF_H

#include <stdatomic.h>

#include "gpu/opencl/api.h"

typedef struct rn_opencl_device rn_opencl_device;
typedef struct rn_dma_buf rn_dma_buf;

typedef cl_mem rn_opencl_import_arm(cl_context, cl_ulong, const intptr_t *, void *, size_t,
                                    cl_int *);
typedef cl_mem rn_opencl_import_khr(cl_context, const cl_ulong *, cl_ulong, size_t, void *,
                                    cl_int *);
typedef cl_int rn_opencl_hand_over(cl_command_queue, cl_uint, const cl_mem *, cl_uint,
                                   const cl_event *, cl_event *);

/* A device's imports. Threads may share it. */
typedef struct {
    rn_opencl_import_arm *import_arm; /* NULL if the driver lacks it, as is the next */
    rn_opencl_import_khr *import_khr;
    rn_opencl_hand_over *acquire, *release;

    rn_mutex lock;
    rn_dma_buf *_Atomic first; /* of those that need acquiring; tested for NULL without the lock */
} rn_dma_bufs;

void rn_dma_bufs_init(rn_dma_bufs *bufs, const rn_opencl_device *device);
void rn_dma_bufs_destroy(rn_dma_bufs *bufs);

rn_status rn_dma_buf_import(rn_dma_bufs *bufs, cl_context context, int fd, size_t bytes,
                            void **out);

/* Both do nothing for a buffer that was not imported. Sessions may share one cl_command_queue, so
 * it is the address `queue` that tells them apart. */
void rn_dma_buf_forget(rn_dma_bufs *bufs, cl_mem buffer);
rn_status rn_dma_buf_acquire(rn_dma_bufs *bufs, cl_mem buffer, const cl_command_queue *queue);

/* Queues the release of all that `queue` has acquired. */
cl_int rn_dma_bufs_release(rn_dma_bufs *bufs, const cl_command_queue *queue);

#endif
