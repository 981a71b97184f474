/* queue.c: gathers a queue's work in command buffers, usually one for a run.
 *
 * The host moves bytes in and out itself, since buffers are shared. So an upload first waits for
 * the work before it, and a download is put off until that work has ended. A command buffer retains
 * the buffers and pipelines that it uses, and Metal orders its commands by the buffers they bind.
 */
#include <stdlib.h>
#include <string.h>

#include "gpu/metal/metal.h"

#define ARGUMENT_SLOT RN_GPU_MAX_OPERANDS /* as in the prelude */
#define BLIT_ALIGNMENT 4
#define MAX_DOWNLOADS 64

/* macOS ends a command buffer that keeps the display waiting. */
#define MAX_COMMAND_SECONDS 0.25

typedef enum { ENCODER_COMPUTE, ENCODER_BLIT } encoder_kind;

typedef struct {
    id buffer; /* retained */
    void *to, *from;
    size_t bytes;
} pending_download;

typedef struct {
    rn_gpu_queue base;
    const rn_metal_api *api;

    /* These are retained, and all but the first may be NULL. */
    id queue;
    id running; /* committed, and not yet waited for */
    id filling;
    id encoder; /* of `filling` */

    encoder_kind kind;
    double seconds; /* that `filling` should take */
    int download_count;
    pending_download downloads[MAX_DOWNLOADS];
} metal_queue;

/* ---- Command buffers. These functions need an autorelease pool. ---- */

static void end_encoder(metal_queue *q)
{
    RN_SEND(q->api, q->encoder, endEncoding);
    RN_SEND(q->api, q->encoder, release);
    q->encoder = NULL;
}

static rn_status begin_encoder(metal_queue *q, encoder_kind kind)
{
    const rn_metal_api *api = q->api;
    if (q->encoder && q->kind == kind)
        return RN_OK;
    end_encoder(q);
    if (!q->filling)
        q->filling = RN_SEND(api, RN_SEND(api, q->queue, commandBuffer), retain);
    id encoder = kind == ENCODER_BLIT ? RN_SEND(api, q->filling, blitCommandEncoder)
                                      : RN_SEND(api, q->filling, computeCommandEncoder);
    q->encoder = RN_SEND(api, encoder, retain);
    q->kind = kind;
    return q->encoder ? RN_OK : rn_fail(RN_ERR_DEVICE, "Metal gives no command encoder");
}

/* Commits `filling`, if there is one, and then waits for the command buffer before it. */
static rn_status advance(metal_queue *q)
{
    const rn_metal_api *api = q->api;
    id previous = q->running;
    end_encoder(q);
    RN_SEND(api, q->filling, commit);
    q->running = q->filling;
    q->filling = NULL;
    q->seconds = 0;
    if (!previous)
        return RN_OK;

    RN_SEND(api, previous, waitUntilCompleted);
    rn_status status = RN_OK;
    if (RN_SEND(api, previous, status) != MTLCommandBufferStatusCompleted) {
        status = rn_metal_fail(api, RN_SEND(api, previous, error));
        rn_prefix_error("%s", q->base.gpu->device.name);
    }
    RN_SEND(api, previous, release);
    return status;
}

/* Leaves the queue empty, even if some of its work has failed. */
static rn_status drain(metal_queue *q, bool delivers)
{
    rn_status earlier = advance(q), last = advance(q);
    rn_status status = earlier != RN_OK ? earlier : last;
    for (const pending_download *d = q->downloads; d < q->downloads + q->download_count; d++) {
        if (delivers && status == RN_OK)
            memcpy(d->to, d->from, d->bytes);
        RN_SEND(q->api, d->buffer, release);
    }
    q->download_count = 0;
    return status;
}

/* Work that may write to these must not overtake a download from them. */
static rn_status protect_downloads(metal_queue *q, const rn_span *spans, int count)
{
    for (int i = 0; i < q->download_count; i++) {
        for (int k = 0; k < count; k++) {
            if (q->downloads[i].buffer == spans[k].buffer)
                return drain(q, true);
        }
    }
    return RN_OK;
}

static rn_status encode_launch(metal_queue *q, const rn_dispatch *dispatch)
{
    const rn_metal_api *api = q->api;
    RN_TRY(protect_downloads(q, dispatch->operands, dispatch->operand_count));
    RN_TRY(begin_encoder(q, ENCODER_COMPUTE));
    RN_SEND(api, q->encoder, setComputePipelineState, (id)dispatch->kernel);
    for (int i = 0; i < dispatch->operand_count; i++) {
        rn_span span = dispatch->operands[i];
        RN_SEND(api, q->encoder, setBuffer, span.buffer, span.offset, (NSUInteger)i);
    }
    RN_SEND(api, q->encoder, setBytes, dispatch->arguments,
            (NSUInteger)dispatch->argument_count * sizeof(int32_t), ARGUMENT_SLOT);
    MTLSize groups = {dispatch->groups[0], dispatch->groups[1], dispatch->groups[2]};
    MTLSize threads = {(NSUInteger)dispatch->group_size, 1, 1};
    RN_SEND(api, q->encoder, dispatchThreadgroups, groups, threads);
    q->seconds += dispatch->seconds;
    return q->seconds > MAX_COMMAND_SECONDS ? advance(q) : RN_OK;
}

