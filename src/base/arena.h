/* arena.h: many small allocations with one lifetime. */
#ifndef RN_BASE_ARENA_H
#define RN_BASE_ARENA_H

#include "base/error.h"

/* A zeroed arena is empty and ready. It serves one thread at a time. */
typedef struct {
    struct rn_arena_block *blocks;
    uint8_t *next, *end;
    size_t bytes;                   /* taken from the system so far */
    const struct rn_limits *limits; /* NULL, or those of the model that decides how much is taken */
    bool is_loading;                /* the limit is that on unpacked size, not that on memory */
} rn_arena;

/* Results are zeroed and aligned to 16 bytes; a size of 0 gives a valid pointer. On failure or
 * overflow each records why and returns NULL. */
void *rn_arena_alloc(rn_arena *arena, size_t count, size_t size);
void *rn_arena_copy(rn_arena *arena, const void *data, size_t size);
char *rn_arena_string(rn_arena *arena, const void *text, size_t length); /* adds a NUL */
char *rn_arena_printf(rn_arena *arena, const char *format, ...) RN_PRINTF(2, 3);

#define RN_ARENA_NEW(arena, type, count) ((type *)rn_arena_alloc(arena, count, sizeof(type)))

/* Returns `items`, or a larger copy, with room for element number `count`. The array must have
 * grown from NULL through this function, one element at a time: its capacity follows from `count`.
 */
void *rn_arena_grow(rn_arena *arena, void *items, size_t count, size_t size);

/* Releases everything and leaves the arena empty. */
void rn_arena_free(rn_arena *arena);

/* Outside any arena: uninitialised memory aligned to a cache line, for tensors. Release it with
 * free(). On failure records how much was asked for and returns NULL. */
void *rn_alloc_aligned(size_t bytes);

#endif
