/* libraries.c: the objects, elements and flaws of the stand-in libraries. */
#include "libraries.h"

#include <stdlib.h>
#include <string.h>
#include <threads.h>

#include "base/half.h"

#define WORKSPACE_ALIGNMENT 256

int simulator_library_objects;

int library_create(void **object, size_t size)
{
    simulator_library_objects++;
    *object = calloc(1, size);
    return *object ? 0 : BAD_PARAMETER;
}

int library_destroy(void *object)
{
    simulator_library_objects--;
    free(object);
    return 0;
}

float library_load(int type, const void *data, int64_t index)
{
    if (type == CUDA_R_32F)
        return ((const float *)data)[index];
    return (type == CUDA_R_16F ? rn_f16_to_float
                               : rn_bf16_to_float)(((const uint16_t *)data)[index]);
}

void library_store(int type, void *data, int64_t index, float value)
{
    if (type == CUDA_R_32F)
        ((float *)data)[index] = value;
    else
        ((uint16_t *)data)[index] =
            (type == CUDA_R_16F ? rn_f16_from_float : rn_bf16_from_float)(value);
}

bool library_is(const char *flaw)
{
    const char *chosen = getenv("SIMULATOR_LIBRARIES");
    return chosen && strcmp(chosen, flaw) == 0;
}

int library_begin_work(void *workspace, size_t bytes)
{
    if (bytes < WORKSPACE_BYTES || (uintptr_t)workspace % WORKSPACE_ALIGNMENT != 0)
        return BAD_PARAMETER;
    memset(workspace, 0xff, bytes);
    if (library_is("slow"))
        (void)thrd_sleep(&(struct timespec){.tv_nsec = 30000000}, NULL);
    return library_is("refusing") ? NOT_SUPPORTED : 0;
}
