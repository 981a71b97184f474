/* sums.h: runs load_accumulator's model on buffers of a device, with values that tell runs apart.
 */
#ifndef RN_TESTS_C_API_SUMS_H
#define RN_TESTS_C_API_SUMS_H

#include "expect.h"

/* Large enough that two buffers would seem to overlap if their handles were taken for addresses. */
enum { SUM_LENGTH = 1 << 18, SUM_BYTES = SUM_LENGTH * sizeof(float) };

rn_session *new_sum_session(rn_device *device);
rn_tensor sum_tensor(rn_memory memory, void *handle);

/* Makes `terms` both of the inputs, and `sums` the output. */
void bind_sum(rn_session *session, void *terms, void *sums);

void write_terms(float *terms, int round);
void check_sums(const float *sums, int round);

/* Fills `terms` through a mapping, runs, and checks `sums` through another. */
void sum_mapped(rn_session *session, void *terms, void *sums, int round);

#endif
