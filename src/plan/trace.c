/* trace.c: lowers a program, and cuts its graph into stages wherever lowering needs numbers.
 *
 * A trace always starts at the beginning. Lowering is deterministic, so it makes the same cuts as
 * the stages that have just been run, and gets their replies without running anything. Only from
 * the first new cut on does it build stages. */
#include <limits.h>

#include "base/table.h"
#include "graph/edit.h"
#include "graph/walk.h"
#include "plan/stage.h"

typedef struct {
    rn_value **items;
    int count;
} value_list;

typedef struct {
    const rn_value *value; /* the table's key */
    int index;
} registration;

typedef struct {
    rn_lowering lowering; /* first, so that a builder leads back here */
    rn_program *program;
    const rn_program_spec *spec;
    const rn_argument *arguments;

    value_list registers;  /* the value in each */
    rn_table registered;   /* the reverse */
    int first_new;         /* the first register of the stage being cut */
    size_t cuts, replayed; /* made so far; whose stages exist already */

    /* Under construction; released if the trace fails. */
    rn_stage *stage;
    rn_graph stage_graph;

    rn_value **copies; /* for rn_graph_import; all NULL between its uses */
    int copy_capacity;
} tracer;

/* The first, if the value has several; NULL if it has none. */
static const registration *find_register(const tracer *t, const rn_value *value)
{
    return rn_table_get(&t->registered, &value, sizeof value);
}

static void add_register(tracer *t, rn_value *value)
{
    rn_builder *b = &t->lowering.b;
    registration *entry = RN_NEW(b, registration, 1);
    *entry = (registration){value, t->registers.count};
    t->registers.items = rn_grow(b, t->registers.items, (size_t)t->registers.count, sizeof value);
    t->registers.items[t->registers.count++] = value;
    if (!find_register(t, value))
        rn_check(b, rn_table_put(&t->registered, &entry->value, sizeof entry->value, entry));
}

/* The register of a value; one that has none becomes an output of the stage being cut. */
static int export(tracer *t, rn_value *value)
{
    const registration *entry = find_register(t, value);
    if (entry)
        return entry->index;
    add_register(t, value);
    return t->registers.count - 1;
}

static void export_live(void *context, rn_value *value)
{
    if (!value->constant)
        export(context, value);
}

static void *stage_array(tracer *t, int count, size_t size)
{
    void *array = rn_arena_alloc(&t->stage->arena, (size_t)count, size);
    rn_check(&t->lowering.b, array ? RN_OK : RN_ERR_MEMORY);
    return array;
}

typedef struct {
    tracer *t;
    rn_builder *b; /* of the stage's graph */
    int *reads;    /* the register of each of its inputs */
} extraction;

/* An earlier register becomes an input when the walk first reaches it. A long unrolled loop leaves
 * thousands of them, of which each stage reads a few. */
static bool is_extracted(void *context, const rn_value *value)
{
    extraction *e = context;
    rn_value **copy = &e->t->copies[value->id];
    if (*copy || value->constant)
        return true;
    const registration *entry = find_register(e->t, value);
    if (!entry || entry->index >= e->t->first_new)
        return false;
    int count = e->b->graph->input_count;
    e->reads = rn_grow(e->b, e->reads, (size_t)count, sizeof(int));
    e->reads[count] = entry->index;
    *copy = rn_input(e->b, value->type, value->shape);
    return true;
}

static rn_status extract_value(void *context, rn_value *value)
{
    const extraction *e = context;
    rn_graph_import(e->b, value, e->t->copies);
    return RN_OK;
}

/* Builds the stage's own graph: from the earlier registers to the new ones. */
static void extract(rn_builder *b, void *context)
{
    tracer *t = context;
    rn_graph *graph = b->graph;
    extraction e = {t, b};
    graph->output_count = t->stage->output_count;
    graph->outputs = RN_NEW(b, rn_value *, graph->output_count);
    for (int i = 0; i < graph->output_count; i++) {
        const rn_value *value = t->registers.items[t->first_new + i];
        rn_check(b, rn_walk(value, &(rn_visitor){is_extracted, extract_value, &e}, &graph->arena));
        graph->outputs[i] = rn_graph_import(b, value, t->copies);
    }
    rn_graph_tidy(b);

    t->stage->read_count = graph->input_count;
    t->stage->reads =
        rn_arena_copy(&t->stage->arena, e.reads, (size_t)graph->input_count * sizeof(int));
    rn_check(b, t->stage->reads ? RN_OK : RN_ERR_MEMORY);
}

static void cover_copies(tracer *t)
{
    rn_builder *b = &t->lowering.b;
    if (t->copy_capacity < b->graph->value_count) {
        t->copy_capacity =
            (int)rn_min_i64(2 * (int64_t)t->copy_capacity + b->graph->value_count, INT_MAX);
        t->copies = RN_NEW(b, rn_value *, t->copy_capacity);
    }
}

