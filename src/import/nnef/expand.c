/* expand.c: evaluates statements and expressions. */
#include "import/nnef/expand.h"

#include <math.h>
#include <string.h>

/* So many expressions and fragments within each other take the stack of a level of subgraphs. */
#define DEPTH_PER_LEVEL 6

/* Of arrays in an argument, which bounds the stack while lowering. */
#define MAX_ARGUMENT_DEPTH 16

/* A step stands for some 16 bytes. Text that expands nothing always fits. */
#define STEPS_PER_BYTE 16
#define STEPS_PER_NODE 32

typedef rn_nnef_syntax syntax;
typedef rn_nnef_term term;

void rn_nnef_spend(rn_nnef_expander *e, int64_t steps)
{
    if (steps > e->budget)
        rn_refuse(e->b, "the fragments and expressions expand to too much; to allow more, set the "
                        "option 'limits' to nodes=N");
    e->budget -= steps;
}

term rn_nnef_new_array(rn_nnef_expander *e, int64_t count, term **items)
{
    rn_nnef_spend(e, count);
    *items = RN_NEW(e->b, term, count);
    return (term){RN_NNEF_ARRAY, (int)count, .items = *items};
}

/* ---- Nodes ---- */

static void *grow(rn_nnef_expander *e, void *items, int count, size_t size)
{
    return rn_nnef_kept(e->reader,
                        rn_arena_grow(&e->reader->model->arena, items, (size_t)count, size));
}

int rn_nnef_new_value(rn_nnef_expander *e)
{
    rn_model *model = e->reader->model;
    rn_nnef_spend(e, STEPS_PER_NODE / 2);
    model->values = grow(e, model->values, model->value_count, sizeof *model->values);
    model->values[model->value_count].port.rank = -1;
    return model->value_count++;
}

/* Copies terms into the model, and makes each tensor among them an input of the node. */
static const term *keep_arguments(rn_nnef_expander *e, rn_source_node *node, const term *terms,
                                  int count, int depth)
{
    if (depth > MAX_ARGUMENT_DEPTH)
        rn_refuse(e->b, "arrays nest more than %d deep", MAX_ARGUMENT_DEPTH);
    rn_nnef_spend(e, count);
    term *kept = RN_NNEF_KEEP(e->reader, term, count);
    for (int i = 0; i < count; i++) {
        kept[i] = terms[i];
        if (rn_nnef_is_list(&terms[i]))
            kept[i].items = keep_arguments(e, node, terms[i].items, terms[i].count, depth + 1);
        if (terms[i].kind == RN_NNEF_TENSOR) {
            int *inputs = grow(e, (void *)node->inputs, node->input_count, sizeof(int));
            kept[i].tensor = node->input_count++;
            inputs[kept[i].tensor] = terms[i].tensor;
            node->inputs = inputs;
        }
    }
    return kept;
}

static rn_source_node *add_node(rn_nnef_expander *e, const char *op, int result_count)
{
    rn_nnef_spend(e, STEPS_PER_NODE);
    rn_source_graph *graph = e->graph;
    rn_check(e->b, rn_model_check_nodes(e->reader->model, graph->node_count + 1));
    graph->nodes = grow(e, graph->nodes, graph->node_count, sizeof *graph->nodes);
    int *outputs = RN_NNEF_KEEP(e->reader, int, result_count);
    for (int i = 0; i < result_count; i++)
        outputs[i] = rn_nnef_new_value(e);
    rn_source_node *node = &graph->nodes[graph->node_count++];
    *node = (rn_source_node){e->statement, op, .outputs = outputs, .output_count = result_count};
    return node;
}

rn_source_node *rn_nnef_emit(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                             const term *arguments, rn_type generic, int result_count)
{
    const char *name = callee->name->text;
    rn_source_node *node = add_node(e, name + (*name == '_'), result_count);
    const char **parameters = RN_NNEF_KEEP(e->reader, const char *, callee->parameter_count);
    const char **parameter = parameters;
    for (const syntax *s = callee->parameters; s; s = s->next)
        *parameter++ = s->name->text;

    rn_nnef_invocation *invocation = RN_NNEF_KEEP(e->reader, rn_nnef_invocation, 1);
    *invocation = (rn_nnef_invocation){
        callee->op, parameters, keep_arguments(e, node, arguments, callee->parameter_count, 0),
        generic, e->is_tract};
    node->detail = invocation;
    return node;
}

