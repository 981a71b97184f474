/* hash.h: 128-bit fingerprints, wide enough to stand for their content as cache keys.
 *
 * They are the same in every process on little-endian machines, and are not cryptographic. */
#ifndef RN_BASE_HASH_H
#define RN_BASE_HASH_H

#include "base/common.h"

/* Start from {0}. Each addition is delimited: "ab" then "c" differs from "a" then "bc". */
typedef struct {
    uint64_t low, high;
} rn_hash;

void rn_hash_add(rn_hash *hash, const void *bytes, size_t size);
void rn_hash_add_string(rn_hash *hash, const char *string);
void rn_hash_add_int(rn_hash *hash, int64_t value);

static inline bool rn_hash_equal(rn_hash a, rn_hash b)
{
    return a.low == b.low && a.high == b.high;
}

#endif
