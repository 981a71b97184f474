/* system.c: locks, time and dynamic libraries on POSIX systems. */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "base/system.h"

#include <dlfcn.h>
#include <string.h>
#include <time.h>

void rn_mutex_init(rn_mutex *mutex)
{
    pthread_mutex_init(mutex, NULL);
}

void rn_mutex_lock(rn_mutex *mutex)
{
    pthread_mutex_lock(mutex);
}

void rn_mutex_unlock(rn_mutex *mutex)
{
    pthread_mutex_unlock(mutex);
}

void rn_mutex_destroy(rn_mutex *mutex)
{
    pthread_mutex_destroy(mutex);
}

double rn_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void rn_sleep(double seconds)
{
    struct timespec duration = {.tv_sec = (time_t)seconds};
    duration.tv_nsec = (long)(1e9 * (seconds - (double)duration.tv_sec));
    nanosleep(&duration, NULL);
}

rn_status rn_dylib_open(const char *name, rn_dylib **out)
{
    *out = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (*out)
        return RN_OK;
    const char *reason = dlerror();
    return rn_fail(RN_ERR_DEVICE, "%s", reason ? reason : name);
}

rn_function rn_dylib_find(rn_dylib *library, const char *name)
{
    /* ISO C has no cast from an object pointer to a function pointer; POSIX makes the bits fit. */
    void *address = dlsym(library, name);
    rn_function function;
    memcpy(&function, &address, sizeof function);
    return function;
}
