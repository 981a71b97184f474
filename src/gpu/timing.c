/* timing.c: stand-in memory, the clock and the record of winners. */
#include "gpu/timing.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/cache.h"

#define MIN_SAMPLES 3
#define MAX_SAMPLES 25
#define SECONDS_PER_TIMING 3e-3

rn_status rn_stand_in_new(rn_gpu_queue *queue, size_t bytes, int fill, void **buffer)
{
    const rn_driver *driver = queue->gpu->driver;
    uint8_t seed[RN_STAND_IN_ALIGNMENT];
    memset(seed, fill, sizeof seed);
    RN_TRY(driver->alloc(queue->gpu, bytes, buffer));
    rn_span start = {*buffer, 0};
    RN_TRY(driver->upload(queue, start, seed, sizeof seed));
    RN_TRY(driver->wait(queue));
    for (size_t filled = sizeof seed; filled < bytes; filled *= 2) {
        size_t left = bytes - filled;
        RN_TRY(
            driver->copy(queue, (rn_span){*buffer, filled}, start, left < filled ? left : filled));
    }
    return driver->wait(queue);
}

/* NULL if the driver makes no recording. */
static void *record(rn_gpu_queue *queue, rn_queue_work *work, const void *context)
{
    const rn_driver *driver = queue->gpu->driver;
    void *recording = NULL;
    if (!driver->record_begin || driver->record_begin(queue) != RN_OK)
        return NULL;
    rn_status status = work(context);
    if (driver->record_end(queue, &recording) != RN_OK)
        return NULL;
    if (status == RN_OK)
        return recording;
    driver->recording_free(queue->gpu, recording);
    return NULL;
}

static int compare_seconds(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

rn_status rn_time_work(rn_gpu_queue *queue, rn_queue_work *work, const void *context,
                       double *seconds)
{
    const rn_driver *driver = queue->gpu->driver;
    void *recording = record(queue, work, context);
    double samples[MAX_SAMPLES], spent = 0;
    size_t count = 0;
    rn_status status = RN_OK;
    while (status == RN_OK && count < (spent < SECONDS_PER_TIMING ? MAX_SAMPLES : MIN_SAMPLES)) {
        double start = rn_now();
        status = recording ? driver->replay(queue, recording) : work(context);
        if (status == RN_OK)
            status = driver->wait(queue);
        samples[count] = rn_now() - start;
        spent += samples[count++];
    }
    if (recording)
        driver->recording_free(queue->gpu, recording);
    qsort(samples, count, sizeof samples[0], compare_seconds);
    *seconds = samples[count / 4];
    return status;
}

bool rn_winner_recall(const rn_gpu *gpu, rn_hash contest, uint8_t *place)
{
    rn_cache_entry entry;
    if (gpu->cache_folder.length == 0 ||
        !rn_cache_open(rn_text_string(&gpu->cache_folder), contest, &entry))
        return false;
    bool is_place = entry.content.size == 1;
    if (is_place)
        *place = entry.content.data[0];
    rn_cache_close(&entry);
    return is_place;
}

void rn_winner_remember(const rn_gpu *gpu, rn_hash contest, uint8_t place)
{
    if (gpu->cache_folder.length > 0)
        rn_cache_store(rn_text_string(&gpu->cache_folder), contest, (rn_bytes){&place, 1});
}
