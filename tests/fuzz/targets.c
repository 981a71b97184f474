/* targets.c: the list of targets, and those for files other than models. */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "targets.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "gpu/cache.h"

void fuzz_touch(const void *data, size_t size)
{
    static volatile uint64_t sink;
    rn_hash hash = {0};
    rn_hash_add(&hash, data, size);
    sink = sink + hash.low;
}

static rn_status read_array(void *arena, const char *name, rn_bytes file)
{
    rn_tensor array;
    fuzz_touch(name, strlen(name));
    RN_TRY(npy_read(arena, file, file.size % 2 ? RN_BF16 : RN_F32, &array));
    fuzz_touch(array_bytes(&array).data, array_bytes(&array).size);
    rn_bytes header;
    return npy_header(arena, &array, &header);
}

static void fuzz_npy(const char *name, rn_bytes file)
{
    rn_arena arena = {0};
    if (npy_recognise(file))
        (void)read_array(&arena, name, file);
    rn_arena_free(&arena);
}

static void fuzz_npz(const char *name, rn_bytes file)
{
    (void)name;
    rn_arena arena = {0};
    if (npz_recognise(file))
        (void)npz_read(&arena, file, read_array, &arena);
    rn_arena_free(&arena);
}

/* Our part of the cache is the envelope: a driver gets only what was stored under that very key.
 * The seeds have the checksums of no key, so every raw file must be a miss. */
static void fuzz_cache(const char *name, rn_bytes file)
{
    (void)name;
    char folder[] = "/tmp/runnel-fuzz-XXXXXX", path[sizeof folder + 33];
    if (!mkdtemp(folder))
        abort();
    snprintf(path, sizeof path, "%s/%032d", folder, 1);
    rn_hash key = {.low = 1};
    rn_cache_entry entry;
    if (rn_file_write(path, &file, 1) != RN_OK || rn_cache_open(folder, key, &entry))
        abort();

    rn_cache_store(folder, key, file);
    if (rn_cache_open(folder, key, &entry)) {
        assert(entry.content.size == file.size &&
               !memcmp(entry.content.data, file.data, file.size));
        rn_cache_close(&entry);
    } else {
        assert(file.size == 0);
    }
    if (unlink(path) != 0 || rmdir(folder) != 0)
        abort();
}

static const fuzz_target targets[] = {
    {"onnx", FUZZ_PROTOBUF, fuzz_model},
    {"tflite", FUZZ_WORDS, fuzz_model},
    {"tensorflow", FUZZ_PROTOBUF, fuzz_model},
    {"nnef", FUZZ_TEXT, fuzz_model},
    {"npy", FUZZ_TEXT, fuzz_npy},
    {"npz", FUZZ_WORDS, fuzz_npz},
    {"cache", FUZZ_WORDS, fuzz_cache},
    {"state", FUZZ_WORDS, fuzz_state, fuzz_state_start},
};

const fuzz_target *fuzz_target_named(const char *name)
{
    for (size_t i = 0; i < RN_COUNT_OF(targets); i++)
        if (strcmp(name, targets[i].name) == 0)
            return &targets[i];
    fputs("the targets are:", stderr);
    for (size_t i = 0; i < RN_COUNT_OF(targets); i++)
        fprintf(stderr, " %s", targets[i].name);
    fputs("\n", stderr);
    exit(2);
}
