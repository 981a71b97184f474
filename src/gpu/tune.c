/* tune.c: times rival kernels among their neighbours in the plan.
 *
 * A small kernel's cost depends on what runs beside it and on what that leaves in the caches, so a
 * rival is judged by the time of a whole stretch of steps. These run on stand-in memory. */
#include "gpu/tune.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/cache.h"

/* On each side of a step. Only on recent NVIDIA cards do launches overlap; elsewhere more
 * neighbours would add nothing but time and noise. */
#define OVERLAPPING_NEIGHBOURS 48
#define NEIGHBOURS 1

#define MAX_RIVALS 64
#define MIN_SAMPLES 3
#define MAX_SAMPLES 25
#define SECONDS_PER_RIVAL 3e-3
#define NOISE_SECONDS 5e-8 /* a rival must win by more */

#define REGION_ALIGNMENT 256
#define FILLER 0x2c /* makes a small, normal number of any float type */

enum { WEIGHTS = 2 };

typedef struct {
    rn_gpu_queue *queue;
    rn_step *const *steps;
    size_t count;

    /* Steps read from one of the first two and write to the other, in turn. */
    void *buffers[WEIGHTS + 1];
    size_t weight_bytes;
} tuner;

/* ---- Remembering ---- */

/* A wide integer that another step computes may be an index, a position or a length, for which
 * there is no safe stand-in. */
static bool takes_stand_ins(const rn_step *step)
{
    const rn_gpu_task *task = rn_gpu_task_of(step);
    if (!task || task->may_fault)
        return false;
    for (int k = 0; k < step->operand_count; k++) {
        const rn_operand *operand = &step->operands[k];
        if (operand->access == RN_ACCESS_READ && operand->value &&
            (operand->value->type == RN_I32 || operand->value->type == RN_I64))
            return false;
    }
    return true;
}

static rn_gpu_task *contested(const rn_step *step)
{
    const rn_gpu_task *task = rn_gpu_task_of(step);
    return task && task->rival && takes_stand_ins(step) ? step->state : NULL;
}