term rn_nnef_results(rn_nnef_expander *e, const rn_source_node *node)
{
    term *items, array = rn_nnef_new_array(e, node->output_count, &items);
    for (int i = 0; i < node->output_count; i++)
        items[i] = rn_nnef_tensor_term(node->outputs[i]);
    return array;
}

int rn_nnef_value_of(rn_nnef_expander *e, term t)
{
    return (t.kind == RN_NNEF_TENSOR ? t : rn_nnef_apply(e, "copy", &t)).tensor;
}

/* ---- Names ---- */

static rn_nnef_binding *bind_name(rn_nnef_expander *e, rn_nnef_name *name, term t)
{
    rn_nnef_spend(e, 4);
    rn_nnef_binding *binding = RN_NEW(e->b, rn_nnef_binding, 1);
    *binding = (rn_nnef_binding){name, t, RN_ABSENT, e->frame, name->binding, e->bindings};
    return e->bindings = name->binding = binding;
}

static void unbind_until(rn_nnef_expander *e, const rn_nnef_binding *kept)
{
    for (; e->bindings != kept; e->bindings = e->bindings->older)
        e->bindings->name->binding = e->bindings->hidden;
}

static const rn_nnef_binding *visible(const rn_nnef_expander *e, const rn_nnef_name *name)
{
    return name->binding && name->binding->frame == e->frame ? name->binding : NULL;
}

static term look_up(rn_nnef_expander *e, rn_nnef_name *name)
{
    if (visible(e, name))
        return name->binding->term;
    if (name->is_symbol)
        return rn_nnef_symbol(e, name);
    bool is_infinity = !strcmp(name->text, "inf");
    rn_require(e->b, is_infinity || !strcmp(name->text, "NaN"), "'%s' is not defined", name->text);
    return (term){RN_NNEF_REAL, .real = is_infinity ? INFINITY : NAN};
}

/* A tensor of the graph's own body gets a value with its name, for callers and for graph.quant. */
static void define(rn_nnef_expander *e, rn_nnef_name *name, term t, int first_new_value)
{
    int value = RN_ABSENT;
    if (e->frame == 0 && (t.kind == RN_NNEF_TENSOR || name->quantization)) {
        bool is_fresh = t.kind == RN_NNEF_TENSOR && t.tensor >= first_new_value &&
                        !rn_nnef_source_value(e, t.tensor)->port.name;
        t = is_fresh ? t : rn_nnef_apply(e, "copy", &t);
        value = t.tensor;
        if (name->quantization)
            t = rn_nnef_quantize(e, name->quantization, &value);
        rn_nnef_source_value(e, value)->port.name = name->text;
    }
    bind_name(e, name, t)->value = value;
}

static void assign(rn_nnef_expander *e, const syntax *target, term t, int first_new_value)
{
    if (target->form == RN_FORM_NAME) {
        define(e, target->name, t, first_new_value);
        return;
    }
    int count = rn_nnef_list_length(target->first), i = 0;
    rn_require(e->b, rn_nnef_is_list(&t) && t.count == count, "%d names are given %d results",
               count, rn_nnef_is_list(&t) ? t.count : 1);
    for (const syntax *part = target->first; part; part = part->next)
        assign(e, part, t.items[i++], first_new_value);
}

/* ---- Calls ---- */

const rn_nnef_fragment *rn_nnef_builtin(rn_nnef_expander *e, rn_nnef_name *name)
{
    const rn_nnef_op *op = name->builtin ? NULL : rn_nnef_find_op(name->text);
    if (op) {
        name->builtin = rn_nnef_parse_builtin(e->reader, op->text);
        name->builtin->op = op;
    }
    return name->builtin;
}

static void note_place(rn_nnef_expander *e, const syntax *s)
{
    if (s->place.line > 0)
        e->place = s->place;
}

/* The parameter's number. */
static int parameter_named(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                           const rn_nnef_name *label)
{
    int i = 0;
    for (const syntax *s = callee->parameters; s && s->name != label; s = s->next)
        i++;
    rn_nnef_spend(e, i / 8);
    rn_require(e->b, i < callee->parameter_count, "%s has no parameter '%s'", callee->name->text,
               label->text);
    return i;
}

