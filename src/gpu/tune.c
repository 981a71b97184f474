/* tune.c: times rival kernels among their neighbours in the plan.
 *
 * A small kernel's cost depends on what runs beside it and on what that leaves in the caches, so a
 * rival is judged by the time of a whole stretch of steps. These run on stand-in memory. */
#include "gpu/tune.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/cache.h"

#define NEIGHBOURS 48 /* on each side of a step */
#define MIN_SAMPLES 3
#define MAX_SAMPLES 25
#define SECONDS_PER_RIVAL 3e-3
#define NOISE_SECONDS 5e-8 /* a rival must win by more */

#define REGION_ALIGNMENT 256
#define FILLER 0x2c /* makes a small, normal number of any float type */

typedef struct {
    rn_gpu_queue *queue;
    rn_step *const *steps;
    size_t count;

    /* Steps read from one of two regions and write to the other, in turn. Their weights follow. */
    void *memory;
    size_t region_bytes, total_bytes;
} tuner;

/* ---- Remembering ---- */

static rn_gpu_task *contested(const rn_step *step)
{
    const rn_gpu_task *task = rn_gpu_task_of(step);
    return task && task->rival ? step->state : NULL;
}

/* The same, in any process, for steps with the same rivals. */
static rn_hash contest_key(const rn_gpu *gpu, const rn_gpu_task *task)
{
    rn_hash key = gpu->compiler;
    for (; task; task = task->rival)
        rn_hash_add(&key, &task->program->identity, sizeof(rn_hash));
    return key;
}

/* The task at this place in the list, or its last. */
static rn_gpu_task *rival_at(rn_gpu_task *task, unsigned place)
{
    for (; place > 0 && task->rival; place--)
        task = task->rival;
    return task;
}

static void settle(rn_step *step, unsigned place)
{
    rn_gpu_task *winner = rival_at(step->state, place);
    winner->rival = NULL;
    step->state = winner;
}

static void recall(const rn_gpu *gpu, rn_step *step)
{
    rn_cache_entry entry;
    if (gpu->cache_folder.length == 0 ||
        !rn_cache_open(rn_text_string(&gpu->cache_folder), contest_key(gpu, step->state), &entry))
        return;
    if (entry.content.size == 1)
        settle(step, entry.content.data[0]);
    rn_cache_close(&entry);
}

static void remember(const rn_gpu *gpu, rn_hash key, uint8_t place)
{
    if (gpu->cache_folder.length > 0)
        rn_cache_store(rn_text_string(&gpu->cache_folder), key, (rn_bytes){&place, 1});
}

/* ---- Timing ---- */

static size_t aligned_bytes(const rn_operand *operand)
{
    return (size_t)rn_round_up((int64_t)operand->bytes, REGION_ALIGNMENT);
}

static rn_status make_memory(tuner *t)
{
    for (size_t i = 0; i < t->count; i++) {
        for (int k = 0; k < t->steps[i]->operand_count; k++) {
            const rn_operand *operand = &t->steps[i]->operands[k];
            if (operand->access == RN_ACCESS_WEIGHT)
                t->total_bytes += aligned_bytes(operand);
            else if (aligned_bytes(operand) > t->region_bytes)
                t->region_bytes = aligned_bytes(operand);
        }
    }
    t->total_bytes += 2 * t->region_bytes;

    const rn_driver *driver = t->queue->gpu->driver;
    uint8_t seed[REGION_ALIGNMENT];
    memset(seed, FILLER, sizeof seed);
    RN_TRY(driver->alloc(t->queue->gpu, t->total_bytes, &t->memory));
    rn_span start = {t->memory, 0};
    RN_TRY(driver->upload(t->queue, start, seed, sizeof seed));
    RN_TRY(driver->wait(t->queue));
    for (size_t filled = sizeof seed; filled < t->total_bytes; filled *= 2) {
        size_t left = t->total_bytes - filled;
        RN_TRY(driver->copy(t->queue, (rn_span){t->memory, filled}, start,
                            left < filled ? left : filled));
    }
    return driver->wait(t->queue);
}

/* Queues the steps around `centre`; those that are like it run their rival at `place`. */
static rn_status run_stretch(const tuner *t, size_t centre, unsigned place)
{
    const rn_program *contender = contested(t->steps[centre])->program;
    size_t weights = 2 * t->region_bytes;
    for (size_t i = centre > NEIGHBOURS ? centre - NEIGHBOURS : 0;
         i < t->count && i <= centre + NEIGHBOURS; i++) {
        const rn_gpu_task *task = rn_gpu_task_of(t->steps[i]);
        if (!task || task->may_fault) /* stand-ins would be bad indices */
            continue;
        rn_span spans[RN_GPU_MAX_OPERANDS];
        rn_step step = *t->steps[i];
        step.spans = spans;
        step.state = rival_at(step.state, task->program == contender ? place : 0);
        for (int k = 0; k < step.operand_count; k++) {
            rn_access access = step.operands[k].access;
            size_t region = (i + (access == RN_ACCESS_READ)) % 2 * t->region_bytes;
            spans[k] = (rn_span){t->memory, access == RN_ACCESS_WEIGHT ? weights : region};
            weights += access == RN_ACCESS_WEIGHT ? aligned_bytes(&step.operands[k]) : 0;
        }
        RN_TRY(rn_gpu_task_run(&step, (rn_queue *)t->queue));
    }
    return RN_OK;
}