static bool has_no_copy(void *copies, const rn_value *value)
{
    return !((rn_value **)copies)[value->id];
}

static rn_status forget_copy(void *context, rn_value *value)
{
    rn_value **copies = context;
    copies[value->id] = NULL;
    for (int i = 0; value->producer && i < value->producer->out_count; i++)
        copies[value->producer->out[i]->id] = NULL;
    return RN_OK;
}

/* Clears only what importing these values has set, or many stages would take quadratic time. */
static void forget_copies(tracer *t, rn_value *const *values, int count)
{
    rn_builder *b = &t->lowering.b;
    rn_visitor visitor = {has_no_copy, forget_copy, t->copies};
    for (int i = 0; i < count; i++)
        if (values[i])
            rn_check(b, rn_walk(values[i], &visitor, &b->graph->arena));
}

static void plan_stage(tracer *t)
{
    rn_builder *b = &t->lowering.b;
    t->stage_graph.varies = b->graph->varies;
    t->stage_graph.arena.limits = b->graph->arena.limits;
    cover_copies(t);
    rn_check(b, rn_build(&(rn_builder){.graph = &t->stage_graph}, extract, t));
    forget_copies(t, t->registers.items + t->first_new, t->stage->output_count);
    rn_check(b, rn_plan_new(t->spec->engine, &t->stage_graph, &t->stage->plan));
}

static void plan_loop(tracer *t, const rn_repetition *repetition)
{
    rn_builder *b = &t->lowering.b;
    const rn_loop *loop = &repetition->loop;
    cover_copies(t);
    rn_check(b, rn_repeat_new(t->spec, b->graph, t->copies, repetition, &t->stage->repeat));
    forget_copies(t, loop->in, loop->carried_count + loop->invariant_count);
}

/* Starts t->stage, which computes the registers from t->first_new on. */
static rn_stage *begin_stage(tracer *t, rn_stage_kind kind)
{
    rn_check(&t->lowering.b, rn_stage_new(t->program, &t->stage));
    rn_stage *stage = t->stage;
    stage->kind = kind;
    stage->first_register = t->first_new;
    stage->output_count = t->registers.count - t->first_new;
    stage->outputs = stage_array(t, stage->output_count, sizeof(rn_array));
    for (int i = 0; i < stage->output_count; i++) {
        const rn_value *value = t->registers.items[t->first_new + i];
        stage->outputs[i] = (rn_array){value->type, value->shape};
    }
    if (stage->output_count > 0)
        plan_stage(t);
    stage->spans = stage_array(t, stage->read_count + stage->output_count, sizeof(rn_span));
    return stage;
}

static void finish_stage(tracer *t)
{
    rn_builder *b = &t->lowering.b;
    rn_stage *stage = t->stage;
    int loop_results = stage->repeat ? rn_repeat_result_count(stage->repeat) : 0;
    rn_check(b, rn_program_reserve(t->program, t->registers.count + loop_results));
    t->stage = NULL;
    rn_check(b, rn_stage_add(t->program, stage));
}

/* Ends a stage that reads `operands` (or with a repetition, loops over them); returns its reply. */
static const void *cut(tracer *t, rn_value *const *operands, int count,
                       const rn_repetition *repetition)
{
    rn_builder *b = &t->lowering.b;
    rn_program *program = t->program;
    t->first_new = t->registers.count;
    for (int i = 0; i < count; i++)
        export(t, operands[i]);
    if (repetition || t->registers.count > t->first_new) /* else there is nothing to run yet */
        rn_lowering_live(&t->lowering, export_live, t);

    size_t index = t->cuts++;
    if (index + 1 < t->replayed)
        return program->path[index + 1]->reply.data;
    if (index >= t->replayed) {
        rn_stage *stage = begin_stage(t, repetition ? RN_STAGE_LOOP : RN_STAGE_READ);
        stage->operands = stage_array(t, count, sizeof(int));
        for (int i = 0; i < count; i++)
            stage->operands[i] = export(t, operands[i]);
        if (repetition)
            plan_loop(t, repetition);
        finish_stage(t);
    }
    const void *reply = rn_arena_copy(&b->graph->arena, program->reply, program->reply_size);
    rn_check(b, reply ? RN_OK : RN_ERR_MEMORY);
    return reply;
}

static const void *resolve(rn_builder *b, rn_value *value)
{
    const void *reply = cut((tracer *)b, &value, 1, NULL);
    b->graph->varies |= value->type != RN_BOOL; /* numbers decide extents; a bool only a branch */
    return reply;
}

