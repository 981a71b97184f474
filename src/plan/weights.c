/* weights.c: the cache of constants on a device. */
#include "plan/weights.h"

#include <stdlib.h>
#include <string.h>

#include "base/table.h"
#include "graph/fold.h"

/* Below this, looking for pages to release costs more than they do. */
#define RELEASE_BYTES ((size_t)16 << 10)

struct rn_weight_cache {
    rn_mutex lock; /* also held while packing, so that two sessions never pack the same weight */
    rn_table weights;
};

rn_status rn_weight_cache_new(rn_weight_cache **out)
{
    if (!(*out = calloc(1, sizeof **out)))
        return rn_out_of_memory();
    rn_mutex_init(&(*out)->lock);
    return RN_OK;
}

void rn_weight_cache_free(rn_weight_cache *cache)
{
    if (!cache)
        return;
    rn_table_free(&cache->weights);
    rn_mutex_destroy(&cache->lock);
    free(cache);
}

static rn_status key_of(const rn_packing *packing, rn_hash *key)
{
    *key = (rn_hash){0};
    rn_hash_add_string(key, packing->layout);
    rn_hash_add_int(key, (int64_t)packing->bytes);
    for (int i = 0; i < RN_MAX_PACK_SOURCES; i++) {
        rn_hash source = {0};
        if (packing->sources[i])
            RN_TRY(rn_fold_key(packing->sources[i], &source));
        rn_hash_add(key, &source, sizeof source);
    }
    return RN_OK;
}

static rn_status upload(rn_site *site, const rn_weight *weight, const void *data)
{
    RN_TRY(rn_site_upload(site, (rn_span){weight->buffer}, data, weight->bytes));
    return rn_site_wait(site);
}

static rn_status store(rn_site *site, const rn_packing *packing, const rn_folded *folded,
                       rn_weight *weight)
{
    rn_device *device = site->device;
    if (weight->bytes > device->max_buffer_bytes)
        return rn_fail(RN_ERR_UNSUPPORTED, "a weight of %zu bytes exceeds the largest buffer",
                       weight->bytes);
    RN_TRY(device->backend->alloc(device, weight->bytes ? weight->bytes : 1, &weight->buffer));
    if (!packing->pack)
        return upload(site, weight, folded[0].data);

    const void *sources[RN_MAX_PACK_SOURCES];
    for (int i = 0; i < RN_MAX_PACK_SOURCES; i++)
        sources[i] = folded[i].data;
    void *packed = device->is_host ? weight->buffer : rn_alloc_aligned(weight->bytes);
    if (!packed)
        return RN_ERR_MEMORY;
    memset(packed, 0, weight->bytes);
    packing->pack(packing->context, sources, packed);
    if (device->is_host)
        return RN_OK;
    rn_status status = upload(site, weight, packed);
    free(packed);
    return status;
}

static rn_status fill(rn_site *site, const rn_packing *packing, rn_weight *weight)
{
    rn_folded folded[RN_MAX_PACK_SOURCES] = {0};
    rn_status status = RN_OK;
    for (int i = 0; i < RN_MAX_PACK_SOURCES && status == RN_OK; i++)
        if (packing->sources[i])
            status = rn_fold(site->limits, packing->sources[i], &folded[i]);
    if (status == RN_OK)
        status = store(site, packing, folded, weight);
    for (int i = 0; i < RN_MAX_PACK_SOURCES; i++) {
        rn_folded_free(&folded[i]);
        if (packing->sources[i] && weight->bytes >= RELEASE_BYTES)
            rn_fold_release_sources(packing->sources[i]);
    }
    return status;
}

static void destroy(rn_device *device, rn_weight *weight)
{
    if (weight->buffer)
        device->backend->free(device, weight->buffer);
    free(weight);
}

static rn_status find_or_add(rn_site *site, const rn_packing *packing, rn_hash key, rn_weight **out)
{
    rn_table *weights = &site->device->weights->weights;
    if ((*out = rn_table_get(weights, &key, sizeof key)))
        return RN_OK;

    RN_TRY(rn_limit_check_derived(site->limits, RN_LIMIT_MEMORY,
                                  (double)site->weights_held + (double)packing->bytes,
                                  "the model's constants take"));
    rn_weight *weight = calloc(1, sizeof *weight);
    if (!weight)
        return rn_out_of_memory();
    *weight = (rn_weight){.key = key, .bytes = packing->bytes};
    rn_status status = fill(site, packing, weight);
    if (status == RN_OK)
        status = rn_table_put(weights, &weight->key, sizeof weight->key, weight);
    if (status != RN_OK) {
        destroy(site->device, weight);
        return status;
    }
    site->bytes_packed += weight->bytes;
    site->weights_held += weight->bytes;
    *out = weight;
    return RN_OK;
}

rn_status rn_weight_acquire(rn_site *site, const rn_packing *packing, rn_weight **out)
{
    rn_hash key;
    *out = NULL;
    RN_TRY(key_of(packing, &key));

    rn_weight_cache *cache = site->device->weights;
    rn_mutex_lock(&cache->lock);
    rn_status status = find_or_add(site, packing, key, out);
    if (*out)
        (*out)->references++;
    rn_mutex_unlock(&cache->lock);
    return status;
}

void rn_weight_release(rn_device *device, rn_weight *weight)
{
    rn_weight_cache *cache = device->weights;
    rn_mutex_lock(&cache->lock);
    if (--weight->references == 0) {
        rn_table_remove(&cache->weights, &weight->key, sizeof weight->key);
        destroy(device, weight);
    }
    rn_mutex_unlock(&cache->lock);
}
