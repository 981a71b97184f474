/* hash.c: two 64-bit lanes, stirred into each other after every 16 bytes. */
#include "base/hash.h"

#include <string.h>

/* A bijection in which every input bit reaches every output bit. */
static uint64_t scramble(uint64_t x)
{
    x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93u;
    x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93u;
    return x ^ (x >> 32);
}

static void absorb(rn_hash *hash, uint64_t first, uint64_t second)
{
    /* The constants keep zeros from being a fixed point. */
    uint64_t low = scramble((hash->low ^ first) + 0x9e3779b97f4a7c15u);
    uint64_t high = scramble((hash->high ^ second) + 0x6a09e667f3bcc909u);
    hash->low = low + high;
    hash->high = low + 2 * high;
}

void rn_hash_add(rn_hash *hash, const void *bytes, size_t size)
{
    const uint8_t *next = bytes;
    uint64_t words[2];
    size_t left = size;
    for (; left >= sizeof words; left -= sizeof words, next += sizeof words) {
        memcpy(words, next, sizeof words);
        absorb(hash, words[0], words[1]);
    }
    if (left > 0) {
        words[0] = words[1] = 0;
        memcpy(words, next, left);
        absorb(hash, words[0], words[1]);
    }
    absorb(hash, size, 0);
}

void rn_hash_add_string(rn_hash *hash, const char *string)
{
    rn_hash_add(hash, string, strlen(string));
}

void rn_hash_add_int(rn_hash *hash, int64_t value)
{
    absorb(hash, (uint64_t)value, 1);
}