term *rn_nnef_bind(rn_nnef_expander *e, const rn_nnef_fragment *callee, const term *first,
                   const syntax *call)
{
    const char *name = callee->name->text;
    term *arguments;
    rn_nnef_new_array(e, callee->parameter_count, &arguments);
    bool *is_given = RN_NEW(e->b, bool, callee->parameter_count);
    int position = 0;
    if (first) {
        arguments[0] = *first;
        is_given[position++] = true;
    }
    for (const syntax *s = call->first; s; s = s->next, position++) {
        note_place(e, s);
        int i = s->label ? parameter_named(e, callee, s->label) : position;
        rn_require(e->b, i < callee->parameter_count, "%s takes at most %d arguments", name,
                   callee->parameter_count);
        rn_require(e->b, !is_given[i], "argument %d of %s is given twice", i + 1, name);
        arguments[i] = rn_nnef_evaluate(e, s);
        is_given[i] = true;
    }
    int i = 0;
    for (const syntax *s = callee->parameters; s; s = s->next, i++) {
        note_place(e, call);
        rn_require(e->b, is_given[i] || s->first, "%s needs the argument '%s'", name,
                   s->name->text);
        if (!is_given[i])
            arguments[i] = rn_nnef_evaluate(e, s->first);
    }
    return arguments;
}

static term evaluate_for(rn_nnef_expander *e, const syntax *s, int wanted);

static void run_body(rn_nnef_expander *e, const syntax *statement)
{
    for (; statement; statement = statement->next) {
        const syntax *target = statement->first, *first_name = target;
        while (first_name->first)
            first_name = first_name->first;
        if (e->frame == 0)
            e->statement =
                first_name->name && *first_name->name->text ? first_name->name->text : "_";
        int first_new_value = e->reader->model->value_count;
        term t = evaluate_for(e, target->next, rn_nnef_list_length(target->first));
        note_place(e, statement);
        assign(e, target, t, first_new_value);
    }
}

static term result_of(rn_nnef_expander *e, const syntax *result)
{
    note_place(e, result);
    rn_require(e->b, visible(e, result->name), "the result '%s' is never assigned",
               result->name->text);
    return result->name->binding->term;
}

static term run_fragment(rn_nnef_expander *e, const rn_nnef_fragment *callee)
{
    run_body(e, callee->body);
    term *items, tuple = rn_nnef_new_array(e, callee->result_count, &items);
    for (const syntax *s = callee->results; s; s = s->next)
        *items++ = result_of(e, s);
    tuple.kind = RN_NNEF_TUPLE;
    return tuple.count == 1 ? tuple.items[0] : tuple;
}

static term expand_in_line(rn_nnef_expander *e, const rn_nnef_fragment *callee,
                           const term *arguments, rn_type generic)
{
    const rn_nnef_binding *outer = e->bindings;
    bool was_in_builtin = e->in_builtin;
    rn_type outer_generic = e->generic;
    e->frame++;
    e->in_builtin = callee->op;
    e->generic = generic;
    for (const syntax *s = callee->parameters; s; s = s->next)
        bind_name(e, s->name, *arguments++);
    term result = callee->op ? rn_nnef_evaluate(e, callee->body) : run_fragment(e, callee);
    unbind_until(e, outer);
    e->frame--;
    e->in_builtin = was_in_builtin;
    e->generic = outer_generic;
    return result;
}

/* `wanted` is how many names await the results, or 0 if there is one for all. */
static term invoke_for(rn_nnef_expander *e, const rn_nnef_fragment *callee, const term *arguments,
                       rn_type generic, int wanted)
{
    const rn_nnef_op *op = callee->op;
    if (!op || callee->body)
        return expand_in_line(e, callee, arguments, generic);
    if (!op->lower)
        return rn_nnef_source(e, callee, arguments);

    int count = 1 + op->extra_results;
    if (op->extra_results == RN_NNEF_MANY) {
        const term *last = &arguments[callee->parameter_count - 1];
        count = rn_nnef_is_list(last) ? last->count : wanted;
        if (count == 0)
            rn_refuse(e->b, "the results of %s need a name each", callee->name->text);
    }
    const rn_source_node *node = rn_nnef_emit(e, callee, arguments, generic, count);
    return op->extra_results ? rn_nnef_results(e, node) : rn_nnef_tensor_term(node->outputs[0]);
}

