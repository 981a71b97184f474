/* program.c: walks the tree of stages, and keeps it bounded. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "plan/stage.h"

/* Stages kept beyond those of the latest run. */
#define SPARE_STAGES 64

/* Stages kept for the other trips of a loop, at most. */
#define MAX_TRIP_STAGES 4096

rn_status rn_program_new(const rn_program_spec *spec, rn_program **out)
{
    if (!(*out = calloc(1, sizeof **out)))
        return rn_out_of_memory();
    (*out)->spec = *spec;
    return RN_OK;
}

void rn_program_free(rn_program *program)
{
    if (!program)
        return;
    while (program->newest) {
        rn_stage *stage = program->newest;
        program->newest = stage->older;
        rn_stage_free(stage);
    }
    for (int i = 0; i < program->register_capacity; i++)
        rn_block_free(rn_main_site(program->spec.engine), &program->blocks[i]);
    free(program->blocks);
    free(program->registers);
    free(program->path);
    free(program->reply);
    free(program);
}

rn_status rn_program_reserve(rn_program *program, int register_count)
{
    size_t old = (size_t)program->register_capacity, capacity = 2 * (size_t)register_count;
    if ((size_t)register_count <= old)
        return RN_OK;
    rn_array *registers = realloc(program->registers, capacity * sizeof *registers);
    if (!registers)
        return rn_out_of_memory();
    program->registers = registers;
    rn_block *blocks = realloc(program->blocks, capacity * sizeof *blocks);
    if (!blocks)
        return rn_out_of_memory();
    memset(blocks + old, 0, (capacity - old) * sizeof *blocks);
    program->blocks = blocks;
    program->register_capacity = (int)capacity;
    return RN_OK;
}

bool rn_program_owns(const rn_program *program, rn_span span, size_t bytes)
{
    const rn_device *device = rn_main_site(program->spec.engine)->device;
    for (int i = 0; i < program->register_capacity; i++)
        if (rn_spans_overlap(device, span, bytes, (rn_span){program->blocks[i].handle},
                             program->blocks[i].capacity))
            return true;
    return false;
}

/* ---- Running a stage ---- */

/* Where a tensor result of the last stage belongs: in its target, over its argument, or nowhere. */
static rn_span span_for_result(const rn_program *program, const rn_stage *stage, int index)
{
    const rn_array *output = stage->results[index].arrays;
    if (program->targets && rn_same_form(output, &program->targets[index]))
        return program->targets[index].span;
    int input = stage->updated[output - stage->outputs];
    int heir = input >= 0 ? program->spec.heirs[index] : -1;
    bool in_place =
        heir >= 0 && rn_span_equal(program->arguments[heir].arrays->span, stage->spans[input]);
    program->spec.engine->overwrites_state |= in_place;
    return in_place ? stage->spans[input] : (rn_span){0};
}

static rn_status place_outputs(rn_program *program, rn_stage *stage)
{
    for (int i = 0; i < stage->output_count; i++)
        stage->outputs[i].span = (rn_span){0};
    for (int i = 0; stage->kind == RN_STAGE_END && i < program->spec.out_count; i++) {
        const rn_argument *result = &stage->results[i];
        if (result->kind == RN_ARGUMENT_TENSOR)
            stage->outputs[result->arrays - stage->outputs].span =
                span_for_result(program, stage, i);
    }
    for (int i = 0; i < stage->output_count; i++) {
        rn_array *output = &stage->outputs[i];
        if (!output->span.buffer) {
            rn_block *block = &program->blocks[stage->first_register + i];
            RN_TRY(rn_block_reserve(rn_main_site(program->spec.engine), block,
                                    rn_array_bytes(output), 0));
            output->span.buffer = block->handle;
        }
        program->registers[stage->first_register + i] = *output;
        stage->spans[stage->read_count + i] = output->span;
    }
    return RN_OK;
}

static rn_status reserve_reply(rn_program *program, size_t size)
{
    if (size > program->reply_capacity) {
        void *reply = realloc(program->reply, size);
        if (!reply)
            return rn_out_of_memory();
        program->reply = reply;
        program->reply_capacity = size;
    }
    program->reply_size = size;
    return RN_OK;
}

static rn_status read_register(rn_program *program, const rn_array *array)
{
    rn_site *site = rn_main_site(program->spec.engine);
    RN_TRY(reserve_reply(program, rn_array_bytes(array)));
    RN_TRY(rn_site_download(site, program->reply, array->span, program->reply_size));
    return rn_site_wait(site);
}

static rn_status run_loop(rn_program *program, const rn_stage *stage)
{
    rn_array *results = program->registers + stage->first_register + stage->output_count;
    int count = rn_repeat_result_count(stage->repeat);
    RN_TRY(rn_repeat_run(stage->repeat, program->registers, stage->operands, results));
    RN_TRY(reserve_reply(program, (size_t)count * sizeof(rn_form)));
    rn_form *forms = program->reply;
    for (int i = 0; i < count; i++) {
        forms[i] = (rn_form){results[i].type, results[i].shape.rank};
        memcpy(forms[i].dims, results[i].shape.dims, (size_t)forms[i].rank * sizeof(int64_t));
    }
    return RN_OK;
}

static rn_status extend_path(rn_program *program, rn_stage *stage)
{
    if (program->path_length == program->path_capacity) {
        size_t capacity = 2 * program->path_capacity + 1;
        rn_stage **path = realloc(program->path, capacity * sizeof stage);
        if (!path)
            return rn_out_of_memory();
        program->path = path;
        program->path_capacity = capacity;
    }
    program->path[program->path_length++] = stage;
    stage->last_run = program->runs;
    return RN_OK;
}