static rn_status encode_copy(metal_queue *q, rn_span to, rn_span from, size_t bytes)
{
    RN_TRY(protect_downloads(q, &to, 1));
    RN_TRY(begin_encoder(q, ENCODER_BLIT));
    RN_SEND(q->api, q->encoder, copyFromBuffer, from.buffer, from.offset, to.buffer, to.offset,
            bytes);
    return RN_OK;
}

/* ---- The driver's functions ---- */

rn_status rn_metal_queue_new(rn_gpu *gpu, rn_gpu_queue **out)
{
    metal_queue *q = calloc(1, sizeof *q);
    if (!q)
        return rn_out_of_memory();
    q->api = rn_metal_api_of(gpu);
    void *pool = q->api->objc_autoreleasePoolPush();
    q->queue = RN_SEND(q->api, ((rn_metal *)gpu)->device, newCommandQueue);
    q->api->objc_autoreleasePoolPop(pool);
    if (!q->queue) {
        free(q);
        return rn_fail(RN_ERR_DEVICE, "%s: Metal gives no command queue", gpu->device.name);
    }
    *out = &q->base;
    return RN_OK;
}

void rn_metal_queue_free(rn_gpu_queue *handle)
{
    metal_queue *q = (metal_queue *)handle;
    void *pool = q->api->objc_autoreleasePoolPush();
    (void)drain(q, false); /* nobody waits for the results, whose memory may be gone */
    RN_SEND(q->api, q->queue, release);
    q->api->objc_autoreleasePoolPop(pool);
    free(q);
}

rn_status rn_metal_wait(rn_gpu_queue *handle)
{
    metal_queue *q = (metal_queue *)handle;
    if (!q->filling && !q->running && q->download_count == 0)
        return RN_OK;
    void *pool = q->api->objc_autoreleasePoolPush();
    rn_status status = drain(q, true);
    q->api->objc_autoreleasePoolPop(pool);
    return status;
}

rn_status rn_metal_flush(rn_gpu_queue *handle)
{
    metal_queue *q = (metal_queue *)handle;
    void *pool = q->api->objc_autoreleasePoolPush();
    rn_status status = q->filling ? advance(q) : RN_OK;
    q->api->objc_autoreleasePoolPop(pool);
    return status;
}

rn_status rn_metal_upload(rn_gpu_queue *handle, rn_span to, const void *from, size_t bytes)
{
    void *address;
    RN_TRY(rn_metal_address(((metal_queue *)handle)->api, to, &address));
    RN_TRY(rn_metal_wait(handle));
    memmove(address, from, bytes);
    return RN_OK;
}

rn_status rn_metal_download(rn_gpu_queue *handle, void *to, rn_span from, size_t bytes)
{
    metal_queue *q = (metal_queue *)handle;
    void *address;
    RN_TRY(rn_metal_address(q->api, from, &address));
    if (q->download_count == MAX_DOWNLOADS)
        RN_TRY(rn_metal_wait(handle));
    q->downloads[q->download_count++] =
        (pending_download){RN_SEND(q->api, from.buffer, retain), to, address, bytes};
    return RN_OK;
}

rn_status rn_metal_copy(rn_gpu_queue *handle, rn_span to, rn_span from, size_t bytes)
{
    metal_queue *q = (metal_queue *)handle;
    if ((to.offset | from.offset | bytes) % BLIT_ALIGNMENT != 0) {
        void *source;
        RN_TRY(rn_metal_address(q->api, from, &source));
        return rn_metal_upload(handle, to, source, bytes);
    }
    void *pool = q->api->objc_autoreleasePoolPush();
    rn_status status = encode_copy(q, to, from, bytes);
    q->api->objc_autoreleasePoolPop(pool);
    return status;
}

rn_status rn_metal_launch(rn_gpu_queue *handle, const rn_dispatch *dispatch)
{
    metal_queue *q = (metal_queue *)handle;
    void *pool = q->api->objc_autoreleasePoolPush();
    rn_status status = encode_launch(q, dispatch);
    q->api->objc_autoreleasePoolPop(pool);
    return status;
}
