/* libraries.h: what the stand-ins for cuDNN and cuBLASLt share. Both follow NVIDIA's manuals. */
#ifndef RN_TESTS_CUDA_SIMULATOR_LIBRARIES_H
#define RN_TESTS_CUDA_SIMULATOR_LIBRARIES_H

#include "gpu/cuda/library_api.h"

enum { BAD_PARAMETER = 2000, NOT_SUPPORTED = 3000, WORKSPACE_BYTES = 1000 };

/* A zeroed handle or descriptor, counted until it is destroyed. */
int library_create(void **object, size_t size);
int library_destroy(void *object);

/* `type` is a cudnnDataType_t or a cudaDataType, which agree on floats and halves. */
float library_load(int type, const void *data, int64_t index);
void library_store(int type, void *data, int64_t index, float value);

/* Checks and overwrites the workspace, takes its time, and returns the call's status. */
int library_begin_work(void *workspace, size_t bytes);

/* Whether SIMULATOR_LIBRARIES names this flaw: "slow", "refusing" or "reading". */
bool library_is(const char *flaw);

#endif
