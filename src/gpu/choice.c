/* choice.c: times a node's steps as a library runs them, and as our own kernels do.
 *
 * The two ways differ in their steps and operands, so unlike rival kernels (tune.c) they cannot
 * both wait in a finished plan. Each is drafted, timed alone and dropped. */
#include "gpu/choice.h"

#include <math.h>

#include "gpu/task.h"
#include "gpu/timing.h"
#include "gpu/variant.h"
#include "gpu/variants/library.h"

#define REPEATS 8 /* of the steps in one timing, which a launch and its wait would dominate */

enum { OURS, THEIRS };

/* The node's steps so far, with all their operands side by side in one buffer. */
typedef struct {
    rn_gpu_queue *queue;
    rn_step *const *steps;
    size_t count;
    void *buffer;
} rehearsal;

static size_t lay_out(const rn_step *step, void *buffer, size_t offset, rn_span *spans)
{
    for (int k = 0; k < step->operand_count; k++) {
        spans[k] = (rn_span){buffer, offset};
        offset += (size_t)rn_round_up((int64_t)step->operands[k].bytes, RN_STAND_IN_ALIGNMENT);
    }
    return offset;
}

static rn_status rehearse(const void *context)
{
    const rehearsal *r = context;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (size_t i = 0, offset = 0; i < r->count; i++) {
            rn_span spans[RN_GPU_MAX_OPERANDS];
            rn_step step = *r->steps[i];
            offset = lay_out(&step, r->buffer, offset, spans);
            step.spans = spans;
            RN_TRY(step.run(&step, (rn_queue *)r->queue));
        }
    }
    return RN_OK;
}

static rn_status time_rehearsal(rehearsal *r, double *seconds)
{
    size_t bytes = RN_STAND_IN_ALIGNMENT, compiled = 0;
    for (size_t i = 0; i < r->count; i++) {
        rn_span spans[RN_GPU_MAX_OPERANDS];
        const rn_gpu_task *task = rn_gpu_task_of(r->steps[i]);
        bytes = lay_out(r->steps[i], NULL, bytes, spans);
        if (task && !rn_gpu_takes_stand_ins(r->steps[i]))
            return RN_ERR_UNSUPPORTED;
        if (task)
            RN_TRY(rn_programs_build(r->queue, &(rn_program *){task->program}, 1, NULL, &compiled));
    }
    RN_TRY(rn_stand_in_new(r->queue, bytes, RN_FILL_SMALL, &r->buffer));
    return rn_time_work(r->queue, rehearse, r, seconds);
}

/* Steps that read further up also do the work of other nodes. */
static bool reads(const rehearsal *r, const rn_value *value)
{
    for (size_t i = 0; i < r->count; i++)
        for (int k = 0; k < r->steps[i]->operand_count; k++)
            if (r->steps[i]->operands[k].value == value)
                return true;
    return false;
}

/* NaN if the steps cannot be timed, or do more than this node's work. */
static double time_and_drop(rn_draft *draft, const rn_node *node)
{
    rehearsal r = {(rn_gpu_queue *)draft->queue};
    r.steps = rn_draft_steps(draft, &r.count);
    double seconds;
    if (draft->status != RN_OK || !reads(&r, node->in[0]) || time_rehearsal(&r, &seconds) != RN_OK)
        seconds = NAN;
    if (r.buffer)
        r.queue->gpu->driver->free(r.queue->gpu, r.buffer);
    rn_draft_drop(draft);
    return seconds;
}

static rn_hash contest_key(const rn_draft *draft, const rn_node *node, const rn_library_call *call)
{
    rn_hash key = ((const rn_gpu *)draft->device)->compiler;
    rn_text text = {0};
    rn_text_printf(&text, "%s %s %zu %d ", RN_VERSION, call->library->name, call->version,
                   draft->graph->varies);
    rn_node_describe(node, &text);
    rn_hash_add_string(&key, rn_text_string(&text));
    rn_text_free(&text);
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i])
            rn_hash_add_form(&key, node->in[i]);
    rn_hash_add_form(&key, node->out[0]);
    return key;
}

/* The library's steps are drafted before, and none after. */
static uint8_t hold_contest(rn_draft *draft, const rn_node *node, rn_hash key)
{
    rn_gpu_queue *queue = (rn_gpu_queue *)draft->queue;
    double start = rn_now(), theirs = time_and_drop(draft, node);
    bool planned = rn_variant_plan(draft, node) == RN_OK;
    uint8_t winner = !planned || theirs < time_and_drop(draft, node) ? THEIRS : OURS;
    rn_draft_drop(draft);
    rn_winner_remember(queue->gpu, key, winner);
    queue->seconds_tuned += rn_now() - start;
    return winner;
}

rn_status rn_gpu_plan(rn_draft *draft, const rn_node *node)
{
    const rn_gpu_queue *queue = (const rn_gpu_queue *)draft->queue;
    const rn_library_call *call = rn_library_draft(draft, node);
    if (!call)
        return rn_variant_plan(draft, node);
    if (!draft->settings->tune || draft->status != RN_OK)
        return draft->status;

    rn_hash key = contest_key(draft, node, call);
    uint8_t winner = OURS;
    if (!rn_winner_recall(queue->gpu, key, &winner) && rn_has_time_to_tune(queue))
        winner = hold_contest(draft, node, key);
    rn_draft_drop(draft);
    return winner == THEIRS && rn_library_draft(draft, node) ? draft->status
                                                             : rn_variant_plan(draft, node);
}
