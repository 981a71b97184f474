/* search.h: finds those of NVIDIA's libraries that come with a toolkit or a wheel. */
#ifndef RN_GPU_CUDA_SEARCH_H
#define RN_GPU_CUDA_SEARCH_H

#include "base/error.h"

typedef rn_status rn_cuda_opener(const char *path, void *context);

/* Offers `open` each place where `file` may lie for this major version of CUDA, until it succeeds.
 * `wheel` is the library's own folder among NVIDIA's wheels. */
bool rn_cuda_search(const char *file, const char *wheel, int major, rn_cuda_opener *open,
                    void *context);

#endif
