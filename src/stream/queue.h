/* queue.h: frames that wait on the host, between a caller's chunks and a stream's steps. */
#ifndef RN_STREAM_QUEUE_H
#define RN_STREAM_QUEUE_H

#include "plan/engine.h"

/* Frames in a dense tensor [outer, length, frame_bytes], from frame `first` on. */
typedef struct {
    char *data;
    int64_t length, first;
} rn_frame_run;

typedef struct {
    int64_t outer, frame_bytes;
    rn_frame_run memory; /* owned; its length is up to `room` */
    int64_t count, room;
    rn_site *site; /* towards whose limit the memory counts */
} rn_frame_queue;

/* The runs may overlap if `to` comes first. */
void rn_move_frames(const rn_frame_queue *form, rn_frame_run to, rn_frame_run from, int64_t count);

/* Makes room for `frames` in all. Nothing else here allocates. */
rn_status rn_frame_queue_reserve(rn_frame_queue *queue, int64_t frames);
void rn_frame_queue_free(rn_frame_queue *queue);

static inline int64_t rn_frame_queue_room(const rn_frame_queue *queue)
{
    return queue->room - queue->count;
}

/* There must be room for them, or so many waiting. */
void rn_frame_queue_put(rn_frame_queue *queue, rn_frame_run from, int64_t count);
void rn_frame_queue_take(rn_frame_queue *queue, rn_frame_run to, int64_t count);

#endif
