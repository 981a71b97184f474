/* signal.h: the small tensors that tell a step where each of its lanes stands.
 *
 * Everything that follows from a lane's position is worked out on the host, in 64 bits, and enters
 * the step as data. So one recorded plan serves every step, and no kernel knows about time. */
#ifndef RN_STREAM_SIGNAL_H
#define RN_STREAM_SIGNAL_H

#include "base/integers.h"
#include "ops/pad.h"
#include "ops/ring.h"

/* A lane's position counts units: the shortest stretch in which every value has whole frames. */
typedef struct {
    int lane; /* negative for an idle row */
    int64_t position;
    const int64_t
        *lengths; /* of each value, by its id in the timeline; NULL until the end is known */
} rn_moment;

/* Which frames of a sequence a tensor holds in the step at a position. */
typedef struct {
    int64_t rate;  /* frames a unit */
    int64_t delay; /* the first frame is position * rate - delay */
    int64_t count;
    int64_t fresh; /* if not 0, the tensor is a ring's slots, with this many new frames as above */
} rn_frames;

typedef enum {
    RN_SIGNAL_CURSOR,   /* an rn_cursor, for a ring of `slots` */
    RN_SIGNAL_IS_REAL,  /* for each frame, whether it is in the extent */
    RN_SIGNAL_POSITION, /* each frame's number in the extent, clamped */
    RN_SIGNAL_SOURCE,   /* for each frame, its source under `mode` as an index into `window` */
    RN_SIGNAL_MARGIN,   /* for each frame outside the extent, its index among `slots` such frames */
    RN_SIGNAL_IS_FIRST, /* one flag: no frame of the extent came before this step */
    RN_SIGNAL_BEGUN,    /* one number: how many frames are not before the extent */
    RN_SIGNAL_TO_FRONT, /* the indices that move those frames to the front */
    RN_SIGNAL_TO_BACK,  /* the indices that move them back */
    RN_SIGNAL_SHARE,    /* for each window of `taps`, their number over those in the extent */
} rn_signal_kind;

#define RN_ENDLESS (-1)

/* It has no padding bytes, so that equal signals can be found with memcmp. */
typedef struct {
    rn_signal_kind kind;
    rn_type type;
    rn_frames frames;

    /* The extent: the frames from `start` on, as many as the value `clock` has, and `extra`. With
     * RN_ENDLESS for the clock it is all frames. */
    int clock;
    rn_pad_mode mode;
    int64_t start, extra;

    int64_t slots;
    rn_frames window;
    int64_t lowest;                 /* if positive, the source of all frames before it */
    int64_t stride, taps, dilation; /* `frames` counts the windows, at the rate of their taps */
} rn_signal;

/* The number of its elements for one row. */
int64_t rn_signal_count(const rn_signal *signal);

/* One row of a cursor, and of any other kind. */
rn_cursor rn_signal_cursor(const rn_signal *signal, const rn_moment *moment);
void rn_signal_write(const rn_signal *signal, const rn_moment *moment, void *row);

#endif
