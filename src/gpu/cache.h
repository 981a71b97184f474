/* cache.h: compiled kernels on disk, a file each.
 *
 * The cache can cost time but never a result: a file that is missing, damaged or made for another
 * key is a miss, and a failure to write one is ignored. Any number of processes may share a folder.
 */
#ifndef RN_GPU_CACHE_H
#define RN_GPU_CACHE_H

#include "base/hash.h"

typedef struct {
    rn_bytes content; /* aligned to 16 bytes */
    rn_bytes mapping;
} rn_cache_entry;

bool rn_cache_open(const char *folder, rn_hash key, rn_cache_entry *out);
void rn_cache_close(rn_cache_entry *entry);

void rn_cache_store(const char *folder, rn_hash key, rn_bytes content);

#endif
