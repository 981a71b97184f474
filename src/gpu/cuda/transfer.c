/* transfer.c: uploads and downloads through pinned memory. */
#include "gpu/cuda/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "base/pool.h"

#define FIRST_CAPACITY ((size_t)2 << 20)
#define MAX_CAPACITY ((size_t)256 << 20) /* pinned memory cannot be swapped out */
#define ALIGNMENT 256
#define MAX_DOWNLOADS 64

/* One core copies several times slower than the bus. The card fetches each piece of an upload while
 * the threads copy the next, a block at a time. */
#define MAX_THREADS 8
#define BLOCK_BYTES ((size_t)256 << 10)
#define PIECE_BYTES ((size_t)4 << 20)
#define LARGE_BYTES ((size_t)1 << 20) /* a smaller copy is over before other threads wake */

typedef struct {
    char *to;
    const char *from;
    size_t bytes;
} host_copy;

typedef struct rn_cuda_staging {
    char *memory;
    size_t capacity;
    size_t used, wanted; /* since the last wait */
    rn_pool *pool;       /* NULL until a large copy is staged */
    host_copy downloads[MAX_DOWNLOADS];
    int download_count;
} staging;

/* The old memory stays if there is no new. */
static rn_status reserve(rn_cuda_queue *queue, size_t capacity)
{
    void *memory;
    RN_TRY(RN_CUDA_CALL(queue->cuda, cuMemAllocHost_v2, &memory, capacity));
    if (queue->staging->memory)
        RN_CUDA_RELEASE(queue->cuda, cuMemFreeHost, queue->staging->memory);
    queue->staging->memory = memory;
    queue->staging->capacity = capacity;
    return RN_OK;
}

rn_status rn_cuda_staging_init(rn_cuda_queue *queue)
{
    queue->staging = calloc(1, sizeof *queue->staging);
    return queue->staging ? reserve(queue, FIRST_CAPACITY) : rn_out_of_memory();
}

void rn_cuda_staging_free(rn_cuda_queue *queue)
{
    if (!queue->staging)
        return;
    if (queue->staging->memory)
        RN_CUDA_RELEASE(queue->cuda, cuMemFreeHost, queue->staging->memory);
    rn_pool_free(queue->staging->pool);
    free(queue->staging);
}

static void copy_block(void *context, size_t index, int thread)
{
    (void)thread;
    const host_copy *copy = context;
    size_t first = index * BLOCK_BYTES;
    size_t bytes = (size_t)rn_min_i64(BLOCK_BYTES, (int64_t)(copy->bytes - first));
    memcpy(copy->to + first, copy->from + first, bytes);
}

static void copy_on_host(rn_cuda_queue *queue, host_copy copy)
{
    rn_pool **pool = &queue->staging->pool;
    if (copy.bytes >= LARGE_BYTES &&
        (*pool || rn_pool_new((int)rn_min_i64(queue->base.threads, MAX_THREADS), pool) == RN_OK))
        rn_pool_run(*pool, (copy.bytes + BLOCK_BYTES - 1) / BLOCK_BYTES, copy_block, &copy);
    else
        memcpy(copy.to, copy.from, copy.bytes);
}

/* A pinned stand-in for the host's memory. NULL if it needs none, or if there is no room. */
static char *stand_in(rn_cuda_queue *queue, const void *host, size_t bytes)
{
    staging *s = queue->staging;
    if (bytes > MAX_CAPACITY - s->wanted ||
        (bytes >= LARGE_BYTES && rn_cuda_is_pinned(queue->cuda, host)))
        return NULL;
    size_t rounded = (size_t)rn_round_up((int64_t)bytes, ALIGNMENT);
    s->wanted += rounded;
    if (rounded > s->capacity - s->used)
        return NULL;
    s->used += rounded;
    return s->memory + s->used - rounded;
}

rn_status rn_cuda_upload(rn_gpu_queue *base, rn_span to, const void *from, size_t bytes)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    char *staged = stand_in(queue, from, bytes);
    if (!staged)
        return RN_CUDA_CALL(queue->cuda, cuMemcpyHtoDAsync_v2, rn_cuda_address(to), from, bytes,
                            queue->stream);
    for (size_t done = 0; done < bytes; done += PIECE_BYTES) {
        size_t piece = (size_t)rn_min_i64(PIECE_BYTES, (int64_t)(bytes - done));
        copy_on_host(queue, (host_copy){staged + done, (const char *)from + done, piece});
        RN_TRY(RN_CUDA_CALL(queue->cuda, cuMemcpyHtoDAsync_v2, rn_cuda_address(to) + done,
                            staged + done, piece, queue->stream));
    }
    return RN_OK;
}

rn_status rn_cuda_download(rn_gpu_queue *base, void *to, rn_span from, size_t bytes)
{
    rn_cuda_queue *queue = (rn_cuda_queue *)base;
    staging *s = queue->staging;
    char *staged = s->download_count < MAX_DOWNLOADS ? stand_in(queue, to, bytes) : NULL;
    RN_TRY(RN_CUDA_CALL(queue->cuda, cuMemcpyDtoHAsync_v2, staged ? staged : to,
                        rn_cuda_address(from), bytes, queue->stream));
    if (staged)
        s->downloads[s->download_count++] = (host_copy){to, staged, bytes};
    return RN_OK;
}

/* Only a run is likely to come again: weights are uploaded once, with no kernel beside them.
 * Powers of two keep shapes that creep upwards from pinning anew each time. */
static void grow_for_next_run(rn_cuda_queue *queue)
{
    size_t capacity = queue->staging->capacity;
    while (queue->has_computed && capacity < queue->staging->wanted)
        capacity *= 2;
    if (capacity > queue->staging->capacity)
        (void)reserve(queue, capacity); /* without it, copies are merely slower */
}

void rn_cuda_end_transfers(rn_cuda_queue *queue, bool succeeded)
{
    staging *s = queue->staging;
    for (int i = 0; succeeded && i < s->download_count; i++)
        copy_on_host(queue, s->downloads[i]);
    if (succeeded)
        grow_for_next_run(queue);
    s->download_count = 0;
    s->used = s->wanted = 0;
    queue->has_computed = false;
}
