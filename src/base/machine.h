/* machine.h: the processor's cores, caches, pages and floating-point mode. */
#ifndef RN_BASE_MACHINE_H
#define RN_BASE_MACHINE_H

#include "base/common.h"

#define RN_MAX_CORES 1024

/* The cores that this process may use, given its affinity and its container's quota. */
int rn_usable_cores(void);

/* One core's share of the first two levels of data cache, in bytes. */
typedef struct {
    int64_t first, second;
} rn_caches;

/* The sizes are typical ones where the system does not tell, and never absurd. */
rn_caches rn_find_caches(void);

/* Asks for large pages within memory that is about to be filled, which spares page faults and
 * misses of the address cache. */
void rn_prefer_large_pages(void *memory, size_t bytes);

/* How the calling thread rounds, and whether it flushes subnormal numbers to zero. */
typedef uint64_t rn_float_mode;
rn_float_mode rn_get_float_mode(void);
void rn_set_float_mode(rn_float_mode mode);

/* Rounds to nearest, traps nothing, and flushes subnormal numbers where the processor can. */
rn_float_mode rn_flushing_float_mode(void);

#endif
