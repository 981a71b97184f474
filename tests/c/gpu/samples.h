/* samples.h: small graphs that between them reach every kernel file. */
#ifndef RN_TESTS_C_GPU_SAMPLES_H
#define RN_TESTS_C_GPU_SAMPLES_H

#include "gpu/fake_gpu.h"

/* Ends with a NULL maker. A new variant needs a sample here that it suits. */
extern const fake_gpu_work gpu_samples[];

/* One encoder layer over as many tokens as the int64_t at `context` says. */
graph_maker sample_encoder;

#endif