/* The stretch as a recording; NULL if the driver makes none. */
static void *record_stretch(const tuner *t, size_t centre, unsigned place)
{
    const rn_driver *driver = t->queue->gpu->driver;
    void *recording = NULL;
    if (!driver->record_begin || driver->record_begin(t->queue) != RN_OK)
        return NULL;
    rn_status status = run_stretch(t, centre, place);
    if (driver->record_end(t->queue, &recording) != RN_OK)
        return NULL;
    if (status == RN_OK)
        return recording;
    driver->recording_free(t->queue->gpu, recording);
    return NULL;
}

static int compare_seconds(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

/* Gives a time near the fastest: disturbances only ever add to it. */
static rn_status time_stretch(const tuner *t, size_t centre, unsigned place, double *seconds)
{
    const rn_driver *driver = t->queue->gpu->driver;
    void *recording = record_stretch(t, centre, place);
    double samples[MAX_SAMPLES], spent = 0;
    size_t count = 0;
    rn_status status = RN_OK;
    while (status == RN_OK && count < (spent < SECONDS_PER_RIVAL ? MAX_SAMPLES : MIN_SAMPLES)) {
        double start = rn_now();
        status = recording ? driver->replay(t->queue, recording) : run_stretch(t, centre, place);
        if (status == RN_OK)
            status = driver->wait(t->queue);
        samples[count] = rn_now() - start;
        spent += samples[count++];
    }
    if (recording)
        driver->recording_free(t->queue->gpu, recording);
    qsort(samples, count, sizeof samples[0], compare_seconds);
    *seconds = samples[count / 4];
    return status;
}

/* ---- Choosing ---- */

static rn_status build_rivals(const tuner *t, size_t *compiled)
{
    size_t count = 0;
    for (size_t i = 0; i < t->count; i++) {
        for (const rn_gpu_task *task = rn_gpu_task_of(t->steps[i]); task; task = task->rival)
            count++;
    }
    rn_program **programs = calloc(count + 1, sizeof *programs);
    if (!programs)
        return rn_out_of_memory();
    count = 0;
    for (size_t i = 0; i < t->count; i++) {
        for (const rn_gpu_task *task = rn_gpu_task_of(t->steps[i]); task; task = task->rival)
            programs[count++] = task->program;
    }
    rn_status status = rn_programs_build(t->queue->gpu, programs, count, compiled);
    free(programs);
    return status;
}

static rn_status hold_contest(const tuner *t, size_t centre)
{
    const rn_gpu *gpu = t->queue->gpu;
    const rn_gpu_task *task = contested(t->steps[centre]);
    rn_hash key = contest_key(gpu, task);
    uint8_t winner = 0;
    double best = 0;
    for (uint8_t place = 0; task; task = task->rival, place++) {
        double seconds;
        RN_TRY(time_stretch(t, centre, place, &seconds));
        if (place == 0 || seconds < best - NOISE_SECONDS) {
            best = seconds;
            winner = place;
        }
    }
    remember(gpu, key, winner);
    for (size_t i = centre; i < t->count; i++) {
        if (contested(t->steps[i]) && rn_hash_equal(contest_key(gpu, t->steps[i]->state), key))
            settle(t->steps[i], winner);
    }
    return RN_OK;
}

static rn_status hold_contests(tuner *t, size_t *compiled)
{
    RN_TRY(build_rivals(t, compiled));
    RN_TRY(make_memory(t));
    for (size_t i = 0; i < t->count; i++) {
        if (contested(t->steps[i]))
            RN_TRY(hold_contest(t, i));
    }
    return RN_OK;
}

rn_status rn_tune(rn_gpu_queue *queue, rn_step *const *steps, size_t count, size_t *compiled)
{
    bool any_contested = false;
    for (size_t i = 0; i < count; i++) {
        if (contested(steps[i]))
            recall(queue->gpu, steps[i]);
        any_contested = any_contested || contested(steps[i]);
    }
    if (!any_contested)
        return RN_OK;

    tuner t = {.queue = queue, .steps = steps, .count = count};
    rn_status status = hold_contests(&t, compiled);
    if (t.memory)
        queue->gpu->driver->free(queue->gpu, t.memory);
    return status;
}
