/* tune.c: times rival kernels among their neighbours in the plan.
 *
 * A small kernel's cost depends on what runs beside it and on what that leaves in the caches, so a
 * rival is judged by the time of a whole stretch of steps. These run on stand-in memory. */
#include "gpu/tune.h"

#include "gpu/timing.h"

/* On each side of a step. Only on recent NVIDIA cards do launches overlap; elsewhere more
 * neighbours would add nothing but time and noise. */
#define OVERLAPPING_NEIGHBOURS 48
#define NEIGHBOURS 1

#define MAX_RIVALS 64
#define NOISE_SECONDS 5e-8 /* a rival must win by more */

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

static rn_gpu_task *contested(const rn_step *step)
{
    const rn_gpu_task *task = rn_gpu_task_of(step);
    return task && task->rival && rn_gpu_takes_stand_ins(step) ? step->state : NULL;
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

void rn_tune_recall(const rn_gpu *gpu, rn_step *const *steps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t place;
        if (contested(steps[i]) && rn_winner_recall(gpu, contest_key(gpu, steps[i]->state), &place))
            settle(steps[i], place);
    }
}

/* ---- Timing ---- */

static size_t aligned_bytes(const rn_operand *operand)
{
    return (size_t)rn_round_up((int64_t)operand->bytes, RN_STAND_IN_ALIGNMENT);
}

static rn_status make_memory(tuner *t)
{
    size_t tensor_bytes = RN_STAND_IN_ALIGNMENT, limit = t->queue->gpu->device.max_buffer_bytes;
    t->weight_bytes = RN_STAND_IN_ALIGNMENT;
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
        RN_TRY(rn_stand_in_new(t->queue, i == WEIGHTS ? t->weight_bytes : tensor_bytes,
                               RN_FILL_SMALL, &t->buffers[i]));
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

/* The steps around `centre`; those that are like it run their rival at `place`. */
typedef struct {
    const tuner *tuner;
    size_t centre;
    unsigned place;
} stretch;

static rn_status run_stretch(const void *context)
{
    const stretch *s = context;
    const tuner *t = s->tuner;
    size_t centre = s->centre;
    const rn_gpu *gpu = t->queue->gpu;
    const rn_gpu_task *contender = contested(t->steps[centre]);
    size_t reach = gpu->caps.ptx_level ? OVERLAPPING_NEIGHBOURS : NEIGHBOURS, weights = 0;
    for (size_t i = centre > reach ? centre - reach : 0; i < t->count && i <= centre + reach; i++) {
        if (!rn_gpu_takes_stand_ins(t->steps[i]))
            continue;
        rn_span spans[RN_GPU_MAX_OPERANDS];
        rn_step step = *t->steps[i];
        step.spans = spans;
        step.state = rival_at(step.state, have_same_rivals(step.state, contender) ? s->place : 0);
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

/* ---- Choosing ---- */

static rn_status build_rivals(const rn_gpu_queue *queue, const rn_gpu_task *task, size_t *compiled)
{
    rn_program *programs[MAX_RIVALS];
    size_t count = 0;
    for (; task && count < MAX_RIVALS; task = task->rival)
        programs[count++] = task->program;
    return rn_programs_build(queue, programs, count, NULL, compiled);
}

/* Settles the step at `centre`, and all with the same rivals. */
static rn_status hold_contest(const tuner *t, size_t centre, size_t *compiled)
{
    rn_gpu *gpu = t->queue->gpu;
    const rn_gpu_task *task = contested(t->steps[centre]);
    RN_TRY(build_rivals(t->queue, task, compiled));
    rn_hash key = contest_key(gpu, task);
    uint8_t winner = 0;
    double best = 0;
    for (uint8_t place = 0; task && place < MAX_RIVALS; task = task->rival, place++) {
        double seconds;
        RN_TRY(rn_time_work(t->queue, run_stretch, &(stretch){t, centre, place}, &seconds));
        if (place == 0 || seconds < best - NOISE_SECONDS) {
            best = seconds;
            winner = place;
        }
    }
    rn_winner_remember(gpu, key, winner);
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

/* A contest that has begun is finished, so that even the shortest budget gets somewhere. */
static rn_status hold_contests(tuner *t, size_t *compiled)
{
    rn_gpu_queue *queue = t->queue;
    size_t next = 0, total = count_contested(t, &next), left = total;
    rn_status status = RN_OK;
    for (; status == RN_OK && left > 0 && rn_has_time_to_tune(queue);
         left = count_contested(t, &next)) {
        rn_report_progress(&queue->tuning, "tuning steps", total - left, total);
        double start = rn_now();
        status = rn_poll(&queue->cancellation);
        if (status == RN_OK && !t->buffers[WEIGHTS])
            status = make_memory(t);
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