static bool have_same_rivals(const rn_gpu_task *a, const rn_gpu_task *b)
{
    for (; a && b && a->program == b->program; b = b->rival)
        a = a->rival;
    return !a && !b;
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

void rn_tune_recall(const rn_gpu *gpu, rn_step *const *steps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (contested(steps[i]))
            recall(gpu, steps[i]);
    }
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

static rn_status make_buffer(rn_gpu_queue *queue, size_t bytes, void **buffer)
{
    const rn_driver *driver = queue->gpu->driver;
    uint8_t seed[REGION_ALIGNMENT];
    memset(seed, FILLER, sizeof seed);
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

static rn_status make_memory(tuner *t)
{
    size_t tensor_bytes = REGION_ALIGNMENT, limit = t->queue->gpu->device.max_buffer_bytes;
    t->weight_bytes = REGION_ALIGNMENT;
    for (size_t i = 0; i < t->count; i++) {
        for (int k = 0; k < t->steps[i]->operand_count; k++) {
            const rn_operand *operand = &t->steps[i]->operands[k];
            if (operand->access == RN_ACCESS_WEIGHT)
                t->weight_bytes += aligned_bytes(operand);
            else if (operand->bytes > tensor_bytes)
                tensor_bytes = operand->bytes;
        }
    }
    if (t->weight_bytes > limit)
        t->weight_bytes = limit;
    for (int i = 0; i <= WEIGHTS; i++)
        RN_TRY(
            make_buffer(t->queue, i == WEIGHTS ? t->weight_bytes : tensor_bytes, &t->buffers[i]));
    return RN_OK;
}

/* Weights lie one after another while there is room, so that none finds another's in a cache. */
static rn_span next_weights(const tuner *t, const rn_step *step, int operand, size_t *offset)
{
    if (rn_is_image(rn_gpu_task_of(step)->image, operand))
        return (rn_span){t->buffers[WEIGHTS], 0};
    if (*offset + step->operands[operand].bytes > t->weight_bytes)
        *offset = 0;
    rn_span span = {t->buffers[WEIGHTS], *offset};
    *offset += aligned_bytes(&step->operands[operand]);
    return span;
}

/* Queues the steps around `centre`; those that are like it run their rival at `place`. */
static rn_status run_stretch(const tuner *t, size_t centre, unsigned place)
{
    const rn_gpu *gpu = t->queue->gpu;
    const rn_gpu_task *contender = contested(t->steps[centre]);
    size_t reach = gpu->caps.ptx_level ? OVERLAPPING_NEIGHBOURS : NEIGHBOURS, weights = 0;
    for (size_t i = centre > reach ? centre - reach : 0; i < t->count && i <= centre + reach; i++) {
        if (!takes_stand_ins(t->steps[i]))
            continue;
        rn_span spans[RN_GPU_MAX_OPERANDS];
        rn_step step = *t->steps[i];
        step.spans = spans;
        step.state = rival_at(step.state, have_same_rivals(step.state, contender) ? place : 0);
        for (int k = 0; k < step.operand_count; k++) {
            rn_access access = step.operands[k].access;
            spans[k] = access == RN_ACCESS_WEIGHT
                           ? next_weights(t, &step, k, &weights)
                           : (rn_span){t->buffers[(i + (access == RN_ACCESS_READ)) % 2], 0};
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

static rn_status build_rivals(rn_gpu *gpu, const rn_gpu_task *task, size_t *compiled)
{
    rn_program *programs[MAX_RIVALS];
    size_t count = 0;
    for (; task && count < MAX_RIVALS; task = task->rival)
        programs[count++] = task->program;
    return rn_programs_build(gpu, programs, count, NULL, compiled);
}

/* Settles the step at `centre`, and all with the same rivals. */
static rn_status hold_contest(const tuner *t, size_t centre, size_t *compiled)
{
    rn_gpu *gpu = t->queue->gpu;
    const rn_gpu_task *task = contested(t->steps[centre]);
    RN_TRY(build_rivals(gpu, task, compiled));
    rn_hash key = contest_key(gpu, task);
    uint8_t winner = 0;
    double best = 0;
    for (uint8_t place = 0; task && place < MAX_RIVALS; task = task->rival, place++) {
        double seconds;
        RN_TRY(time_stretch(t, centre, place, &seconds));
        if (place == 0 || seconds < best - NOISE_SECONDS) {
            best = seconds;
            winner = place;
        }
    }
    remember(gpu, key, winner);
    for (size_t i = 0; i < t->count; i++) {
        if (contested(t->steps[i]) && rn_hash_equal(contest_key(gpu, t->steps[i]->state), key))
            settle(t->steps[i], winner);
    }
    return RN_OK;
}

/* Returns how many steps are contested, and finds the costliest of them. */
static size_t count_contested(const tuner *t, size_t *costliest)
{
    size_t count = 0;
    for (size_t i = 0; i < t->count; i++) {
        if (contested(t->steps[i]) &&
            (count++ == 0 || rn_gpu_seconds(t->steps[i]) > rn_gpu_seconds(t->steps[*costliest])))
            *costliest = i;
    }
    return count;
}

static bool has_time(const rn_gpu_queue *queue)
{
    return queue->tuning.seconds == 0 || queue->seconds_tuned < queue->tuning.seconds;
}

/* A contest that has begun is finished, so that even the shortest budget gets somewhere. */
static rn_status hold_contests(tuner *t, size_t *compiled)
{
    rn_gpu_queue *queue = t->queue;
    size_t next = 0, total = count_contested(t, &next), left = total;
    rn_status status = RN_OK;
    for (; status == RN_OK && left > 0 && has_time(queue); left = count_contested(t, &next)) {
        rn_report_progress(&queue->tuning, "tuning steps", total - left, total);
        double start = rn_now();
        status = t->buffers[WEIGHTS] ? RN_OK : make_memory(t);
        if (status == RN_OK)
            status = hold_contest(t, next, compiled);
        queue->seconds_tuned += rn_now() - start;
    }
    if (total > 0)
        rn_report_progress(&queue->tuning, NULL, total - left, total);
    return status;
}

rn_status rn_tune(rn_gpu_queue *queue, rn_step *const *steps, size_t count, size_t *compiled)
{
    tuner t = {.queue = queue, .steps = steps, .count = count};
    rn_status status = hold_contests(&t, compiled);
    rn_gpu *gpu = queue->gpu;
    for (size_t i = 0; i < RN_COUNT_OF(t.buffers); i++) {
        if (t.buffers[i])
            gpu->driver->free(gpu, t.buffers[i]);
    }
    return status;
}
