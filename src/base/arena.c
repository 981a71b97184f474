/* arena.c: bump allocation from a list of zeroed blocks. */
#include "base/arena.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#define RED_ZONE 16 /* poisoned bytes after each allocation, so that overruns show */
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#define RED_ZONE 0
#endif

#define ALIGNMENT 16
#define CACHE_LINE 64
#define SMALLEST_BLOCK ((size_t)4 << 10)
#define LARGEST_BLOCK ((size_t)64 << 10)
#define FIRST_CAPACITY 4

struct rn_arena_block {
    struct rn_arena_block *next;
};

static size_t align_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) & ~(alignment - 1);
}

static uint8_t *add_block(rn_arena *arena, size_t bytes)
{
    if (rn_limit_check_derived(arena->limits,
                               arena->is_loading ? RN_LIMIT_UNPACKED : RN_LIMIT_MEMORY,
                               (double)arena->bytes + (double)bytes,
                               arena->is_loading ? "the file unpacks to"
                                                 : "the graph and its constants take") != RN_OK)
        return NULL;
    struct rn_arena_block *block = calloc(1, sizeof *block + ALIGNMENT + bytes);
    if (!block) {
        (void)rn_out_of_memory();
        return NULL;
    }
    block->next = arena->blocks;
    arena->blocks = block;
    arena->bytes += bytes;

    uint8_t *start = (uint8_t *)(block + 1);
    start += -(uintptr_t)start % ALIGNMENT;
    ASAN_POISON_MEMORY_REGION(start, bytes);
    return start;
}

static uint8_t *take(rn_arena *arena, size_t bytes)
{
    if (!arena->next || bytes > (size_t)(arena->end - arena->next)) {
        size_t block_bytes =
            (size_t)rn_clamp_i64((int64_t)arena->bytes, SMALLEST_BLOCK, LARGEST_BLOCK);
        if (bytes > block_bytes / 2) /* a block of its own keeps the present one in use */
            return add_block(arena, bytes);
        uint8_t *start = add_block(arena, block_bytes);
        if (!start)
            return NULL;
        arena->next = start;
        arena->end = start + block_bytes;
    }
    uint8_t *result = arena->next;
    arena->next += bytes;
    return result;
}

void *rn_arena_alloc(rn_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4) {
        (void)rn_out_of_memory();
        return NULL;
    }
    uint8_t *result = take(arena, align_up(bytes, ALIGNMENT) + RED_ZONE);
    if (result)
        ASAN_UNPOISON_MEMORY_REGION(result, bytes);
    return result;
}

void *rn_arena_copy(rn_arena *arena, const void *data, size_t size)
{
    void *copy = rn_arena_alloc(arena, 1, size);
    if (copy && size > 0)
        memcpy(copy, data, size);
    return copy;
}

char *rn_arena_string(rn_arena *arena, const void *text, size_t length)
{
    char *copy = rn_arena_alloc(arena, 1, length + 1);
    if (copy && length > 0)
        memcpy(copy, text, length);
    return copy;
}

char *rn_arena_printf(rn_arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)rn_max_i64(vsnprintf(NULL, 0, format, arguments), 0) + 1;
    va_end(arguments);

    char *text = rn_arena_alloc(arena, 1, size);
    if (text) {
        va_start(arguments, format);
        (void)vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void *rn_arena_grow(rn_arena *arena, void *items, size_t count, size_t size)
{
    bool full = count >= FIRST_CAPACITY && (count & (count - 1)) == 0;
    if (items && !full)
        return items;
    void *grown = rn_arena_alloc(arena, full ? 2 * count : FIRST_CAPACITY, size);
    if (grown && items)
        memcpy(grown, items, count * size);
    return grown;
}

void rn_arena_free(rn_arena *arena)
{
    while (arena->blocks) {
        struct rn_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    *arena = (rn_arena){0};
}

void *rn_alloc_aligned(size_t bytes)
{
    void *memory = NULL;
    if (bytes <= SIZE_MAX / 2)
        memory = aligned_alloc(CACHE_LINE, align_up(bytes ? bytes : 1, CACHE_LINE));
    if (!memory)
        rn_set_error("out of memory: cannot allocate %zu bytes", bytes);
    return memory;
}
