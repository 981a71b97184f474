/* signal.c: works out one row of a signal. */
#include "stream/signal.h"

/* Beyond any frame, with room to spare for sums. */
#define FAR (INT64_MAX / 4)

/* A signal's extent, and the first frame of the step, counted from the start of the extent. */
typedef struct {
    int64_t first, length;
} place;

static place place_of(const rn_signal *signal, const rn_moment *moment)
{
    if (signal->clock == RN_ENDLESS)
        return (place){0, FAR};
    return (place){moment->position * signal->frames.rate - signal->frames.delay - signal->start,
                   moment->lengths ? moment->lengths[signal->clock] + signal->extra : FAR};
}

int64_t rn_signal_count(const rn_signal *signal)
{
    if (signal->kind == RN_SIGNAL_CURSOR)
        return RN_CURSOR_FIELDS;
    bool is_single = signal->kind == RN_SIGNAL_IS_FIRST || signal->kind == RN_SIGNAL_BEGUN;
    return is_single ? 1 : signal->frames.count;
}

rn_cursor rn_signal_cursor(const rn_signal *signal, const rn_moment *moment)
{
    place at = place_of(signal, moment);
    int64_t count = signal->frames.count;
    return (rn_cursor){moment->lane,
                       (int32_t)rn_floor_mod(moment->position * signal->frames.rate, signal->slots),
                       (int32_t)rn_clamp_i64(-at.first, 0, count),
                       (int32_t)rn_clamp_i64(at.length - at.first, 0, count)};
}

/* How many of the taps from frame `first` on lie before frame `end`. */
static int64_t taps_before(const rn_signal *signal, int64_t first, int64_t end)
{
    if (first + (signal->taps - 1) * signal->dilation < end)
        return signal->taps;
    return first < end ? rn_ceil_div(end - first, signal->dilation) : 0;
}

static float share_of(const rn_signal *signal, int64_t first, int64_t length)
{
    int64_t inside = taps_before(signal, first, length) - taps_before(signal, first, 0);
    return inside > 0 ? (float)signal->taps / (float)inside : 0;
}

static int64_t source_of(const rn_signal *signal, const rn_moment *moment, int64_t frame,
                         int64_t length)
{
    int64_t first = moment->position * signal->window.rate - signal->window.delay;
    frame = signal->lowest > 0 ? rn_max_i64(frame, signal->lowest) : frame;
    int64_t source = rn_pad_source(signal->mode, frame, rn_max_i64(length, 1));
    return rn_clamp_i64(source - first, 0, signal->window.count - 1);
}

/* Element `index`, which stands for `frame`. */
static int64_t element_of(const rn_signal *signal, const rn_moment *moment, place at, int64_t index,
                          int64_t frame)
{
    int64_t count = signal->frames.count, early = rn_clamp_i64(-at.first, 0, count);
    switch (signal->kind) {
    case RN_SIGNAL_IS_REAL:
        return frame >= 0 && frame < at.length;
    case RN_SIGNAL_POSITION:
        return rn_max_i64(rn_min_i64(frame, at.length - 1), 0);
    case RN_SIGNAL_SOURCE:
        return source_of(signal, moment, frame, at.length);
    case RN_SIGNAL_MARGIN:
        return rn_clamp_i64(signal->start + (frame < at.length ? frame : frame - at.length), 0,
                            signal->slots - 1);
    case RN_SIGNAL_IS_FIRST:
        return at.first <= 0;
    case RN_SIGNAL_BEGUN:
        return count - early;
    case RN_SIGNAL_TO_FRONT:
        return rn_min_i64(index + early, count - 1);
    default:
        return rn_max_i64(index - early, 0);
    }
}

void rn_signal_write(const rn_signal *signal, const rn_moment *moment, void *row)
{
    const rn_frames *frames = &signal->frames;
    place at = place_of(signal, moment);
    int64_t count = rn_signal_count(signal), frame = at.first, index = 0;
    if (frames->fresh) { /* start from the oldest frame, which follows the new ones */
        index = rn_floor_mod(moment->position * frames->rate + frames->fresh, count);
        frame += frames->fresh - count;
    }
    for (int64_t i = 0; i < count; i++, index = rn_ring_wrap(index + 1, count)) {
        if (signal->kind == RN_SIGNAL_SHARE)
            ((float *)row)[i] = share_of(signal, frame + i * signal->stride, at.length);
        else if (signal->type == RN_BOOL)
            ((uint8_t *)row)[index] = (uint8_t)element_of(signal, moment, at, i, frame + i);
        else
            rn_store_int(signal->type, row, index, element_of(signal, moment, at, i, frame + i));
    }
}
