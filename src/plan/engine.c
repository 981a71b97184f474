/* engine.c: a session's queues and growing buffers. */
#include "plan/engine.h"

#include <stdlib.h>
#include <string.h>

/* About a millisecond of one core. */
#define WORK_BETWEEN_POLLS 1e7

bool rn_names_contain(const rn_names *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++)
        if (strcmp(names->items[i], name) == 0)
            return true;
    return false;
}

static rn_status start_site(rn_site *site, rn_device *device, const rn_settings *settings)
{
    site->device = device;
    site->limits = settings->limits;
    return device->backend->queue_new(device, settings, &site->queue);
}

rn_status rn_engine_start(rn_engine *engine, rn_device *device, rn_device *cpu,
                          const rn_settings *settings)
{
    *engine = (rn_engine){.settings = *settings};
    RN_TRY(start_site(&engine->sites[RN_SITE_MAIN], device, settings));
    return device->is_host ? RN_OK : start_site(&engine->sites[RN_SITE_FALLBACK], cpu, settings);
}

void rn_engine_stop(rn_engine *engine)
{
    for (rn_site *site = engine->sites; site < engine->sites + RN_SITE_COUNT; site++) {
        for (size_t i = 0; i < site->arena_count; i++)
            rn_block_free(site, &site->arena[i]);
        free(site->arena);
        if (site->queue)
            site->device->backend->queue_free(site->queue);
    }
    *engine = (rn_engine){0};
}

rn_status rn_engine_poll(rn_engine *engine, double work)
{
    if ((engine->unpolled_work += work) < WORK_BETWEEN_POLLS)
        return RN_OK;
    engine->unpolled_work = 0;
    return rn_poll(&engine->settings.cancellation);
}

rn_status rn_site_check_room(const rn_site *site, double bytes)
{
    return rn_limit_check(site->limits, RN_LIMIT_MEMORY, (double)site->bytes_held + bytes,
                          "the run's tensors take");
}

rn_status rn_block_reserve(rn_site *site, rn_block *block, size_t bytes, size_t keep)
{
    if (block->handle && bytes <= block->capacity)
        return RN_OK;
    RN_TRY(rn_site_check_room(site, (double)bytes - (double)block->capacity));
    rn_device *device = site->device;
    if (bytes > device->max_buffer_bytes)
        return rn_fail(RN_ERR_MEMORY,
                       "a tensor of %zu bytes exceeds the largest buffer of %s, %zu bytes", bytes,
                       device->name, device->max_buffer_bytes);

    /* A block that has grown once will grow again, and every move discards recordings. */
    size_t roomy = block->capacity + block->capacity / 2;
    rn_block grown = {.capacity =
                          roomy > bytes && roomy <= device->max_buffer_bytes ? roomy : bytes};
    if (grown.capacity == 0)
        grown.capacity = device->alignment;

    RN_TRY(rn_site_wait(site)); /* queued work may still use the old memory */
    if (keep == 0)
        rn_block_free(site, block);
    RN_TRY(device->backend->alloc(device, grown.capacity, &grown.handle));
    site->bytes_held += grown.capacity;
    rn_status status = rn_site_copy(site, (rn_span){grown.handle}, (rn_span){block->handle}, keep);
    if (status == RN_OK && keep > 0)
        status = rn_site_wait(site);
    rn_block_free(site, block);
    *block = grown;
    return status;
}

void rn_block_free(rn_site *site, rn_block *block)
{
    if (block->handle) {
        site->device->backend->free(site->device, block->handle);
        site->bytes_held -= block->capacity;
    }
    *block = (rn_block){0};
}

rn_status rn_site_upload(rn_site *site, rn_span to, const void *from, size_t bytes)
{
    return bytes ? site->device->backend->upload(site->queue, to, from, bytes) : RN_OK;
}

rn_status rn_site_download(rn_site *site, void *to, rn_span from, size_t bytes)
{
    return bytes ? site->device->backend->download(site->queue, to, from, bytes) : RN_OK;
}

rn_status rn_site_copy(rn_site *site, rn_span to, rn_span from, size_t bytes)
{
    return bytes ? site->device->backend->copy(site->queue, to, from, bytes) : RN_OK;
}

rn_status rn_site_wait(rn_site *site)
{
    return site->device->backend->wait(site->queue);
}
