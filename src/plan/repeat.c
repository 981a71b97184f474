/* repeat.c: runs a loop by running the program of its body once for each trip.
 *
 * The body's arguments are the trip's number, the carried values and the invariant ones that are
 * not constant. Its results are the condition, the carried values and the collected ones. */
#include <stdlib.h>

#include "graph/edit.h"
#include "plan/stage.h"

struct rn_repeat {
    rn_graph kept;            /* the constant invariants; its arena holds the arrays below */
    rn_repetition repetition; /* its `in` has those constants, `from_argument` or NULL */
    bool has_limit, has_enter;
    rn_engine *engine;
    rn_program *program;

    int argument_count;
    rn_array *arrays; /* of the arguments */
    rn_argument *arguments;
    rn_block *blocks; /* the trip's number, then the results */
    int64_t trip;
};

int rn_repeat_operands(const rn_loop *loop, rn_value **out)
{
    int count = 0;
    if (loop->limit)
        out[count++] = loop->limit;
    if (loop->enter)
        out[count++] = loop->enter;
    for (int i = 0; i < loop->carried_count + loop->invariant_count; i++)
        if (i < loop->carried_count || (loop->in[i] && !loop->in[i]->constant))
            out[count++] = loop->in[i];
    return count;
}

int rn_repeat_result_count(const rn_repeat *repeat)
{
    return repeat->repetition.loop.carried_count + repeat->repetition.loop.collected_count;
}

const rn_program *rn_repeat_program(const rn_repeat *repeat)
{
    return repeat->program;
}

/* Stands in the kept `in` for a value that arrives as an argument. */
static rn_value from_argument;

static void lower_body(rn_lowering *lowering, const void *context, rn_value *const *in,
                       rn_value **out)
{
    const rn_repeat *repeat = context;
    const rn_loop *loop = &repeat->repetition.loop;
    rn_builder *b = &lowering->b;
    int count = loop->carried_count + loop->invariant_count;
    rn_value **values = RN_NEW(b, rn_value *, count);
    rn_value **copies = RN_NEW(b, rn_value *, repeat->kept.value_count);
    for (int i = 0, next = 1; i < count; i++) {
        if (loop->in[i] == &from_argument)
            values[i] = in[next++];
        else if (loop->in[i])
            values[i] = rn_graph_import(b, loop->in[i], copies);
    }
    rn_lower_trip(lowering, &repeat->repetition, in[0], values, out);
}

typedef struct {
    rn_repeat *repeat;
    rn_value **copies;
} keeping;

/* The outer graph goes when its trace ends, but the body may be lowered again at any later run. */
static void keep_constants(rn_builder *b, void *context)
{
    const keeping *k = context;
    rn_repeat *repeat = k->repeat;
    rn_loop *loop = &repeat->repetition.loop;
    int count = loop->carried_count + loop->invariant_count;
    rn_value **in = RN_NEW(b, rn_value *, count);
    repeat->argument_count = 1;
    for (int i = 0; i < count; i++) {
        if (i < loop->carried_count || (loop->in[i] && !loop->in[i]->constant)) {
            in[i] = &from_argument;
            repeat->argument_count++;
        } else if (loop->in[i]) {
            in[i] = rn_graph_import(b, loop->in[i], k->copies);
        }
    }
    loop->in = in;
    loop->limit = loop->enter = NULL;
    repeat->arrays = RN_NEW(b, rn_array, repeat->argument_count);
    repeat->arguments = RN_NEW(b, rn_argument, repeat->argument_count);
    repeat->blocks = RN_NEW(b, rn_block, 1 + rn_repeat_result_count(repeat));
}

rn_status rn_repeat_new(const rn_program_spec *spec, const rn_graph *outer, rn_value **copies,
                        const rn_repetition *repetition, rn_repeat **out)
{
    rn_repeat *repeat = *out = calloc(1, sizeof *repeat);
    if (!repeat)
        return rn_out_of_memory();
    repeat->repetition = *repetition;
    repeat->has_limit = repetition->loop.limit;
    repeat->has_enter = repetition->loop.enter;
    repeat->engine = spec->engine;
    repeat->kept.arena.limits = outer->arena.limits;
    RN_TRY(rn_build(&(rn_builder){.graph = &repeat->kept}, keep_constants,
                    &(keeping){repeat, copies}));

    rn_program_spec body = {spec->engine,
                            spec->model,
                            lower_body,
                            repeat,
                            repeat->argument_count,
                            1 + rn_repeat_result_count(repeat),
                            outer->varies};
    return rn_program_new(&body, &repeat->program);
}

void rn_repeat_free(rn_repeat *repeat)
{
    if (!repeat)
        return;
    rn_program_free(repeat->program);
    for (int i = 0; repeat->blocks && i <= rn_repeat_result_count(repeat); i++)
        rn_block_free(rn_main_site(repeat->engine), &repeat->blocks[i]);
    rn_graph_free(&repeat->kept);
    free(repeat);
}

