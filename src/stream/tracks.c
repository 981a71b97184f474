/* tracks.c: gets the step's frames of the probe's values. */
#include <string.h>

#include "graph/edit.h"
#include "ops/copy.h"
#include "ops/gather.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/ring.h"
#include "stream/rewriter.h"

struct rn_memo_entry {
    rn_selection selections[2];
    rn_value *result;
    struct rn_memo_entry *next;
};

rn_frames rn_step_frames(const rn_rewriter *rw, const rn_time *time, int64_t delay)
{
    int64_t rate = rn_check_product(rw->b, time->growth / rw->spacing_units, rw->unit);
    return (rn_frames){rate, delay, rn_check_product(rw->b, rate, rw->pulsed->units)};
}

int64_t rn_least_delay(const rn_time *time)
{
    return 2 * time->growth - time->frames; /* the first probe is two spacings long */
}

int64_t rn_delay_of(const rn_rewriter *rw, const rn_value *value)
{
    int64_t delay = rn_track_of(rw, value)->delays[0];
    return delay != RN_ANY_DELAY ? delay : rn_max_i64(rn_least_delay(rn_time_of(rw, value)), 0);
}

void rn_need_lead(rn_rewriter *rw, rn_frames frames)
{
    if (frames.delay < 0)
        rw->pulsed->lead = rn_max_i64(rw->pulsed->lead, rn_ceil_div(-frames.delay, frames.rate));
}

void rn_set_track(rn_rewriter *rw, const rn_value *value, rn_value *frames, int64_t delay)
{
    const rn_time *time = rn_time_of(rw, value);
    rn_track *track = rn_track_of(rw, value);
    *track = (rn_track){frames, delay, .delays = {rn_max_i64(delay, rn_least_delay(time))}};
    rn_need_lead(rw, rn_step_frames(rw, time, delay));
}

/* A constant that takes a state to make, such as a running count, is known as far as the probe
 * goes. */
static rn_value *look_up(rn_rewriter *rw, const rn_value *value, rn_value *frames)
{
    const rn_time *time = rn_time_of(rw, value);
    if (!value->constant || time->outer != 1)
        rn_refuse(rw->b, "its mask does not follow from the positions alone");
    return rn_gather(rw->b, rn_graph_import(rw->b, value, rw->copies), frames, time->axis, 0);
}

rn_value *rn_select_frames(rn_rewriter *rw, const rn_value *value, const rn_selection *selections)
{
    rn_track *track = rn_track_of(rw, value);
    size_t bytes = (size_t)rn_timing_of(rw->timeline, value)->count * sizeof *selections;
    for (const struct rn_memo_entry *entry = track->made; entry; entry = entry->next)
        if (memcmp(entry->selections, selections, bytes) == 0)
            return entry->result;

    if (track->frames && selections->given)
        return look_up(rw, value, selections->given);
    if (!track->frames && !value->producer)
        rn_refuse(rw->b, "it uses a table that depends on the total length");
    rn_value *result = track->frames ? rn_read_frames(rw, value, selections->frames)
                                     : rn_make_lazy(rw, value->producer, selections);
    struct rn_memo_entry *entry = RN_NEW(rw->b, struct rn_memo_entry, 1);
    *entry = (struct rn_memo_entry){.result = result, .next = track->made};
    memcpy(entry->selections, selections, bytes);
    track->made = entry;
    return result;
}

rn_value *rn_frames_at(rn_rewriter *rw, const rn_value *value, int64_t delay)
{
    rn_selection selection = {rn_step_frames(rw, rn_time_of(rw, value), delay)};
    return rn_select_frames(rw, value, &selection);
}

rn_value *rn_initial(rn_rewriter *rw, const rn_value *value)
{
    if (!value)
        return NULL;
    if (rn_is_timed(rw, value) || rn_track_of(rw, value)->is_final)
        rn_refuse(rw->b, "it needs the whole of a sequence at once");
    return rn_graph_import(rw->b, value, rw->copies);
}

rn_value *rn_still(rn_rewriter *rw, const rn_value *value)
{
    if (value)
        rn_track_of(rw, value)->is_live = true;
    return rn_initial(rw, value);
}

rn_value *rn_signal_input(rn_rewriter *rw, const rn_signal *signal)
{
    rn_builder *b = rw->b;
    rn_pulsed *pulsed = rw->pulsed;
    int count = b->graph->input_count;
    for (int i = 0; i < count; i++)
        if (pulsed->ports[i].kind == RN_PORT_SIGNAL &&
            memcmp(&pulsed->ports[i].signal, signal, sizeof *signal) == 0)
            return b->graph->inputs[i];
    pulsed->ports = rn_grow(b, pulsed->ports, (size_t)count, sizeof *pulsed->ports);
    pulsed->ports[count] = (rn_step_port){RN_PORT_SIGNAL, .signal = *signal};
    return rn_input(b, signal->type,
                    signal->kind == RN_SIGNAL_CURSOR ? RN_SHAPE(1, RN_CURSOR_FIELDS)
                                                     : RN_SHAPE(rn_signal_count(signal)));
}

rn_value *rn_along_time(rn_builder *b, rn_value *vector, const rn_time *time, int rank)
{
    rn_value *repeated = rn_broadcast(b, vector, RN_SHAPE(time->outer, rn_count(vector)));
    return rn_along_axis(b, rn_reshape(b, repeated, RN_SHAPE(-1)), time->axis, rank);
}

rn_value *rn_replace_junk(rn_rewriter *rw, const rn_value *value, int which, rn_frames frames,
                          rn_value *x, rn_value *fill)
{
    /* Only the first time axis has a clock, but attention's two are of one length. */
    rn_signal is_real = {RN_SIGNAL_IS_REAL, RN_BOOL, frames, value->id};
    const rn_time *time = &rn_time_of(rw, value)[which];
    rn_value *mask = rn_along_time(rw->b, rn_signal_input(rw, &is_real), time, x->shape.rank);
    return rn_select(rw->b, mask, x, fill);
}

void rn_need_stride(rn_rewriter *rw, const rn_value *value, int64_t stride)
{
    int64_t missing = stride / rn_gcd(stride, rn_time_of(rw, value)->growth);
    if (missing > 1) {
        rw->wanted_spacing = missing;
        rn_refuse(rw->b, "its stride is too long");
    }
}
