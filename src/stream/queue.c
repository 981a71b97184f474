/* queue.c: a queue that moves its frames back to the front when it reaches the end.
 *
 * Frames that find it empty stay dense, since lines that are all its room apart would each take a
 * page, and crowd one set of the cache. */
#include "stream/queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

void rn_move_frames(const rn_frame_queue *form, rn_frame_run to, rn_frame_run from, int64_t count)
{
    bool is_dense = to.length == count && from.length == count;
    int64_t size = form->frame_bytes * (is_dense ? form->outer : 1);
    for (int64_t i = 0; count * size > 0 && i < (is_dense ? 1 : form->outer); i++)
        memmove(to.data + (i * to.length + to.first) * size,
                from.data + (i * from.length + from.first) * size, (size_t)(count * size));
}

rn_status rn_frame_queue_reserve(rn_frame_queue *queue, int64_t frames)
{
    int64_t bytes;
    if (frames <= queue->room)
        return RN_OK;
    if (!rn_checked_mul(frames, queue->outer * queue->frame_bytes, &bytes) ||
        (uint64_t)bytes > SIZE_MAX / 2)
        return rn_out_of_memory();
    int64_t growth = bytes - queue->room * queue->outer * queue->frame_bytes;
    RN_TRY(rn_site_check_room(queue->site, (double)growth));
    rn_frame_run memory = {rn_alloc_aligned((size_t)bytes + 1), frames};
    if (!memory.data)
        return RN_ERR_MEMORY;
    rn_move_frames(queue, memory, queue->memory, queue->count);
    queue->site->bytes_held += (size_t)growth;
    free(queue->memory.data);
    queue->memory = memory;
    queue->room = frames;
    return RN_OK;
}

void rn_frame_queue_free(rn_frame_queue *queue)
{
    free(queue->memory.data);
}

/* Moves the frames to the front of lines that take all the room. */
static void spread(rn_frame_queue *queue)
{
    rn_frame_run *memory = &queue->memory;
    int64_t size = queue->frame_bytes;
    rn_move_frames(queue, (rn_frame_run){memory->data, memory->length}, *memory, queue->count);
    bool must_move = queue->count * size > 0 && memory->length < queue->room;
    for (int64_t i = queue->outer - 1; i > 0 && must_move; i--)
        memmove(memory->data + i * queue->room * size, memory->data + i * memory->length * size,
                (size_t)(queue->count * size));
    *memory = (rn_frame_run){memory->data, queue->room};
}

void rn_frame_queue_put(rn_frame_queue *queue, rn_frame_run from, int64_t count)
{
    if (queue->count == 0)
        queue->memory = (rn_frame_run){queue->memory.data, count};
    else if (queue->memory.first + queue->count + count > queue->memory.length)
        spread(queue);
    rn_frame_run to = queue->memory;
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