term rn_nnef_invoke(rn_nnef_expander *e, const rn_nnef_fragment *callee, const term *arguments,
                    rn_type generic)
{
    return invoke_for(e, callee, arguments, generic, 0);
}

term rn_nnef_apply(rn_nnef_expander *e, const char *name, const term *arguments)
{
    const rn_nnef_fragment *callee =
        rn_nnef_builtin(e, rn_nnef_intern(e->reader, name, strlen(name)));
    return rn_nnef_invoke(e, callee, arguments, RN_F32);
}

/* It becomes a node that cannot run, so that all such operations can be reported at once. */
static term call_unknown(rn_nnef_expander *e, const syntax *call, int wanted)
{
    term *arguments, all = rn_nnef_new_array(e, rn_nnef_list_length(call->first), &arguments);
    for (const syntax *s = call->first; s; s = s->next)
        *arguments++ = rn_nnef_evaluate(e, s);
    rn_source_node *node = add_node(e, call->name->text, wanted > 0 ? wanted : 1);
    keep_arguments(e, node, all.items, all.count, 0);
    node->problem = "unknown operator";
    return wanted > 0 ? rn_nnef_results(e, node) : rn_nnef_tensor_term(node->outputs[0]);
}

static term evaluate_call(rn_nnef_expander *e, const syntax *call, int wanted)
{
    rn_type generic = call->token == '?'   ? e->generic
                      : call->token == 'i' ? RN_I64
                      : call->token == 'l' ? RN_BOOL
                      : call->token        ? RN_F32
                                           : RN_TYPE_UNKNOWN;
    const rn_nnef_fragment *callee = call->name->fragment;
    term folded;
    if (!callee || !callee->has_body || e->in_builtin) {
        if (rn_nnef_fold_function(e, call->name->text, call->first, &folded))
            return folded;
        bool is_private = *call->name->text == '_' && !e->in_builtin;
        callee = is_private ? NULL : rn_nnef_builtin(e, call->name);
    }
    if (!callee)
        return call_unknown(e, call, wanted);
    if (callee->op && !callee->op->lower && callee->op->variant == RN_NNEF_EXTERNAL)
        return rn_nnef_external(e, callee, call, generic);
    return invoke_for(e, callee, rn_nnef_bind(e, callee, NULL, call), generic, wanted);
}

/* ---- Expressions ---- */

static bool holds(rn_nnef_expander *e, const syntax *condition)
{
    term t = rn_nnef_evaluate(e, condition);
    rn_require(e->b, t.kind == RN_NNEF_LOGICAL,
               "the condition must be true or false, whatever the inputs and their shapes");
    return t.integer;
}

static term evaluate_list(rn_nnef_expander *e, const syntax *first)
{
    term *items, list = rn_nnef_new_array(e, rn_nnef_list_length(first), &items);
    for (const syntax *s = first; s; s = s->next)
        *items++ = rn_nnef_evaluate(e, s);
    return list;
}

static term evaluate_comprehension(rn_nnef_expander *e, const syntax *s)
{
    const syntax *condition = s->first, *result = condition->next, *variables = result->next;
    term lists = evaluate_list(e, variables);
    for (int i = 0; i < lists.count; i++)
        rn_require(e->b,
                   lists.items[i].kind == RN_NNEF_ARRAY &&
                       lists.items[i].count == lists.items[0].count,
                   "'for' needs arrays of one length");

    term *items, array = rn_nnef_new_array(e, lists.items[0].count, &items);
    const rn_nnef_binding *outer = e->bindings;
    array.count = 0;
    for (int i = 0; i < lists.items[0].count; i++) {
        const term *list = lists.items;
        for (const syntax *variable = variables; variable; variable = variable->next)
            bind_name(e, variable->label, list++->items[i]);
        if (holds(e, condition))
            items[array.count++] = rn_nnef_evaluate(e, result);
        unbind_until(e, outer);
    }
    return array;
}

