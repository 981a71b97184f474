/* weights.h: a device's cache of folded, packed and uploaded constants.
 *
 * An entry is shared by every plan that uses it, in any session, and goes with the last of them. A
 * new plan is built before an old one is dropped, so a new input shape copies no weights. */
#ifndef RN_PLAN_WEIGHTS_H
#define RN_PLAN_WEIGHTS_H

#include "plan/engine.h"
#include "plan/step.h"

typedef struct rn_weight_cache rn_weight_cache;

typedef struct {
    rn_hash key;
    void *buffer;
    size_t bytes;
    int references; /* under the cache's lock */
} rn_weight;

rn_status rn_weight_cache_new(rn_weight_cache **out);
void rn_weight_cache_free(rn_weight_cache *cache); /* must be empty; accepts NULL */

/* A packing without a `pack` function stands for its first source in the plain layout. */
rn_status rn_weight_acquire(rn_site *site, const rn_packing *packing, rn_weight **out);
void rn_weight_release(rn_device *device, rn_weight *weight);

#endif