/* Runs the stage and, unless it is the last, works out the key of the next. */
static rn_status run_stage(rn_program *program, rn_stage *stage)
{
    RN_TRY(extend_path(program, stage));
    if (stage->kind == RN_STAGE_END && program->spec.check)
        RN_TRY(program->spec.check(program->spec.context, program->arguments, stage->results));
    for (int i = 0; i < stage->read_count; i++)
        stage->spans[i] = program->registers[stage->reads[i]].span;
    RN_TRY(place_outputs(program, stage));
    if (stage->plan)
        RN_TRY(rn_plan_run(stage->plan, stage->spans, stage->spans + stage->read_count));

    if (stage->kind == RN_STAGE_END)
        return RN_OK;
    RN_TRY(stage->kind == RN_STAGE_LOOP
               ? run_loop(program, stage)
               : read_register(program, &program->registers[stage->operands[0]]));
    program->key = (rn_hash){0};
    rn_hash_add(&program->key, program->reply, program->reply_size);
    return RN_OK;
}

/* ---- The tree ---- */

static rn_stage *last_on_path(const rn_program *program)
{
    return program->path_length ? program->path[program->path_length - 1] : NULL;
}

static rn_stage **children_of(rn_program *program, rn_stage *parent)
{
    return parent ? &parent->children : &program->roots;
}

rn_status rn_stage_new(rn_program *program, rn_stage **out)
{
    rn_stage *stage = *out = calloc(1, sizeof *stage);
    if (!stage)
        return rn_out_of_memory();
    stage->parent = last_on_path(program);
    stage->key = program->key;
    stage->reply.size = stage->parent ? program->reply_size : 0;
    stage->reply.data = rn_arena_copy(&stage->arena, program->reply, stage->reply.size);
    return stage->reply.data ? RN_OK : RN_ERR_MEMORY;
}

void rn_stage_free(rn_stage *stage)
{
    if (!stage)
        return;
    rn_plan_free(stage->plan);
    rn_repeat_free(stage->repeat);
    rn_arena_free(&stage->arena);
    free(stage);
}

rn_status rn_stage_add(rn_program *program, rn_stage *stage)
{
    rn_stage **children = children_of(program, stage->parent);
    stage->sibling = *children;
    *children = stage;
    stage->older = program->newest;
    program->newest = stage;
    program->stage_count++;
    return run_stage(program, stage);
}

/* Drops the leaf that was used longest ago. */
static void evict(rn_program *program)
{
    assert(program->newest);
    rn_stage **oldest = &program->newest;
    for (rn_stage **link = &program->newest; *link; link = &(*link)->older)
        if (!(*link)->children && ((*oldest)->children || (*link)->last_run < (*oldest)->last_run))
            oldest = link;

    rn_stage *stage = *oldest, **link = children_of(program, stage->parent);
    while (*link != stage)
        link = &(*link)->sibling;
    *link = stage->sibling;
    *oldest = stage->older;
    program->stage_count--;
    rn_stage_free(stage);
}

/* A body that slices by the trip's number has other stages on every trip, and needs them all again
 * on the loop's next run. */
static size_t stage_limit(const rn_program *program)
{
    int64_t trips = rn_min_i64(program->most_trips, MAX_TRIP_STAGES);
    int64_t for_trips = rn_min_i64(trips * (int64_t)program->path_length, MAX_TRIP_STAGES);
    return SPARE_STAGES + 2 * program->path_length + (size_t)for_trips;
}

static rn_status trace_and_trim(rn_program *program)
{
    rn_status status = rn_program_trace(program);
    size_t limit = stage_limit(program);
    if (program->stage_count > limit)
        RN_TRY(rn_site_wait(rn_main_site(program->spec.engine)));
    while (program->stage_count > limit)
        evict(program);
    return status;
}

static rn_status load_arguments(rn_program *program, const rn_argument *in)
{
    int count = 0;
    program->key = (rn_hash){0};
    for (const rn_argument *argument = in; argument < in + program->spec.in_count; argument++) {
        RN_TRY(rn_program_reserve(program, count + argument->count));
        rn_hash_add_int(&program->key,
                        (int64_t)argument->count << 16 | argument->type << 8 | argument->kind);
        for (int i = 0; i < argument->count; i++) {
            const rn_shape *shape = &argument->arrays[i].shape;
            rn_hash_add(&program->key, shape->dims, (size_t)shape->rank * sizeof shape->dims[0]);
            program->registers[count++] = argument->arrays[i];
        }
    }
    return RN_OK;
}

rn_status rn_program_run(rn_program *program, const rn_argument *in, const rn_array *targets,
                         const rn_argument **out)
{
    program->runs++;
    program->arguments = in;
    program->targets = targets;
    program->path_length = 0;
    RN_TRY(load_arguments(program, in));

    rn_stage *stage = NULL;
    do {
        stage = *children_of(program, stage);
        while (stage && !rn_hash_equal(stage->key, program->key))
            stage = stage->sibling;
        RN_TRY(stage ? run_stage(program, stage) : trace_and_trim(program));
        stage = program->path[program->path_length - 1];
    } while (stage->kind != RN_STAGE_END);
    *out = stage->results;
    return RN_OK;
}

void rn_program_visit_plans(const rn_program *program,
                            void (*visit)(void *context, const rn_plan *plan), void *context)
{
    for (size_t i = 0; i < program->path_length; i++) {
        const rn_stage *stage = program->path[i];
        if (stage->plan)
            visit(context, stage->plan);
        if (stage->repeat)
            rn_program_visit_plans(rn_repeat_program(stage->repeat), visit, context);
    }
}
