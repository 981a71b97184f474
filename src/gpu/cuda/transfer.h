/* transfer.h: copies between the host and the card that do not block.
 *
 * The driver blocks on ordinary memory, and copies it on one thread. So such copies go through
 * pinned memory of the queue's own, which grows to what a run moves and is reused after each wait.
 */
#ifndef RN_GPU_CUDA_TRANSFER_H
#define RN_GPU_CUDA_TRANSFER_H

#include "gpu/cuda/cuda.h"

rn_status rn_cuda_staging_init(rn_cuda_queue *queue);

/* Also after rn_cuda_staging_init has failed, or without it. */
void rn_cuda_staging_free(rn_cuda_queue *queue);

/* As in rn_driver. */
rn_status rn_cuda_upload(rn_gpu_queue *base, rn_span to, const void *from, size_t bytes);
rn_status rn_cuda_download(rn_gpu_queue *base, void *to, rn_span from, size_t bytes);

/* Follows each wait for the stream. Delivers the downloads, if the wait has `succeeded`. */
void rn_cuda_end_transfers(rn_cuda_queue *queue, bool succeeded);

#endif
