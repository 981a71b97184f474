/* rewriter.h: what the rules of the streaming rewrite share.
 *
 * The rewriter walks the first probe and builds the step. A `value` below belongs to the probe;
 * what the functions return belongs to the step. */
#ifndef RN_STREAM_REWRITER_H
#define RN_STREAM_REWRITER_H

#include "ops/window.h"
#include "stream/stream.h"

/* The delay of what can be made for any frames, such as positions. */
#define RN_ANY_DELAY (-(INT64_MAX / 4))

/* The frames wanted along one time axis. */
typedef struct {
    rn_frames frames;
    rn_value *given; /* or else a constant list of frame numbers, to examine a mask */
} rn_selection;

/* Padding along time that has yet to be applied, because a window can do that for nothing. */
typedef struct {
    const rn_value *source; /* the sequence that is padded; NULL for no padding */
    rn_pad_mode mode;
    int64_t before, after;
    rn_value *fill;
    int64_t lowest; /* with RN_PAD_EDGE, this frame also stands in for those before it */
} rn_margin;

/* What the step has made of a value with time axes. */
typedef struct {
    /* Its frames at `frames_delay`, without the margin. NULL if the value is lazy: it is then made
     * anew for each selection, as are positions, masks and whatever has two time axes. */
    rn_value *frames;
    int64_t frames_delay;
    rn_margin margin;

    int64_t delays[2]; /* the least at which each time axis can be had */
    bool is_final;     /* it has no time axis, but needs the whole sequence */
    bool is_live;      /* it has no time axis, and is read after the start too */
    struct rn_memo_entry *made;
    rn_value **results; /* of a scan */
} rn_track;

typedef struct {
    rn_lowering lowering; /* first, so that a builder leads back here */
    rn_builder *b;
    const rn_stream_options *options;
    rn_pulsed *pulsed;
    const rn_timeline *timeline;
    rn_track *tracks;  /* by the probe's value ids */
    rn_value **copies; /* likewise, of values without time */
    rn_value **stores; /* each ring as it leaves the step */

    int64_t spacing_units;  /* of the finest kind, between the probes */
    int64_t unit;           /* in those finest units */
    bool expects_lead;      /* steps may run before position 0 */
    int64_t wanted_spacing; /* set before raising, to be run again with so many times the spacing */
    int64_t wanted_unit;    /* or the unit */
} rn_rewriter;

static inline rn_track *rn_track_of(const rn_rewriter *rw, const rn_value *value)
{
    return &rw->tracks[value->id];
}

/* The first time axis. */
static inline const rn_time *rn_time_of(const rn_rewriter *rw, const rn_value *value)
{
    return rn_timing_of(rw->timeline, value)->times;
}

static inline bool rn_is_timed(const rn_rewriter *rw, const rn_value *value)
{
    return rn_timing_of(rw->timeline, value)->count > 0;
}

static inline bool rn_has_two_times(const rn_rewriter *rw, const rn_value *value)
{
    return rn_timing_of(rw->timeline, value)->count == 2;
}

/* ---- tracks.c ---- */

/* One step's frames of a time axis at `delay`. */
rn_frames rn_step_frames(const rn_rewriter *rw, const rn_time *time, int64_t delay);

/* The least delay at which a step holds no frame that a longer run would compute differently or a
 * shorter one would lack. */
int64_t rn_least_delay(const rn_time *time);

/* The least delay at which a value with one time axis can be had; never RN_ANY_DELAY. */
int64_t rn_delay_of(const rn_rewriter *rw, const rn_value *value);

/* Notes that the step makes these frames. A negative delay puts real ones before position 0. */
void rn_need_lead(rn_rewriter *rw, rn_frames frames);

/* Records the step's `frames` of a value with one time axis. */
void rn_set_track(rn_rewriter *rw, const rn_value *value, rn_value *frames, int64_t delay);

/* The value with a selection for each of its time axes. */
rn_value *rn_select_frames(rn_rewriter *rw, const rn_value *value, const rn_selection *selections);

/* One step's frames of a value with one time axis. */
rn_value *rn_frames_at(rn_rewriter *rw, const rn_value *value, int64_t delay);

/* A value without time, which may be NULL. One that is only `initial` is read from the first push.
 */
rn_value *rn_still(rn_rewriter *rw, const rn_value *value);
rn_value *rn_initial(rn_rewriter *rw, const rn_value *value);

