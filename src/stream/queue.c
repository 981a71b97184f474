/* queue.c: a queue that moves its frames back to the front when it reaches the end. */
#include "stream/queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

void rn_move_frames(const rn_frame_queue *form, rn_frame_run to, rn_frame_run from, int64_t count)
{
    int64_t size = form->frame_bytes;
    for (int64_t i = 0; count * size > 0 && i < form->outer; i++)
        memmove(to.data + (i * to.length + to.first) * size,
                from.data + (i * from.length + from.first) * size, (size_t)(count * size));
}

rn_status rn_frame_queue_reserve(rn_frame_queue *queue, int64_t frames)
{
    int64_t bytes;
    if (frames <= queue->memory.length)
        return RN_OK;
    if (!rn_checked_mul(frames, queue->outer * queue->frame_bytes, &bytes) ||
        (uint64_t)bytes > SIZE_MAX / 2)
        return rn_out_of_memory();
    rn_frame_run memory = {rn_alloc_aligned((size_t)bytes + 1), frames};
    if (!memory.data)
        return RN_ERR_MEMORY;
    rn_move_frames(queue, memory, queue->memory, queue->count);
    free(queue->memory.data);
    queue->memory = memory;
    return RN_OK;
}

void rn_frame_queue_free(rn_frame_queue *queue)
{
    free(queue->memory.data);
}

void rn_frame_queue_put(rn_frame_queue *queue, rn_frame_run from, int64_t count)
{
    rn_frame_run to = queue->memory;
    if (to.first + queue->count + count > to.length) {
        to.first = 0;
        rn_move_frames(queue, to, queue->memory, queue->count);
        queue->memory = to;
    }
    to.first += queue->count;
    rn_move_frames(queue, to, from, count);
    queue->count += count;
}

void rn_frame_queue_take(rn_frame_queue *queue, rn_frame_run to, int64_t count)
{
    rn_move_frames(queue, to, queue->memory, count);
    queue->count -= count;
    queue->memory.first = queue->count > 0 ? queue->memory.first + count : 0;
}
