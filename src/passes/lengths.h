/* lengths.h: makes one graph for a whole range of a cache's lengths.
 *
 * Lowering knows only plain numbers, so what depends on the length is found by lowering at several
 * and comparing. If every extent, position and shape-derived number is a linear function of the
 * length, the graph can be padded: each axis that grows gets a fixed extent, of which only the
 * start means anything, and the length becomes an input. */
#ifndef RN_PASSES_LENGTHS_H
#define RN_PASSES_LENGTHS_H

#include "graph/builder.h"

/* A model lowered at one length. A zeroed one is empty; free `graph`. */
typedef struct {
    rn_graph graph;
    int64_t length;
    int result_count; /* its first outputs; the others are numbers that lowering has read */
} rn_sample;

/* Readies a sample whose graph has just been lowered, and has its outputs. */
rn_status rn_sample_finish(rn_sample *sample);

/* Two samples at neighbouring lengths, which give the linear functions. */
typedef struct {
    rn_sample base, next;
    rn_value **twins; /* by the id of a value of `base`: the one in its place in `next` */
} rn_trend;

/* Sets `twins`. Like the functions below, fails if the graphs are not as it needs them. */
rn_status rn_trend_start(rn_trend *trend);

/* Checks that the trend holds for `other`, and so for all lengths between that and the base. */
rn_status rn_trend_check(rn_trend *trend, rn_sample *other);

/* By how much an extent of a value of the base grows with each unit of length. */
static inline int64_t rn_slope(const rn_trend *trend, const rn_value *value, int axis)
{
    return trend->twins[value->id]->shape.dims[axis] - value->shape.dims[axis];
}

/* Whether the numbers of a constant that has no producer depend on the length. */
bool rn_numbers_vary(const rn_trend *trend, const rn_value *value);

/* Fills the empty `padded` with the graph for all lengths up to `longest`. Its inputs are the
 * base's, with at least `capacity` positions on each axis that grows, and then the length, an
 * RN_I32 scalar. Its outputs are the base's results, padded likewise. */
rn_status rn_trend_pad(const rn_trend *trend, int64_t longest, int64_t capacity, rn_graph *padded);

#endif