/* The step's input that carries a signal: a vector, or for cursors one row of them. */
rn_value *rn_signal_input(rn_rewriter *rw, const rn_signal *signal);

/* Reshapes a vector with an element for each frame, so that it broadcasts along a time axis. */
rn_value *rn_along_time(rn_builder *b, rn_value *vector, const rn_time *time, int rank);

/* `x`, which holds these frames of `value`, with `fill` in the place of junk. */
rn_value *rn_replace_junk(rn_rewriter *rw, const rn_value *value, int which, rn_frames frames,
                          rn_value *x, rn_value *fill);

/* Asks for other probes unless `stride` divides the growth of the value's time axis. */
void rn_need_stride(rn_rewriter *rw, const rn_value *value, int64_t stride);

/* ---- per_frame.c: nodes that treat each frame by itself ---- */

bool rn_is_per_frame(const rn_rewriter *rw, const rn_node *node);
void rn_stream_per_frame(rn_rewriter *rw, const rn_node *node);

/* Makes a lazy node's output. */
rn_value *rn_make_lazy(rn_rewriter *rw, const rn_node *node, const rn_selection *selections);

/* The selections for one of the node's inputs that go with those for its output. */
void rn_select_input(const rn_rewriter *rw, const rn_node *node, int input,
                     const rn_selection *selections, rn_selection *out);

rn_shape rn_selected_shape(const rn_rewriter *rw, const rn_value *value,
                           const rn_selection *selections);

/* Repeats the node on other inputs. Attributes that hold the output's shape get `shape`. */
rn_node *rn_repeat_node(rn_builder *b, const rn_node *node, rn_value *const *in, rn_shape shape);

/* ---- rings.c ---- */

/* For each of `frames`, `taps` frames of the source, the first of which is `stride` further on each
 * time. The rate and the delay are the source's. */
typedef struct {
    rn_frames frames;
    int64_t stride, taps, dilation;
    rn_value *fill;   /* a constant that stands outside the sequence; NULL if that is never used */
    bool feeds_layer; /* so it may be stored in halves */
} rn_taps;

/* Those frames of a value, in order along its time axis. */
rn_value *rn_read_taps(rn_rewriter *rw, const rn_value *value, const rn_taps *taps);

/* The same for the source of a margin that repeats the source's own frames, without a fill. */
rn_value *rn_read_padded(rn_rewriter *rw, const rn_margin *margin, const rn_taps *taps);

/* The same for the plain run of `frames`, or the ring's slots that they describe, of a value that
 * is not lazy. */
rn_value *rn_read_frames(rn_rewriter *rw, const rn_value *value, rn_frames frames);

/* Whether rn_read_taps can apply the value's margin, given what stands beyond that. */
bool rn_margin_merges(rn_rewriter *rw, const rn_value *value, rn_value *fill);

/* A tensor that passes from step to step, for a node that walks `frames` of `value`. */
typedef struct {
    int ring;
    rn_value *store, *cursor;
    rn_value *state; /* as this step finds it */
} rn_carry;

rn_carry rn_carry_in(rn_rewriter *rw, const rn_value *value, rn_frames frames, rn_value *initial);
void rn_carry_out(rn_rewriter *rw, const rn_carry *carry, rn_value *state);

/* ---- Rules for nodes that work along time; each raises if the node cannot stream ---- */

typedef void rn_stream_rule(rn_rewriter *rw, const rn_node *node);

/* windows.c */
rn_stream_rule rn_stream_window, rn_stream_deconv, rn_stream_slice, rn_stream_reshape;

/* resample.c */
rn_stream_rule rn_stream_gather, rn_stream_resize;

/* margins.c */
rn_stream_rule rn_stream_pad, rn_stream_concat;

/* recurrences.c */
rn_stream_rule rn_stream_recurrent, rn_stream_cumulative, rn_stream_gated_delta, rn_stream_scan,
    rn_stream_scan_result;

/* attention.c, for the product of weights and values, and for a reduction over the keys */
rn_stream_rule rn_stream_attention, rn_stream_peak;

/* For rules: the time axis of the node's first input, which must be one plain sequence. The inputs
 * from number `first_still` on must have none. */
const rn_time *rn_sole_time(rn_rewriter *rw, const rn_node *node, int first_still);

#endif
