/* search.c: the places where NVIDIA's libraries lie. */
#include "gpu/cuda/search.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

bool rn_cuda_search(const char *file, const char *wheel, int major, rn_cuda_opener *open,
                    void *context)
{
    char common_wheel[32], own_wheel[32], versioned_toolkit[32];
    snprintf(common_wheel, sizeof common_wheel, "/cu%d/lib/", major);
    snprintf(own_wheel, sizeof own_wheel, "/%s/lib/", wheel);
    snprintf(versioned_toolkit, sizeof versioned_toolkit, "/usr/local/cuda-%d", major);

    /* To the loader, $ORIGIN is this library's folder, which in a wheel lies beside NVIDIA's. */
    const char *const places[][2] = {
        {"", ""},
        {"$ORIGIN/../nvidia", common_wheel},
        {"$ORIGIN/../nvidia", own_wheel},
        {getenv("CUDA_HOME"), "/lib64/"},
        {getenv("CUDA_PATH"), "/lib64/"},
        {getenv("CONDA_PREFIX"), "/lib/"},
        {"/usr/local/cuda", "/lib64/"},
        {versioned_toolkit, "/lib64/"},
        {"/opt/cuda", "/lib64/"},
    };
    bool opened = false;
    for (size_t i = 0; i < RN_COUNT_OF(places) && !opened; i++) {
        if (!places[i][0])
            continue;
        rn_text path = {0};
        rn_text_printf(&path, "%s%s%s", places[i][0], places[i][1], file);
        opened = !path.failed && open(path.data, context) == RN_OK;
        rn_text_free(&path);
    }
    return opened;
}
