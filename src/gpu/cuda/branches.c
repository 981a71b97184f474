/* branches.c: works out which earlier launches a recorded one has to follow. */
#include "gpu/cuda/branches.h"

#include <stdlib.h>

#include "plan/step.h"

/* Branches end after this many launches, so that a set of them is one word. */
#define MAX_LAUNCHES 64

typedef uint64_t launch_set;

typedef struct {
    uintptr_t begin, end;
    bool is_written;
} range;

typedef struct {
    CUgraphNode node;
    launch_set ancestors; /* with itself */
    int range_count;
    range ranges[RN_GPU_MAX_OPERANDS];
} launch;

/* All the launches follow the first. */
struct rn_branches {
    int count;
    launch launches[MAX_LAUNCHES];
};

static bool conflict(const launch *a, const launch *b)
{
    for (const range *x = a->ranges; x < a->ranges + a->range_count; x++) {
        for (const range *y = b->ranges; y < b->ranges + b->range_count; y++) {
            if ((x->is_written || y->is_written) && x->begin < y->end && y->begin < x->end)
                return true;
        }
    }
    return false;
}

/* Makes the next thing recorded follow the launches that `next` must, or all if that is NULL. */
static rn_status follow(rn_cuda_queue *queue, launch *next)
{
    CUgraphNode nodes[MAX_LAUNCHES];
    size_t count = 0;
    launch_set covered = 0;
    for (int i = queue->branches->count; i-- > 0;) {
        const launch *earlier = &queue->branches->launches[i];
        if (!(covered >> i & 1) && (i == 0 || !next || conflict(earlier, next))) {
            nodes[count++] = earlier->node;
            covered |= earlier->ancestors;
        }
    }
    if (next)
        next->ancestors |= covered;
    if (count == 0)
        return RN_OK;
    return RN_CUDA_CALL(queue->cuda, cuStreamUpdateCaptureDependencies_v2, queue->stream, nodes,
                        NULL, count, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

rn_status rn_branches_join(rn_cuda_queue *queue)
{
    if (!queue->branches)
        return RN_OK;
    rn_status status = follow(queue, NULL);
    queue->branches->count = 0;
    return status;
}

rn_status rn_branch_begin(rn_cuda_queue *queue, const rn_dispatch *dispatch)
{
    const rn_cuda_api *api = &queue->cuda->api;
    if (!api->cuStreamGetCaptureInfo_v3 || !api->cuStreamUpdateCaptureDependencies_v2)
        return RN_OK;
    if (!queue->branches)
        queue->branches = calloc(1, sizeof *queue->branches);
    if (!queue->branches)
        return rn_out_of_memory();
    if (queue->branches->count == MAX_LAUNCHES)
        RN_TRY(rn_branches_join(queue));

    launch *next = &queue->branches->launches[queue->branches->count];
    next->ancestors = (launch_set)1 << queue->branches->count;
    next->range_count = 0;
    for (int i = 0; i < dispatch->step->operand_count; i++) {
        const rn_operand *operand = &dispatch->step->operands[i];
        uintptr_t begin = (uintptr_t)dispatch->operands[i].buffer + dispatch->operands[i].offset;
        if (operand->access != RN_ACCESS_WEIGHT)
            next->ranges[next->range_count++] =
                (range){begin, begin + operand->bytes, operand->access != RN_ACCESS_READ};
    }
    return follow(queue, next);
}

rn_status rn_branch_end(rn_cuda_queue *queue)
{
    if (!queue->branches)
        return RN_OK;
    CUstreamCaptureStatus capturing;
    const CUgraphNode *latest = NULL;
    size_t count = 0;
    RN_TRY(RN_CUDA_CALL(queue->cuda, cuStreamGetCaptureInfo_v3, queue->stream, &capturing, NULL,
                        NULL, &latest, NULL, &count));
    if (count != 1)
        return rn_fail(RN_ERR_DEVICE, "the NVIDIA driver did not record a launch as one node");
    queue->branches->launches[queue->branches->count++].node = *latest;
    return RN_OK;
}
