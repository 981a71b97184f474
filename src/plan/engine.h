/* engine.h: what all the plans of one session share: devices, queues and working memory. */
#ifndef RN_PLAN_ENGINE_H
#define RN_PLAN_ENGINE_H

#include "plan/backend.h"

/* Device memory that grows on demand. A zeroed one is empty and ready. */
typedef struct {
    void *handle;
    size_t capacity;
} rn_block;

/* A device as one session uses it. */
typedef struct {
    rn_device *device;
    rn_queue *queue;
    rn_block *arena; /* several blocks where the device caps a buffer's size */
    size_t arena_count;
    size_t bytes_packed; /* of weights that the device's cache lacked */
    size_t bytes_held;   /* by all its blocks */
    size_t weights_held; /* bytes packed for its plans that still live */
    const rn_limits *limits;
} rn_site;

enum { RN_SITE_MAIN, RN_SITE_FALLBACK, RN_SITE_COUNT };

typedef struct {
    rn_settings settings;
    rn_site
        sites[RN_SITE_COUNT]; /* the fallback is the CPU, and is unused if the main one is a host */
    size_t kernels_compiled, plans_built;
    bool overwrites_state; /* this run has come to where it does */
    double unpolled_work;  /* done since the caller was last asked whether to cancel */
    int64_t trips;         /* that loops have made in this run */
} rn_engine;

/* Borrows the devices. Whatever the outcome, the caller ends with rn_engine_stop. */
rn_status rn_engine_start(rn_engine *engine, rn_device *device, rn_device *cpu,
                          const rn_settings *settings);
void rn_engine_stop(rn_engine *engine);

static inline rn_site *rn_main_site(rn_engine *engine)
{
    return &engine->sites[RN_SITE_MAIN];
}

/* What a step counts for in rn_engine_poll, however little it does. */
#define RN_LEAST_WORK 1e4

/* Counts work, in operations and bytes. After enough of it, fails if the run is cancelled. */
rn_status rn_engine_poll(rn_engine *engine, double work);

/* Fails if the site's blocks may not grow by so much. */
rn_status rn_site_check_room(const rn_site *site, double bytes);

/* Makes room for `bytes`, and at least one. A block that grows moves, and keeps only its first
 * `keep` bytes. */
rn_status rn_block_reserve(rn_site *site, rn_block *block, size_t bytes, size_t keep);
void rn_block_free(rn_site *site, rn_block *block);

/* The back end's functions of the same names, which here accept 0 bytes. */
rn_status rn_site_upload(rn_site *site, rn_span to, const void *from, size_t bytes);
rn_status rn_site_download(rn_site *site, void *to, rn_span from, size_t bytes);
rn_status rn_site_copy(rn_site *site, rn_span to, rn_span from, size_t bytes);
rn_status rn_site_wait(rn_site *site);

static inline bool rn_spans_overlap(const rn_device *device, rn_span a, size_t a_bytes, rn_span b,
                                    size_t b_bytes)
{
    if (device->opaque_buffers && a.buffer != b.buffer)
        return false;
    uintptr_t x = (uintptr_t)a.buffer + a.offset, y = (uintptr_t)b.buffer + b.offset;
    return x < y + b_bytes && y < x + a_bytes;
}

static inline bool rn_span_equal(rn_span a, rn_span b)
{
    return a.buffer == b.buffer && a.offset == b.offset;
}

#endif