static bool repeat(rn_lowering *lowering, const rn_repetition *repetition, rn_value **out)
{
    rn_builder *b = &lowering->b;
    const rn_loop *loop = &repetition->loop;
    rn_value **operands = RN_NEW(b, rn_value *, 2 + loop->carried_count + loop->invariant_count);
    const rn_form *forms =
        cut((tracer *)b, operands, rn_repeat_operands(loop, operands), repetition);
    b->graph->varies |= !loop->limit || !loop->limit->constant || loop->enter;

    bool made_trips = true;
    for (int i = 0; i < loop->carried_count + loop->collected_count; i++) {
        bool is_set = forms[i].type != RN_TYPE_UNKNOWN;
        made_trips &= is_set;
        out[i] = rn_input(b, is_set ? (rn_type)forms[i].type : RN_BOOL,
                          rn_check_shape(b, forms[i].dims, forms[i].rank));
        add_register((tracer *)b, out[i]);
    }
    return made_trips;
}

static rn_value *receive(tracer *t, const rn_argument *argument)
{
    rn_builder *b = &t->lowering.b;
    if (argument->kind == RN_ARGUMENT_NOTHING)
        return rn_nothing(b);
    rn_value **items = RN_NEW(b, rn_value *, argument->count);
    for (int i = 0; i < argument->count; i++) {
        items[i] = rn_input(b, argument->arrays[i].type, argument->arrays[i].shape);
        add_register(t, items[i]);
    }
    return argument->kind == RN_ARGUMENT_TENSOR
               ? items[0]
               : rn_sequence(b, argument->type, items, argument->count);
}

/* Gives each tensor of a result a new register, even if it has one: results must not alias. */
static rn_argument send(tracer *t, rn_value *value)
{
    if (!value || rn_is_nothing(value))
        return (rn_argument){RN_ARGUMENT_NOTHING};
    rn_argument result = {RN_ARGUMENT_TENSOR, value->type, 1};
    rn_value *const *items = &value;
    if (rn_is_sequence(value)) {
        result.kind = RN_ARGUMENT_SEQUENCE;
        items = rn_sequence_items(&t->lowering.b, value, &result.count);
    }
    for (int i = 0; i < result.count; i++)
        add_register(t, items[i]);
    return result;
}

static void end(tracer *t, rn_value *const *out)
{
    int count = t->spec->out_count;
    rn_argument *results = RN_NEW(&t->lowering.b, rn_argument, count);
    t->first_new = t->registers.count;
    for (int i = 0; i < count; i++)
        results[i] = send(t, out[i]);

    rn_stage *stage = begin_stage(t, RN_STAGE_END);
    stage->results = stage_array(t, count, sizeof(rn_argument));
    const rn_array *next = stage->outputs;
    for (int i = 0; i < count; i++) {
        stage->results[i] = results[i];
        stage->results[i].arrays = next;
        next += results[i].count;
    }
    stage->updated = stage_array(t, stage->output_count, sizeof(int));
    for (int i = 0; i < stage->output_count; i++)
        stage->updated[i] = t->spec->heirs ? rn_plan_updated_input(stage->plan, i) : -1;
    finish_stage(t);
}

static void trace(rn_builder *b, void *context)
{
    tracer *t = context;
    rn_lowering_start(&t->lowering);
    rn_value **in = RN_NEW(b, rn_value *, t->spec->in_count);
    rn_value **out = RN_NEW(b, rn_value *, t->spec->out_count);
    for (int i = 0; i < t->spec->in_count; i++)
        in[i] = receive(t, &t->arguments[i]);
    t->spec->body(&t->lowering, t->spec->context, in, out);
    if (t->program) {
        end(t, out);
        return;
    }
    for (int i = 0; i < t->spec->out_count; i++)
        if (!out[i] || rn_is_nothing(out[i]) || rn_is_sequence(out[i]))
            rn_refuse(b, "a result is no tensor");
    b->graph->outputs = out;
    b->graph->output_count = t->spec->out_count;
}

static rn_status run_tracer(tracer *t)
{
    t->lowering.model = t->spec->model;
    t->lowering.cancellation = t->spec->engine->settings.cancellation;
    rn_status status = rn_build(&t->lowering.b, trace, t);
    rn_table_free(&t->registered);
    rn_stage_free(t->stage);
    rn_graph_free(&t->stage_graph);
    return status;
}

rn_status rn_program_trace(rn_program *program)
{
    rn_graph graph = {.varies = program->spec.varies};
    tracer t = {
        .lowering = {.b = {.graph = &graph, .resolve = resolve}, .repeat = repeat},
        .program = program,
        .spec = &program->spec,
        .arguments = program->arguments,
        .replayed = program->path_length,
    };
    rn_status status = run_tracer(&t);
    rn_graph_free(&graph);
    return status;
}

rn_status rn_lower_whole(const rn_program_spec *spec, const rn_argument *in, rn_graph *graph)
{
    return run_tracer(
        &(tracer){.lowering = {.b = {.graph = graph}}, .spec = spec, .arguments = in});
}

void rn_program_sketch(const rn_program *program, const rn_argument *in, rn_graph *graph)
{
    (void)rn_lower_whole(&program->spec, in, graph); /* a real fault shows in the run */
}
