/* block.h: runs one block of a kernel on the calling thread. One caller at a time. */
#ifndef SIMULATOR_BLOCK_H
#define SIMULATOR_BLOCK_H

#include "threads.h"

#define MAX_BLOCK_SIZE 1024
#define MAX_LOCAL_BYTES (227 << 10)

typedef struct {
    void (*enter)(void **parameters);
    void **parameters;
    unsigned block_size, local_bytes;
} simulated_launch;

/* NULL, or the rule that the kernel broke. */
const char *simulate_block(const simulated_launch *launch, simulated_index block);

#endif