static term evaluate_operands(rn_nnef_expander *e, const syntax *s)
{
    term all = evaluate_list(e, s->first);
    const term *x = all.items;
    note_place(e, s);
    if (s->form == RN_FORM_INDEX || s->form == RN_FORM_RANGE)
        return rn_nnef_subscript(e, x[0], x[1], all.count > 2 ? &x[2] : NULL,
                                 s->form == RN_FORM_RANGE);
    if (s->form != RN_FORM_OPERATOR) {
        all.kind = s->form == RN_FORM_TUPLE ? RN_NNEF_TUPLE : RN_NNEF_ARRAY;
        return all;
    }
    term folded;
    if (rn_nnef_fold_operator(e, s->token, x, all.count > 1 ? &x[1] : NULL, &folded))
        return folded;
    return rn_nnef_apply(e, s->name->text, x);
}

static term evaluate_form(rn_nnef_expander *e, const syntax *s, int wanted)
{
    switch (s->form) {
    case RN_FORM_LITERAL:
        return s->literal;
    case RN_FORM_NAME:
        return look_up(e, s->name);
    case RN_FORM_CALL:
        return evaluate_call(e, s, wanted);
    case RN_FORM_CHOICE:
        return evaluate_for(e, holds(e, s->first->next) ? s->first : s->first->next->next, wanted);
    case RN_FORM_COMPREHENSION:
        return evaluate_comprehension(e, s);
    default:
        return evaluate_operands(e, s);
    }
}

static term evaluate_for(rn_nnef_expander *e, const syntax *s, int wanted)
{
    note_place(e, s);
    rn_nnef_spend(e, 1);
    rn_check(e->b, rn_model_check_nesting(e->reader->model, ++e->depth / DEPTH_PER_LEVEL));
    term t = evaluate_form(e, s, wanted);
    e->depth--;
    return t;
}

term rn_nnef_evaluate(rn_nnef_expander *e, const syntax *s)
{
    return evaluate_for(e, s, 0);
}

/* ---- The graph ---- */

static int *port_values(rn_nnef_expander *e, const syntax *ports, int count)
{
    int *values = RN_NNEF_KEEP(e->reader, int, count), *value = values;
    for (const syntax *s = ports; s; s = s->next, value++) {
        term t = result_of(e, s);
        *value = s->name->binding->value;
        if (*value == RN_ABSENT) {
            *value = rn_nnef_value_of(e, t);
            rn_nnef_source_value(e, *value)->port.name = s->name->text;
        }
    }
    return values;
}

/* The graph's head gives the order of the inputs. */
static void list_inputs(rn_nnef_expander *e, const rn_nnef_fragment *head)
{
    rn_source_graph *graph = e->graph;
    bool *is_external = RN_NEW(e->b, bool, e->reader->model->value_count);
    for (int i = 0; i < graph->input_count; i++)
        is_external[graph->inputs[i]] = true;
    int i = 0;
    for (const syntax *s = head->parameters; s; s = s->next, i++) {
        note_place(e, s);
        int value = visible(e, s->name) ? s->name->binding->value : RN_ABSENT;
        rn_require(e->b, value != RN_ABSENT && is_external[value],
                   "the input '%s' must be listed once, and be made by external", s->name->text);
        is_external[value] = false;
        graph->inputs[i] = value;
    }
    rn_require(e->b, i == graph->input_count, "an external is not among the graph's inputs");
}

typedef struct {
    rn_nnef_expander e;
    const rn_nnef_fragment *head;
} expansion;

static void expand_graph(rn_builder *b, void *context)
{
    (void)b;
    expansion *job = context;
    rn_nnef_expander *e = &job->e;
    run_body(e, job->head->body);
    list_inputs(e, job->head);
    e->graph->output_count = job->head->result_count;
    e->graph->outputs = port_values(e, job->head->results, job->head->result_count);
}

void rn_nnef_expand(rn_nnef_files *files, const rn_nnef_document *document)
{
    rn_nnef_reader *reader = files->reader;
    int64_t most_nodes = reader->model->limits.most[RN_LIMIT_NODES];
    int64_t budget = STEPS_PER_NODE * most_nodes + STEPS_PER_BYTE * (int64_t)files->graph.size;
    expansion job = {{reader->b, reader, files, document->is_tract, &reader->model->main, "_",
                      .file = RN_NNEF_GRAPH_FILE, .budget = rn_min_i64(budget, INT32_MAX)},
                     &document->graph};
    rn_status status = rn_build(reader->b, expand_graph, &job);
    if (status != RN_OK)
        rn_nnef_raise_at(reader->b, status, job.e.file, job.e.place);
}
