/* pool.h: runs the iterations of a loop on several threads.
 *
 * A pool serves one caller at a time. Workers spin briefly between loops, then sleep. */
#ifndef RN_BASE_POOL_H
#define RN_BASE_POOL_H

#include "base/error.h"
#include "base/machine.h"

typedef struct rn_pool rn_pool;

/* `thread` is below the pool's thread count, and no two running tasks share one: it indexes
 * per-thread scratch memory. */
typedef void rn_task(void *context, size_t index, int thread);

/* `threads` counts the caller. Workers start with the first loop that can use them, and again in
 * the child of a fork. On failure *out is NULL. */
rn_status rn_pool_new(int threads, rn_pool **out);

/* Calls task(context, i, thread) once for each i < count, in any order, and returns when all have
 * ended. All run in the caller's floating-point mode. Allocates nothing but the workers; with one
 * thread it takes no lock and makes no system call. */
void rn_pool_run(rn_pool *pool, size_t count, rn_task *task, void *context);

void rn_pool_free(rn_pool *pool); /* accepts NULL */

#endif
