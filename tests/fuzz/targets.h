/* targets.h: what the fuzzer does with a file. A target may fail in any orderly way; it is the
 * sanitizers and the assertions that find faults. */
#ifndef RN_TESTS_FUZZ_TARGETS_H
#define RN_TESTS_FUZZ_TARGETS_H

#include "base/common.h"

/* How a format writes its numbers. */
typedef enum { FUZZ_WORDS, FUZZ_PROTOBUF, FUZZ_TEXT } fuzz_encoding;

typedef struct {
    const char *name;
    fuzz_encoding encoding;
    void (*take)(const char *name, rn_bytes file);
    size_t (*fixed_bytes)(rn_bytes file); /* at the start, not to be mutated; may be NULL */
} fuzz_target;

/* Exits, naming them all, if there is no such target. */
const fuzz_target *fuzz_target_named(const char *name);

/* Loads a model of the named format, runs it, and streams it if it has a free axis. */
void fuzz_model(const char *format, rn_bytes file);

/* The file is the size of an ONNX model in 4 bytes, the model, and the saved state of its stream
 * without the checksum. */
void fuzz_state(const char *name, rn_bytes file);
size_t fuzz_state_start(rn_bytes file);

/* Reads every byte, so that the sanitizers check them. */
void fuzz_touch(const void *data, size_t size);

#endif
