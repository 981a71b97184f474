/* timing.h: which axes of a model's values are time, and how many frames they have.
 *
 * The model is lowered with its streamed inputs at two and at three times a spacing. An axis whose
 * extent differs between the two is time. Where the strides divide the spacing, every extent is
 * periodic in it, so one more lowering of modest size gives the extents at any length. */
#ifndef RN_STREAM_TIMING_H
#define RN_STREAM_TIMING_H

#include "stream/probe.h"

typedef struct {
    int axis;
    int64_t outer;  /* the axis is this many sequences end to end, as when it was the batch too */
    int64_t frames; /* of each, in the first probe */
    int64_t growth; /* in frames, from the first probe to the second */
} rn_time;

/* Two time axes are those of attention's queries and keys. */
typedef struct {
    int count;
    rn_time times[2];
} rn_timing;

/* A zeroed one is empty. The tables are indexed by the ids of the first probe's values. */
typedef struct {
    rn_source source;
    rn_graph first, second;
    rn_graph ragged; /* a little longer than the first; empty if the model refuses that */
    rn_value **in_second, **in_ragged;
    rn_timing *timings;
    int64_t *spacing; /* by input */
    int64_t *scratch; /* by input */

} rn_timeline;

/* `base` is the spacing of the slowest input. The caller frees the timeline whatever the outcome.
 */
rn_status rn_timeline_new(rn_timeline *timeline, const rn_source *source, int64_t base);
void rn_timeline_free(rn_timeline *timeline);

static inline const rn_timing *rn_timing_of(const rn_timeline *timeline, const rn_value *value)
{
    static const rn_timing none = {0};
    return value ? &timeline->timings[value->id] : &none;
}

/* The output's time axis, as an index into its timing, that time axis number `which` of an input
 * becomes frame for frame; RN_AXIS_MIXED if there is none. */
int rn_follow_time(const rn_timeline *timeline, const rn_node *node, int input, int which,
                   int output);

/* Fails, with the reason, if the node's twin differs in more than how far its time axes reach.
 * `twins` is a table like `in_second`. */
rn_status rn_check_twin(const rn_timeline *timeline, const rn_node *node, rn_value *const *twins);

/* Whether a recurrent node's rows have constant lengths that cover the sequence. Exporters often
 * pass the length itself. */
bool rn_has_full_lengths(const rn_limits *limits, const rn_node *node);

/* Whether the node is a pad that adds frames, if only at some lengths. */
bool rn_pads_time(const rn_timeline *timeline, const rn_node *node);

/* Sets frames[id], for each value with a time axis, to its number of frames in a whole run on
 * inputs of these lengths. Fails if the model does not take them, or treats them differently. */
rn_status rn_timeline_measure(rn_timeline *timeline, const int64_t *lengths, int64_t *frames);

#endif
