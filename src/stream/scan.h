/* scan.h: the node that stands for a loop over time in a probe. It is never run. */
#ifndef RN_STREAM_SCAN_H
#define RN_STREAM_SCAN_H

#include "import/lowering.h"

/* How a loop's body uses an invariant value, if not by taking the trip's slice along an axis. */
enum { RN_SCAN_UNUSED = -1, RN_SCAN_WHOLE = -2 };

/* Its inputs are the loop's `in`. It has RN_MAX_OUTPUTS at most, so each result is a node of its
 * own: a `rn_op_scan_result` that reads the scan's one output. */
typedef struct {
    rn_repetition repetition;
    int64_t trips;
    const int *uses; /* for each input: RN_SCAN_*, or the axis that is sliced */
    rn_hash extents; /* of the numbers that the body derives from shapes */
} rn_scan_attrs;

typedef struct {
    int index; /* among the carried results, then the collected ones */
    rn_type type;
    rn_shape shape;
} rn_scan_result_attrs;

extern const rn_op rn_op_scan, rn_op_scan_result;

/* The rn_repeater of probes. Refuses a loop whose trips or shapes depend on the data. */
bool rn_scan_stand_in(rn_lowering *lowering, const rn_repetition *repetition, rn_value **out);

#endif
