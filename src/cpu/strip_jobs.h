/* strip_jobs.h: what the kernels for narrow weights take. plan/strips.h describes the layout. */
#ifndef RN_CPU_STRIP_JOBS_H
#define RN_CPU_STRIP_JOBS_H

#include "cpu/kernels.h"

#define RN_STRIP_VECTORS 2 /* the width of a strip */
#define RN_STRIP_ROWS 4    /* that a product takes at once, unless only one is left */

/* Strips, from the first on. Only `codes`, `type` and `depth` matter for 16-bit floats. */
typedef struct rn_strip_weights {
    const void *codes, *scales, *zeros; /* the last may be NULL */
    rn_type type, scale_type, zero_type;
    size_t depth; /* padded */
    size_t group, block, blocks;
    float zero;
    bool int8; /* rows are rounded to 8 bits */
} rn_strip_weights;

/* A product with codes takes rows that `strip_prepare` has made: one of these for each group, and
 * then the elements, as int8 or as floats. */
typedef struct {
    float scale, sum;
} rn_strip_group;

static inline size_t rn_strip_row_bytes(const rn_strip_weights *weights)
{
    return weights->depth / weights->group * sizeof(rn_strip_group) +
           weights->depth * (weights->int8 ? sizeof(int8_t) : sizeof(float));
}

typedef struct rn_strip_job {
    const rn_strip_weights *weights;
    const void *rows; /* dense: prepared ones, or floats for 16-bit weights */
    size_t row_count;
    size_t first_column, columns; /* the first starts a strip, and is the sink's column 0 */
    rn_sink sink;
} rn_strip_job;

#endif
