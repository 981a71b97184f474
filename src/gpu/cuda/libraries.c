/* libraries.c: loads cuDNN and cuBLASLt for a queue. */
#include "gpu/cuda/libraries.h"

#include <stdio.h>
#include <stdlib.h>

#include "gpu/cuda/branches.h"
#include "gpu/cuda/search.h"

#define OLDEST_MAJOR 12

/* A pointwise conv goes to the first that is asked for. */
const rn_library *const rn_cuda_libraries[] = {&rn_cublaslt, &rn_cudnn, NULL};

static rn_status open_file(const char *path, void *library)
{
    return rn_dylib_open(path, library);
}

static bool find(const rn_cuda_helper_kind *kind, int newest, rn_dylib **library)
{
    const char *chosen = getenv(kind->variable);
    if (chosen && *chosen)
        return open_file(chosen, library) == RN_OK;
    for (int major = newest; major >= OLDEST_MAJOR; major--) {
        char file[48];
        snprintf(file, sizeof file, "%s.so.%d", kind->stem, kind->version ? kind->version : major);
        if (rn_cuda_search(file, kind->wheel, major, open_file, library))
            return true;
    }
    return false;
}

/* A library that is missing gets its state too, so that it is looked for only once. */
static rn_status helper_of(rn_cuda_queue *queue, const rn_cuda_helper_kind *kind,
                           rn_cuda_helper **out)
{
    rn_cuda_helper *helper = queue->helpers;
    while (helper && helper->kind != kind)
        helper = helper->next;
    if (!helper) {
        if (!(helper = calloc(1, kind->size)))
            return rn_out_of_memory();
        *helper = (rn_cuda_helper){kind, queue->helpers};
        queue->helpers = helper;
        rn_dylib *library;
        helper->is_open = find(kind, queue->cuda->driver_version / 1000, &library) &&
                          kind->open(helper, library, queue->stream) == RN_OK;
    }
    *out = helper;
    return helper->is_open ? RN_OK : rn_fail(RN_ERR_UNSUPPORTED, "%s is not usable", kind->stem);
}

static rn_status enter_context(const rn_cuda *cuda)
{
    return rn_cuda_check(&cuda->api, cuda->api.cuCtxPushCurrent_v2(cuda->context),
                         "cuCtxPushCurrent");
}

rn_status rn_cuda_enter_library(rn_gpu_queue *queue, const rn_cuda_helper_kind *kind,
                                rn_cuda_helper **out)
{
    rn_cuda_queue *own = (rn_cuda_queue *)queue;
    own->follows_kernel = false; /* only our own kernels keep the rules for overlapping */
    RN_TRY(rn_branches_join(own));
    RN_TRY(enter_context(own->cuda));
    rn_status status = helper_of(own, kind, out);
    return status == RN_OK ? RN_OK : rn_cuda_leave_library(queue, status);
}

rn_status rn_cuda_leave_library(rn_gpu_queue *queue, rn_status status)
{
    CUcontext popped;
    ((rn_cuda_queue *)queue)->cuda->api.cuCtxPopCurrent_v2(&popped);
    return status;
}

void rn_cuda_helpers_free(rn_cuda_queue *queue)
{
    while (queue->helpers) {
        rn_cuda_helper *helper = queue->helpers;
        queue->helpers = helper->next;
        if (helper->is_open && enter_context(queue->cuda) == RN_OK) {
            helper->kind->close(helper);
            (void)rn_cuda_leave_library(&queue->base, RN_OK);
        }
        free(helper);
    }
}