static rn_status read_number(rn_site *site, const rn_array *array, int64_t *number)
{
    union {
        int64_t integer;
        double real;
    } element;
    if (array->type == RN_C64)
        return rn_fail(RN_ERR_MODEL, "a loop's limit or condition is complex");
    RN_TRY(rn_site_download(site, &element, array->span, rn_type_size(array->type)));
    RN_TRY(rn_site_wait(site));
    *number = rn_load_int(array->type, &element, 0);
    return RN_OK;
}

/* The body's results last only until its next run, so each is copied to a block of our own. */
static rn_status carry(rn_site *site, rn_block *block, const rn_array *result, rn_array *kept)
{
    RN_TRY(rn_block_reserve(site, block, rn_array_bytes(result), 0));
    *kept = (rn_array){result->type, result->shape, {block->handle}};
    return rn_site_copy(site, kept->span, result->span, rn_array_bytes(result));
}

static rn_status collect(rn_site *site, rn_block *block, const rn_array *result, int64_t trip,
                         rn_array *stack)
{
    rn_array grown = {result->type, {result->shape.rank + 1, {trip}}};
    if (grown.shape.rank > RN_MAX_RANK)
        return rn_fail(RN_ERR_UNSUPPORTED, "a loop collects tensors of rank %d",
                       result->shape.rank);
    for (int i = 0; i < result->shape.rank; i++)
        grown.shape.dims[i + 1] = result->shape.dims[i];
    if (trip > 0 && !rn_same_form(&grown, stack))
        return rn_fail(RN_ERR_MODEL, "a collected value changes its type or shape between trips");

    size_t used = rn_array_bytes(&grown), bytes = rn_array_bytes(result);
    grown.shape.dims[0]++;
    if (!rn_shape_is_valid(&grown.shape) || bytes > SIZE_MAX / 2 - used)
        return rn_fail(RN_ERR_MEMORY, "a loop collects too much");
    RN_TRY(rn_block_reserve(site, block, used + bytes, used));
    grown.span.buffer = block->handle;
    *stack = grown;
    return rn_site_copy(site, (rn_span){block->handle, used}, result->span, bytes);
}

/* Sets *go to whether the body asks for another trip. */
static rn_status make_trip(rn_repeat *repeat, rn_array *results, int64_t *go)
{
    rn_site *site = rn_main_site(repeat->engine);
    int carried = repeat->repetition.loop.carried_count;
    RN_TRY(rn_poll(&repeat->engine->settings.cancellation));
    RN_TRY(rn_limit_check(site->limits, RN_LIMIT_TRIPS, (double)++repeat->engine->trips,
                          "the run's loops make"));
    RN_TRY(rn_site_upload(site, repeat->arrays[0].span, &repeat->trip, sizeof repeat->trip));
    for (int i = 0; i < repeat->argument_count; i++)
        repeat->arguments[i] = rn_tensor_argument(&repeat->arrays[i]);

    const rn_argument *out;
    repeat->program->most_trips = rn_max_i64(repeat->program->most_trips, repeat->trip + 1);
    RN_TRY(rn_program_run(repeat->program, repeat->arguments, NULL, &out));
    for (int i = 0; i < rn_repeat_result_count(repeat); i++) {
        rn_block *block = &repeat->blocks[1 + i];
        RN_TRY(i < carried ? carry(site, block, out[1 + i].arrays, &repeat->arrays[1 + i])
                           : collect(site, block, out[1 + i].arrays, repeat->trip, &results[i]));
    }
    /* Either way we wait: the upload reads `trip`, which is about to change. */
    return out[0].count ? read_number(site, out[0].arrays, go) : rn_site_wait(site);
}

rn_status rn_repeat_run(rn_repeat *repeat, const rn_array *registers, const int *operands,
                        rn_array *results)
{
    rn_site *site = rn_main_site(repeat->engine);
    int64_t limit = INT64_MAX, go = 1;
    if (repeat->has_limit)
        RN_TRY(read_number(site, &registers[*operands++], &limit));
    if (repeat->has_enter)
        RN_TRY(read_number(site, &registers[*operands++], &go));

    RN_TRY(rn_block_reserve(site, &repeat->blocks[0], sizeof repeat->trip, 0));
    repeat->arrays[0] = (rn_array){RN_I64, RN_SCALAR_SHAPE, {repeat->blocks[0].handle}};
    for (int i = 1; i < repeat->argument_count; i++)
        repeat->arrays[i] = registers[*operands++];
    for (int i = 0; i < rn_repeat_result_count(repeat); i++)
        results[i] = (rn_array){RN_TYPE_UNKNOWN};

    /* The first trip reads the same memory as the others, so that one recording serves them all. */
    for (int i = 1; i <= repeat->repetition.loop.carried_count; i++) {
        rn_array initial = repeat->arrays[i];
        RN_TRY(carry(site, &repeat->blocks[i], &initial, &repeat->arrays[i]));
    }

    for (repeat->trip = 0; repeat->trip < limit && go; repeat->trip++)
        RN_TRY(make_trip(repeat, results, &go));
    for (int i = 0; i < repeat->repetition.loop.carried_count; i++)
        results[i] = repeat->arrays[1 + i];
    return RN_OK;
}
