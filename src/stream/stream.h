/* stream.h: rewrites a whole-sequence model into a step that takes and gives a few frames.
 *
 * Every value with a time axis gets a rate and a delay: in the step at a lane's position p it holds
 * the frames from p * rate - delay on. Frames before the start or past the end are computed too,
 * and are junk. Whatever reads across time goes through a ring, which replaces junk with padding.
 */
#ifndef RN_STREAM_STREAM_H
#define RN_STREAM_STREAM_H

#include "stream/signal.h"
#include "stream/timing.h"

/* The frames that a lane keeps of one value; see ops/ring.h. */
typedef struct {
    const char *name; /* of the node that needs them */
    rn_type type;
    int64_t outer, slots, inner;
    int64_t rate, delay; /* a rate of 0 marks a state that each step replaces */
    int64_t history;     /* the slots that outlast a step; it does not depend on the pulse */
    bool is_turned;      /* its value has `inner` before time, and so has a saved state */
    rn_value *initial;   /* a constant: one element for all, or a whole lane. NULL if never read */
} rn_ring;

typedef enum { RN_PORT_FEED, RN_PORT_SIGNAL, RN_PORT_RING } rn_step_port_kind;

/* What an input of the step is. */
typedef struct {
    rn_step_port_kind kind;
    int index; /* of the model's input, or the ring */
    rn_signal signal;
} rn_step_port;

/* An input or output of the model, in the step. */
typedef struct {
    rn_value *value;
    int axis; /* -1 for an input without time */
    int64_t rate, delay;
    int clock;       /* its id in the timeline */
    bool is_initial; /* an input that only says how the stream starts */
} rn_terminal;

typedef struct {
    int64_t pulse; /* in frames of the pacing input; it is rounded up to whole units */
    int64_t lanes;
    int64_t capacity; /* the most such frames in a lane, for attention that sees them all; or 0 */
    rn_type (*stored_as)(rn_type type, bool feeds_layer, const void *context);
    const void *context;
} rn_stream_options;

/* A zeroed one is empty. Everything but the timeline lives in the graph's arena. */
typedef struct {
    rn_timeline timeline;

    /* One lane's step. Its inputs start with the model's, and its outputs are the model's and then
     * the rings. */
    rn_graph graph;
    rn_step_port *ports; /* one for each input */
    rn_terminal *inputs, *outputs;
    rn_ring *rings;
    int ring_count;

    int64_t units;       /* a step */
    int64_t lead;        /* units to run before position 0, for frames that padding puts there */
    int64_t most_frames; /* of the pacing input in one lane, if attention sets a limit; else 0 */
    const char *assumed; /* the first node whose SAME padding differs at other lengths, or NULL */
} rn_pulsed;

/* Fails, naming the node and the reason, if the model cannot stream. `source` must outlive the
 * result, which the caller frees whatever the outcome. */
rn_status rn_pulse(const rn_source *source, const rn_stream_options *options, rn_pulsed *out);
void rn_pulsed_free(rn_pulsed *pulsed);

/* Fills the empty `graph` with the step for `rows` lanes at once: its inputs and outputs, other
 * than the rings, are those of one lane, stacked. If there are as many rows as lanes, row i must be
 * lane i or idle. The caller frees the graph. */
rn_status rn_batch(const rn_pulsed *pulsed, int64_t rows, rn_graph *graph);

#endif
