/* program.h: a device's programs. Each holds one kernel, is shared by all steps with its recipe,
 * and lasts until the device closes. */
#ifndef RN_GPU_PROGRAM_H
#define RN_GPU_PROGRAM_H

#include "gpu/recipe.h"

typedef struct {
    rn_hash key;
    rn_hash identity; /* unlike the key, the same in every process */
    char name[64];    /* of the entry point */

    /* These change, under the lock, only until the program is built. */
    rn_mutex lock;
    atomic_bool built;
    rn_text generated; /* the source after the prelude */
    int group_size, team_size;
    rn_gpu_kernel *kernel;
} rn_program;

/* Finds or adds the recipe's program, without building it. */
rn_status rn_program_find(rn_gpu *gpu, const rn_recipe *recipe, rn_program **out);

/* Builds, in parallel, those that are not built yet; a program may be listed many times. Reorders
 * `programs`, and adds to *compiled how many of them the disk cache lacked. Compiling is
 * reported to `watcher`, which may be NULL. Once the queue's run is cancelled, no further one is
 * begun. */
rn_status rn_programs_build(const rn_gpu_queue *queue, rn_program **programs, size_t count,
                            const rn_tuning *watcher, size_t *compiled);

static inline void rn_report_progress(const rn_tuning *watcher, const char *activity, size_t done,
                                      size_t total)
{
    if (watcher && watcher->progress)
        watcher->progress(watcher->context, activity, done, total);
}

void rn_programs_free(rn_gpu *gpu);

#endif
