/* libraries.h: what cudnn.c and cublaslt.c share. Each queue loads a library when it first needs
 * it, and has a handle of its own. */
#ifndef RN_GPU_CUDA_LIBRARIES_H
#define RN_GPU_CUDA_LIBRARIES_H

#include "gpu/cuda/cuda.h"
#include "gpu/library.h"

extern const rn_library rn_cudnn, rn_cublaslt;
extern const rn_library *const rn_cuda_libraries[];

/* The first member of a library's state for one queue. */
typedef struct rn_cuda_helper {
    const struct rn_cuda_helper_kind *kind;
    struct rn_cuda_helper *next;
    bool is_open;
} rn_cuda_helper;

/* The context is current in `open` and `close`. */
typedef struct rn_cuda_helper_kind {
    const char *stem;     /* of the file's name, before its version */
    int version;          /* 0 for the major version of CUDA */
    const char *wheel;    /* see search.h */
    const char *variable; /* that names the file instead */
    size_t size;          /* of the state */
    rn_status (*open)(rn_cuda_helper *helper, rn_dylib *library, CUstream stream);
    void (*close)(rn_cuda_helper *helper);
} rn_cuda_helper_kind;

/* Makes the context current and gives the library's state, or fails if the library is missing.
 * After a success, rn_cuda_leave_library must follow; it returns `status`. */
rn_status rn_cuda_enter_library(rn_gpu_queue *queue, const rn_cuda_helper_kind *kind,
                                rn_cuda_helper **out);
rn_status rn_cuda_leave_library(rn_gpu_queue *queue, rn_status status);

void rn_cuda_helpers_free(rn_cuda_queue *queue);

static inline void *rn_cuda_pointer(rn_span span)
{
    return (char *)span.buffer + span.offset;
}

/* Both libraries want their workspace aligned beyond what a plan promises, so calls ask for this
 * much more. */
#define RN_WORKSPACE_ALIGNMENT 256

static inline void *rn_cuda_workspace(const rn_span *operands)
{
    char *start = rn_cuda_pointer(operands[RN_LIBRARY_WORKSPACE]);
    return start + -(uintptr_t)start % RN_WORKSPACE_ALIGNMENT;
}

#endif
