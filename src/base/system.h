/* system.h: locks, time and dynamic libraries. */
#ifndef RN_BASE_SYSTEM_H
#define RN_BASE_SYSTEM_H

#include <pthread.h>

#include "base/error.h"

typedef pthread_mutex_t rn_mutex;
#define RN_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER

void rn_mutex_init(rn_mutex *mutex);
void rn_mutex_lock(rn_mutex *mutex);
void rn_mutex_unlock(rn_mutex *mutex);
void rn_mutex_destroy(rn_mutex *mutex);

/* Seconds on a clock that never goes back. */
double rn_now(void);
void rn_sleep(double seconds);

typedef struct rn_dylib rn_dylib;

/* Fails with RN_ERR_DEVICE and the loader's own words. A library is never unloaded: drivers start
 * threads and exit handlers that outlive their handles. */
rn_status rn_dylib_open(const char *name, rn_dylib **out);

/* NULL if the library lacks the function. Cast the result to its real type. */
typedef void (*rn_function)(void);
rn_function rn_dylib_find(rn_dylib *library, const char *name);

#endif
