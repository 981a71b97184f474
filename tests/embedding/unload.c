/* unload.c: loads the shared library, uses it from a second thread, unloads it, and then does all
 * that would call into it if it had left a thread, a destructor or a fork handler behind.
 *
 *     unload LIBRARY SCRIPT...
 *
 * Of the script it takes the model, the device and the first feed. */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/system.h"
#include "script.h"

enum { ROUNDS = 3 };

static void *library;
static pthread_barrier_t used, unloaded;

/* The loaded library's function, rather than the one that is linked for reading the script. */
#define LOADED(function) ((__typeof__(function) *)dlsym(library, #function))

static void check(rn_status status)
{
    if (status != RN_OK)
        give_up("%s", LOADED(rn_last_error)());
}

static void run_model(const script *s)
{
    rn_options *options;
    rn_model *model;
    rn_device *device;
    rn_session *session;
    check(LOADED(rn_options_new)(&options));
    check(LOADED(rn_options_set)(options, "threads", "3"));
    check(LOADED(rn_model_load)(s->model, NULL, &model));
    check(LOADED(rn_device_open)(s->device, NULL, &device));
    check(LOADED(rn_session_new)(model, device, options, &session));
    for (size_t i = 0; i < s->feeds->count; i++)
        check(LOADED(rn_session_set_input)(session, i, &s->feeds->arrays[i].array));
    check(LOADED(rn_session_run)(session));
    if (count_entries("/proc/self/task") <= 2)
        give_up("the run has started no thread");
    if (LOADED(rn_options_set)(options, "nonsense", "") ==
        RN_OK) /* touches this thread's message */
        give_up("nonsense was accepted");
    LOADED(rn_session_free)(session);
    LOADED(rn_device_free)(device);
    LOADED(rn_model_free)(model);
    LOADED(rn_options_free)(options);
}

static void *use_and_outlive(void *s)
{
    run_model(s);
    pthread_barrier_wait(&used);
    pthread_barrier_wait(&unloaded);
    return NULL;
}

static void fork_and_wait(void)
{
    int ending = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    if (waitpid(child, &ending, 0) != child || ending != 0)
        give_up("a forked child has ended with %d", ending);
}

/* A thread that has been joined may still be listed for a moment. */
static void require_threads_gone(void)
{
    for (int tries = 0; count_entries("/proc/self/task") > 1; tries++) {
        if (tries == 1000)
            give_up("a thread is left");
        rn_sleep(0.01);
    }
}

int main(int count, char **words)
{
    script s = script_read(count - 2, words + 2);
    pthread_barrier_init(&used, NULL, 2);
    pthread_barrier_init(&unloaded, NULL, 2);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_t user;
        if (!(library = dlopen(words[1], RTLD_NOW)))
            give_up("%s", dlerror());
        if (pthread_create(&user, NULL, use_and_outlive, &s) != 0)
            give_up("cannot start a thread");
        pthread_barrier_wait(&used);
        if (dlclose(library) != 0 || dlopen(words[1], RTLD_NOW | RTLD_NOLOAD))
            give_up("the library is still loaded");
        pthread_barrier_wait(&unloaded);
        pthread_join(user, NULL);
        fork_and_wait();
        if (strcmp(s.device, "cpu") == 0) /* a GPU's driver stays, with threads of its own */
            require_threads_gone();
    }
    script_free(&s);
    return 0;
}
