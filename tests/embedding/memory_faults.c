/* memory_faults.c: the linker routes the library's allocations through here, to be counted and
 * refused. Those of libc and the drivers do not pass. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "faults.h"

#define POISON 0xDB

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *blocks; /* a search tree of their addresses */
static long block_count;

long blocks_alive(void)
{
    return block_count;
}

static int by_address(const void *a, const void *b)
{
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *note(void *block)
{
    pthread_mutex_lock(&lock);
    block_count += block && block != MAP_FAILED && tsearch(block, &blocks, by_address);
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(void *block)
{
    pthread_mutex_lock(&lock);
    block_count -= tdelete(block, &blocks, by_address) != NULL;
    pthread_mutex_unlock(&lock);
}

static bool is_refused(void)
{
    bool strikes = fault_strikes(FAULT_SYSTEM);
    if (strikes)
        errno = ENOMEM;
    return strikes;
}

static bool visited[65521]; /* a prime; places that collide count as one */

void forget_places(void)
{
    memset(visited, 0, sizeof visited);
}

/* Places are told relative to others, so that they are the same wherever the process is loaded. */
static bool is_new_place(const char *caller, const char *frame)
{
    static const char *first_frame;
    if (!first_frame)
        first_frame = frame;
    uintptr_t code = (uintptr_t)caller - (uintptr_t)visited;
    uintptr_t depth = (uintptr_t)first_frame - (uintptr_t)frame;
    bool *seen = &visited[(code * 31 + depth) % RN_COUNT_OF(visited)], is_new = !*seen;
    *seen = true;
    return is_new;
}

static bool arena_is_full(const void *caller, const void *frame)
{
    bool strikes =
        fault_strikes(FAULT_ARENA) || (is_new_place(caller, frame) && fault_strikes(FAULT_PLACES));
    return strikes && rn_out_of_memory();
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): --wrap prescribes names

#define WRAP(result, name, parameters) \
    result __real_##name parameters;   \
    result __wrap_##name parameters;   \
    result __wrap_##name parameters

#define WRAP_SYSTEM(name, parameters, arguments)                    \
    WRAP(void *, name, parameters)                                  \
    {                                                               \
        return is_refused() ? NULL : note(__real_##name arguments); \
    }

#define WRAP_ARENA(name, parameters, arguments)                                                \
    WRAP(void *, name, parameters)                                                             \
    {                                                                                          \
        bool is_full = arena_is_full(__builtin_return_address(0), __builtin_frame_address(0)); \
        return is_full ? NULL : __real_##name arguments;                                       \
    }

WRAP_SYSTEM(malloc, (size_t size), (size))
WRAP_SYSTEM(calloc, (size_t count, size_t size), (count, size))
WRAP_SYSTEM(aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP_SYSTEM(strdup, (const char *text), (text))

WRAP_ARENA(rn_arena_alloc, (rn_arena * arena, size_t count, size_t size), (arena, count, size))
WRAP_ARENA(rn_arena_copy, (rn_arena * arena, const void *data, size_t size), (arena, data, size))
WRAP_ARENA(rn_arena_string, (rn_arena * arena, const void *text, size_t size), (arena, text, size))
WRAP_ARENA(rn_arena_grow, (rn_arena * arena, void *items, size_t count, size_t size),
           (arena, items, count, size))

WRAP(void, free, (void *block))
{
    if (block) {
        require_no_transfer(block, malloc_usable_size(block));
#ifndef __SANITIZE_ADDRESS__ /* which does better, and forbids it */
        memset(block, POISON, malloc_usable_size(block));
#endif
        forget(block);
    }
    __real_free(block);
}

/* Always moves, which shows a pointer that was kept into the old block. */
WRAP(void *, realloc, (void *block, size_t size))
{
    void *moved = __wrap_malloc(size);
    if (moved && block) {
        size_t old = malloc_usable_size(block);
        memcpy(moved, block, old < size ? old : size);
        __wrap_free(block);
    }
    return moved;
}

WRAP(void *, mmap64, (void *at, size_t size, int access, int flags, int file, off64_t offset))
{
    return is_refused() ? MAP_FAILED : note(__real_mmap64(at, size, access, flags, file, offset));
}

WRAP(int, munmap, (void *mapping, size_t size))
{
    require_no_transfer(mapping, size);
    forget(mapping);
    return __real_munmap(mapping, size);
}

WRAP(int, pthread_create,
     (pthread_t * thread, const pthread_attr_t *details, void *(*run)(void *), void *argument))
{
    return is_refused() ? EAGAIN : __real_pthread_create(thread, details, run, argument);
}

// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
