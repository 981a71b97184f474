/* probe.h: lowers a whole-sequence model at chosen lengths.
 *
 * Lowering knows only plain numbers, so what depends on the length is found by comparing such
 * graphs. They are never run, and their constants are folded only where that decides something. */
#ifndef RN_STREAM_PROBE_H
#define RN_STREAM_PROBE_H

#include "base/integers.h"
#include "import/lowering.h"

/* An input of the model, as a stream takes it. */
typedef struct {
    rn_type type;   /* RN_TYPE_UNKNOWN if nothing reads the input, and nobody feeds it */
    rn_shape shape; /* the extent along `axis` is the declared one, or -1 */
    int axis;       /* of time, or -1 */
} rn_feed;

typedef struct {
    const rn_model *model;
    const rn_feed *feeds; /* one for each of its inputs */
    int pacer;            /* the streamed input in whose frames the pulse is given */
} rn_source;

/* Fills the empty `graph`, whose inputs and outputs are the model's; the caller frees it whatever
 * the outcome. `lengths` has an entry for each input. On success the graph is tidy; on failure its
 * node count tells how far lowering came. */
rn_status rn_probe_lower(const rn_source *source, const int64_t *lengths, rn_graph *graph);

/* Sets `spacing[i]` to the frames of each streamed input that go with `base` of the slowest. Inputs
 * keep the ratio of their declared lengths, or else take the first at which the model lowers. */
rn_status rn_probe_spacing(const rn_source *source, int64_t base, int64_t *spacing);

/* Sets `twins[id]` to the value of `other` that stands where `graph` has its value `id`. Fails,
 * naming the first node that has no twin. */
rn_status rn_probe_pair(const rn_graph *graph, const rn_graph *other, rn_value **twins);

#endif
