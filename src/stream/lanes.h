/* lanes.h: independent streams that share a stepper. Those that have a step's frames run together.
 *
 * Numbers of lanes, inputs and outputs are trusted here, and so are tensors' types and shapes. */
#ifndef RN_STREAM_LANES_H
#define RN_STREAM_LANES_H

#include "stream/queue.h"
#include "stream/stepper.h"

typedef enum { RN_LANE_OPEN, RN_LANE_FLUSHED, RN_LANE_BROKEN } rn_lane_phase;

typedef struct {
    rn_lane_phase phase;
    int64_t position; /* of its next step; negative until the lead has been run */

    /* One for each input, then each output. An input without time is one frame that stays. */
    rn_frame_queue *queues;
} rn_lane;

/* A zeroed one can be freed. */
typedef struct {
    rn_pulsed *pulsed;
    rn_stepper stepper; /* its arena holds the arrays below */
    int input_count, output_count;
    int count;
    rn_lane *lanes;
    int *chosen;      /* the lanes of the step under way */
    int64_t *rows;    /* and their rows */
    int64_t *lengths; /* for a flush: of every value, then of the inputs for which that was */
    bool may_advance;
} rn_lanes;

rn_status rn_lanes_start(rn_lanes *lanes, rn_engine *engine, rn_pulsed *pulsed, int count);
void rn_lanes_free(rn_lanes *lanes);

/* Lets so many frames of the pacing input wait in a lane, with what goes with them. */
rn_status rn_lanes_reserve(rn_lanes *lanes, int lane, int64_t frames);

/* Fails unless the lane is open and can take so many more frames of the input. */
rn_status rn_lanes_admit(const rn_lanes *lanes, int lane, int input, int64_t frames);

/* Queues frames; for an input without time, `frames` is 1. */
rn_status rn_lanes_push(rn_lanes *lanes, int lane, int input, const void *data, int64_t frames);

/* Runs steps until no lane has both the frames and the room for one. */
rn_status rn_lanes_advance(rn_lanes *lanes);

/* Moves the frames of an output that wait, up to `room` of them, and returns their number. */
int64_t rn_lanes_pull(rn_lanes *lanes, int lane, int output, void *data, int64_t room);

rn_status rn_lanes_flush(rn_lanes *lanes, int lane);
rn_status rn_lanes_reset(rn_lanes *lanes, int lane);

/* ---- For a step whose frames bypass the queues ---- */

/* Begins a step of the first `count` lanes in `chosen`, which have all their inputs without time.
 * Runs any lead first, and sets `rows`. */
rn_status rn_lanes_begin(rn_lanes *lanes, int count);

/* Moves the lanes on, or if the step has failed marks them as broken. Returns `status`. */
rn_status rn_lanes_end(rn_lanes *lanes, int count, rn_status status);

/* Fails if the lane lacks an input without time. */
rn_status rn_lanes_check_stills(const rn_lanes *lanes, int lane);

/* Fails if the lane was in a step that failed, and has not been reset since. */
rn_status rn_lanes_check_sound(const rn_lanes *lanes, int lane);

static inline int64_t rn_terminal_frames(const rn_terminal *terminal)
{
    return terminal->axis < 0 ? 1 : rn_dim(terminal->value, terminal->axis);
}

/* ---- snapshot.c ---- */

size_t rn_lanes_saved_size(const rn_lanes *lanes, int lane);
rn_status rn_lanes_save(rn_lanes *lanes, int lane, void *data);

/* Leaves the lane as it was if the data is damaged, or is that of another stream. */
rn_status rn_lanes_restore(rn_lanes *lanes, int lane, rn_bytes data);

#endif
