/* timing.h: times work on a queue, on memory that stands in for a plan's, and remembers who won. */
#ifndef RN_GPU_TIMING_H
#define RN_GPU_TIMING_H

#include "gpu/driver.h"

#define RN_STAND_IN_ALIGNMENT 256

/* Bytes to fill stand-ins with. In every float type they make a small positive number, and NaN. */
enum { RN_FILL_SMALL = 0x2c, RN_FILL_NAN = 0xff };

/* `bytes` is at least RN_STAND_IN_ALIGNMENT. Free a *buffer that was set, even after a failure. */
rn_status rn_stand_in_new(rn_gpu_queue *queue, size_t bytes, int fill, void **buffer);

typedef rn_status rn_queue_work(const void *context);

/* Runs the work several times, as a recording if the driver makes one, and gives a time near the
 * fastest: disturbances only ever add to it. */
rn_status rn_time_work(rn_gpu_queue *queue, rn_queue_work *work, const void *context,
                       double *seconds);

/* Whether the session's budget for tuning lasts. */
static inline bool rn_has_time_to_tune(const rn_gpu_queue *queue)
{
    return queue->tuning.seconds == 0 || queue->seconds_tuned < queue->tuning.seconds;
}

/* The place of a contest's winner, in the kernel cache. */
bool rn_winner_recall(const rn_gpu *gpu, rn_hash contest, uint8_t *place);
void rn_winner_remember(const rn_gpu *gpu, rn_hash contest, uint8_t place);

#endif
