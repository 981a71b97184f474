/* verify.c: the reference for a node is the graph between what its steps read and what they write,
 * with the tensors that they read turned into constants, and folded. */
#include "plan/verify.h"

#include <math.h>
#include <string.h>

#include "graph/edit.h"
#include "plan/strips.h"

/* Floats are compared relative to the tensor's largest magnitude. The limits leave room for another
 * order of summation and for fast convolution, and in halves for the rounding of weights too. */
#define FLOAT_TOLERANCE 1e-3
#define HALF_TOLERANCE 2e-2

typedef struct {
    rn_plan *plan;
    rn_site *site;
    rn_step *const *steps;
    size_t count;
} trial;

static void *download(rn_builder *b, const trial *t, const rn_step *step, int operand)
{
    size_t bytes = step->operands[operand].bytes;
    void *data = rn_new(b, 1, bytes);
    rn_check(b, rn_site_download(t->site, data, step->spans[operand], bytes));
    rn_check(b, rn_site_wait(t->site));
    return data;
}

static double largest_finite(const rn_value *value, const void *data)
{
    double largest = 0;
    for (int64_t i = 0; i < rn_count(value); i++) {
        double magnitude = fabs(rn_load_float(value->type, data, i));
        if (isfinite(magnitude) && magnitude > largest)
            largest = magnitude;
    }
    return largest;
}

static double float_error(const rn_value *value, const void *got, const void *wanted)
{
    double worst = 0;
    for (int64_t i = 0; i < rn_count(value); i++) {
        double x = rn_load_float(value->type, got, i), y = rn_load_float(value->type, wanted, i);
        if (x != y && !(isnan(x) && isnan(y)))
            worst = isfinite(x - y) ? fmax(worst, fabs(x - y)) : INFINITY;
    }
    double scale = largest_finite(value, wanted);
    return scale > 0 ? worst / scale : worst;
}

static double integer_error(const rn_value *value, const void *got, const void *wanted)
{
    double worst = 0;
    for (int64_t i = 0; i < rn_count(value); i++) {
        int64_t x = rn_load_int(value->type, got, i), y = rn_load_int(value->type, wanted, i);
        if (x != y)
            worst = fmax(worst, fmax(1, fabs((double)x - (double)y)));
    }
    return worst;
}

static bool touches_halves(const trial *t, const rn_node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && rn_type_is_float(node->in[i]->type) &&
            rn_type_bits(node->in[i]->type) < 32)
            return true;
    return t->plan->engine->settings.half || rn_type_bits(node->out[0]->type) < 32;
}

static bool rounds_to_int8(const rn_step *step)
{
    return strcmp(step->info.kernel, RN_STRIP_INT8_KERNEL) == 0;
}

static void judge(const trial *t, const rn_value *value, const void *got, const void *wanted)
{
    rn_value parts = *value;
    if (value->type == RN_C64)
        parts = (rn_value){RN_F32, RN_SHAPE(2 * rn_count(value))};
    rn_step *last = t->steps[t->count - 1];
    bool is_float = rn_type_is_float(parts.type);
    double error = is_float ? float_error(&parts, got, wanted) : integer_error(&parts, got, wanted);
    bool is_coarse = touches_halves(t, last->node) || rounds_to_int8(last);
    double tolerance = !is_float ? 0 : is_coarse ? HALF_TOLERANCE : FLOAT_TOLERANCE;
    if (error - tolerance > last->info.error - last->info.tolerance) {
        last->info.error = error;
        last->info.tolerance = tolerance;
    }
}

/* Several steps may each write a part of `value`; any of them knows where all of it is. */
static void check_output(rn_builder *b, const trial *t, const rn_value *value, rn_value **copies)
{
    for (size_t i = 0; i < t->count; i++) {
        for (int k = 0; k < t->steps[i]->operand_count; k++) {
            if (t->steps[i]->operands[k].value == value) {
                const void *wanted = rn_read(b, rn_graph_import(b, value, copies));
                judge(t, value, download(b, t, t->steps[i], k), wanted);
                return;
            }
        }
    }
}

static void run_and_compare(rn_builder *b, void *context)
{
    const trial *t = context;
    const rn_node *node = t->steps[0]->node;
    rn_value **copies = RN_NEW(b, rn_value *, t->plan->graph.value_count);
    for (size_t i = 0; i < t->count; i++) {
        const rn_step *step = t->steps[i];
        for (int k = 0; k < step->operand_count; k++) {
            const rn_value *value = step->operands[k].value;
            if (step->operands[k].access != RN_ACCESS_READ || value->producer == node)
                continue;
            void *data = download(b, t, step, k);
            if (value == node->in[0] && rounds_to_int8(step)) /* as the model allows */
                rn_strip_round_rows(node, data);
            copies[value->id] = rn_constant(b, value->type, value->shape, data);
        }
        rn_check(b, step->run(step, t->site->queue));
    }

    rn_step_info *verdict = &t->steps[t->count - 1]->info;
    verdict->error = 0;
    verdict->tolerance = INFINITY;
    for (int i = 0; i < node->out_count; i++)
        check_output(b, t, node->out[i], copies);
}

rn_status rn_run_verified(rn_plan *plan, rn_site *site, rn_step *const *steps, size_t count)
{
    rn_graph scratch = {0};
    rn_status status = rn_build(&(rn_builder){.graph = &scratch}, run_and_compare,
                                &(trial){plan, site, steps, count});
    rn_graph_free(&scratch);
    return status;
}
