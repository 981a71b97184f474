/* sources.c: inputs and their symbols, weights, and state. */
#include "import/nnef/expand.h"

#include <inttypes.h>
#include <string.h>

#include "import/lower.h"
#include "import/nnef/tensor_file.h"
#include "ops/blocks.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/map.h"
#include "ops/reshape.h"
#include "ops/unpack.h"

typedef rn_nnef_syntax syntax;
typedef rn_nnef_term term;

static const rn_nnef_fragment *builtin(rn_nnef_expander *e, const char *name)
{
    return rn_nnef_builtin(e, rn_nnef_intern(e->reader, name, strlen(name)));
}

/* ---- Inputs ---- */

term rn_nnef_symbol(rn_nnef_expander *e, rn_nnef_name *name)
{
    name->is_symbol = true;
    if (name->symbol == 0) {
        name->symbol = 1 + rn_nnef_new_value(e);
        rn_nnef_source_value(e, name->symbol - 1)->port.name = name->text;
    }
    return rn_nnef_tensor_term(name->symbol - 1);
}

/* factor * symbol + offset */
typedef struct {
    rn_nnef_name *symbol;
    int64_t factor, offset;
} line;

/* The depth of an extent's expression up to which it is studied. */
#define MAX_EXTENT_DEPTH 16

/* Whether an extent is a line in at most one symbol. Any name that is not defined is a symbol. */
static bool as_line(rn_nnef_expander *e, const syntax *s, int depth, line *l)
{
    *l = (line){0};
    if (s->form == RN_FORM_NAME && !s->name->binding) {
        s->name->is_symbol = true;
        *l = (line){s->name, 1, 0};
        return true;
    }
    if (s->form != RN_FORM_OPERATOR || !s->first->next || depth > MAX_EXTENT_DEPTH) {
        term t = rn_nnef_evaluate(e, s);
        l->offset = t.kind == RN_NNEF_INTEGER ? t.integer : 0;
        return t.kind == RN_NNEF_INTEGER;
    }
    line x, y;
    bool left = as_line(e, s->first, depth + 1, &x),
         right = as_line(e, s->first->next, depth + 1, &y);
    term folded;
    if (!left || !right || (x.symbol && y.symbol))
        return false;
    if ((x.symbol || y.symbol) && s->token != '+' && s->token != '-' && s->token != '*')
        return false;
    term offsets[] = {rn_nnef_integer_term(x.offset), rn_nnef_integer_term(y.offset)};
    if (!rn_nnef_fold_operator(e, s->token, &offsets[0], &offsets[1], &folded))
        return false;
    const line *varying = x.symbol ? &x : &y, *fixed = x.symbol ? &y : &x;
    int64_t scale = s->token == '*' ? fixed->offset : s->token == '-' && y.symbol ? -1 : 1;
    *l = (line){varying->symbol, rn_check_product(e->b, varying->factor, scale), folded.integer};
    return true;
}

/* The first input to show a symbol gives it its value. */
static void solve(rn_nnef_expander *e, const line *l, int input, int axis)
{
    if (!l->symbol || l->symbol->is_solved || l->factor <= 0)
        return;
    l->symbol->is_solved = true;
    int *symbol = RN_NNEF_KEEP(e->reader, int, 1);
    *symbol = rn_nnef_symbol(e, l->symbol).tensor;
    term arguments[] = {rn_nnef_tensor_term(input), rn_nnef_integer_term(axis),
                        rn_nnef_integer_term(l->factor), rn_nnef_integer_term(l->offset)};
    rn_source_node *node = rn_nnef_emit(e, builtin(e, "_symbol"), arguments, RN_I64, 0);
    node->outputs = symbol;
    node->output_count = 1;
}

static rn_value *lower_symbol(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int64_t extent = rn_dim(x, rn_nnef_axis(c, x->shape.rank));
    int64_t factor = rn_nnef_int(c, "factor"), offset = rn_nnef_int(c, "offset");
    int64_t multiple = rn_check_sum(b, extent, rn_check_product(b, offset, -1));
    rn_require(b, multiple % factor == 0,
               "the extent %" PRId64 " is not %" PRId64 " * n + %" PRId64, extent, factor, offset);
    return rn_from_shape(rn_scalar_int(b, RN_I64, multiple / factor));
}

static rn_shape literal_shape(rn_nnef_expander *e, const term *list)
{
    rn_require(e->b, list->kind == RN_NNEF_ARRAY, "the shape must be an array");
    rn_shape shape = RN_SCALAR_SHAPE;
    for (int i = 0; i < list->count; i++) {
        rn_require(e->b, list->items[i].kind == RN_NNEF_INTEGER, "an extent must be an integer");
        rn_push_dim(e->b, &shape, list->items[i].integer);
    }
    return rn_check_shape(e->b, shape.dims, shape.rank);
}

static void declare_shape(rn_nnef_expander *e, int input, const syntax *s)
{
    rn_shape shape = RN_SCALAR_SHAPE;
    const char **labels = RN_NNEF_KEEP(e->reader, const char *, RN_MAX_RANK);
    if (s->form != RN_FORM_ARRAY) {
        term list = rn_nnef_evaluate(e, s);
        shape = literal_shape(e, &list);
    }
    for (const syntax *extent = s->form == RN_FORM_ARRAY ? s->first : NULL; extent;
         extent = extent->next) {
        line l;
        bool is_line = as_line(e, extent, 0, &l), is_fixed = is_line && !l.symbol;
        rn_require(e->b, !is_fixed || l.offset >= 0, "an extent is %" PRId64, l.offset);
        rn_push_dim(e->b, &shape, is_fixed ? l.offset : 1);
        shape.dims[shape.rank - 1] = is_fixed ? l.offset : -1;
        if (is_line && l.symbol && extent->form == RN_FORM_NAME)
            labels[shape.rank - 1] = l.symbol->text;
        if (is_line)
            solve(e, &l, input, shape.rank - 1);
    }
    rn_port *port = &rn_nnef_source_value(e, input)->port;
    port->rank = shape.rank;
    port->shape = rn_nnef_kept(
        e->reader, rn_arena_copy(&e->reader->model->arena, shape.dims, sizeof shape.dims));
    port->labels = labels;
}

/* NULL if the call does not give that parameter. */
static const syntax *argument_syntax(const rn_nnef_fragment *callee, const syntax *call,
                                     const char *name)
{
    const syntax *parameter = callee->parameters;
    for (const syntax *s = call->first; s && parameter; s = s->next, parameter = parameter->next)
        if (!strcmp((s->label ? s->label : parameter->name)->text, name))
            return s;
    return NULL;
}

term rn_nnef_external(rn_nnef_expander *e, const rn_nnef_fragment *callee, const syntax *call,
                      rn_type generic)
{
    const syntax *shape = argument_syntax(callee, call, "shape");
    const syntax *type = argument_syntax(callee, call, "datum_type");
    rn_require(e->b, shape, "%s needs the argument 'shape'", callee->name->text);
    rn_require(e->b, e->frame == 0, "a fragment cannot declare an input");

    rn_source_graph *graph = e->graph;
    int input = rn_nnef_new_value(e);
    graph->inputs = rn_nnef_kept(e->reader, rn_arena_grow(&e->reader->model->arena, graph->inputs,
                                                          (size_t)graph->input_count, sizeof(int)));
    graph->inputs[graph->input_count++] = input;
    declare_shape(e, input, shape);
    if (type) {
        term name = rn_nnef_evaluate(e, type);
        rn_require(e->b, name.kind == RN_NNEF_STRING, "'datum_type' must be a string");
        generic = rn_nnef_parse_type(e->b, name.string).type;
    }
    rn_nnef_source_value(e, input)->port.type = generic == RN_TYPE_UNKNOWN ? RN_F32 : generic;
    return rn_nnef_tensor_term(input);
}

/* ---- Weights ---- */

static rn_shape without_ones(const rn_shape *shape)
{
    rn_shape rest = RN_SCALAR_SHAPE;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] != 1)
            rest.dims[rest.rank++] = shape->dims[i];
    return rest;
}

typedef struct {
    rn_nnef_reader *reader;
    rn_bytes bytes;
    rn_nnef_tensor_file parsed;
} reading;

static void read_tensor(rn_builder *b, void *context)
{
    (void)b;
    reading *r = context;
    r->parsed = rn_nnef_read_tensor(r->reader, r->bytes);
}

static rn_nnef_tensor_file open_tensor(rn_nnef_expander *e, const term *label)
{
    rn_require(e->b, label->kind == RN_NNEF_STRING, "the label must be a string");
    rn_nnef_spend(e, label->count);
    const char *name =
        rn_nnef_kept(e->reader, rn_arena_printf(&e->b->graph->arena, "%s.dat",
                                                label->string + strspn(label->string, "/")));
    reading r = {e->reader, rn_nnef_file(e->files, name)};
    rn_status status = rn_build(e->b, read_tensor, &r);
    if (status != RN_OK)
        rn_reraise(e->b, rn_fail_within(status, "%s", name));
    return r.parsed;
}

static term variable(rn_nnef_expander *e, const term *extents, const term *label)
{
    rn_shape shape = literal_shape(e, extents);
    rn_nnef_tensor_file file = open_tensor(e, label);
    rn_shape declared = without_ones(&shape), found = without_ones(&file.shape);
    bool is_packed = file.packing != RN_NNEF_PLAIN; /* tract flattens those */
    rn_require(e->b,
               is_packed ? rn_shape_count(&shape) == rn_shape_count(&found)
                         : rn_shape_equal(&declared, &found),
               "'%s' is declared as %s, but its file has %s", label->string,
               rn_shape_text(&shape).text, rn_shape_text(&file.shape).text);

    rn_source_tensor *tensor = RN_NNEF_KEEP(e->reader, rn_source_tensor, 1);
    *tensor = file.tensor;
    tensor->shape = is_packed ? tensor->shape : shape;
    int value = rn_nnef_new_value(e);
    rn_source_value *source = rn_nnef_source_value(e, value);
    source->stored = tensor;
    source->port = (rn_port){NULL, tensor->type, tensor->shape.rank, tensor->shape.dims};
    if (!is_packed)
        return rn_nnef_tensor_term(value);
    term pairs = rn_nnef_integer_term(file.packing == RN_NNEF_Q4_PAIRS);
    return rn_nnef_apply(e, "_unpack_q4_0", (term[]){rn_nnef_tensor_term(value), *extents, pairs});
}

static rn_value *lower_q4_0(rn_builder *b, const rn_nnef_call *c)
{
    enum { SCALE_BYTES = 2, CODE_BYTES = RN_NNEF_Q4_BYTES - SCALE_BYTES };
    rn_nnef_list extents = rn_nnef_ints(c, "shape");
    rn_shape shape = rn_check_shape(b, extents.at, extents.count);
    int64_t blocks = rn_shape_count(&shape) / RN_NNEF_Q4_WEIGHTS;
    int row_axis = shape.rank - 1;
    while (row_axis > 0 && rn_shape_product(&shape, row_axis, shape.rank) % RN_NNEF_Q4_WEIGHTS != 0)
        row_axis--;
    int64_t rows = rn_shape_product(&shape, 0, row_axis);
    int64_t width = rn_shape_product(&shape, row_axis, shape.rank);

    rn_value *bytes = rn_reshape(b, rn_nnef_operand(c), RN_SHAPE(blocks, RN_NNEF_Q4_BYTES));
    rn_value *scales = rn_reinterpret(b, rn_slice(b, bytes, 1, 0, SCALE_BYTES), RN_F16,
                                      RN_SHAPE(rows, width / RN_NNEF_Q4_WEIGHTS));
    rn_value *codes = rn_slice(b, bytes, 1, SCALE_BYTES, CODE_BYTES);
    if (rn_nnef_int(c, "pairs")) {
        codes = rn_unpack(b, codes, RN_U4, RN_SHAPE(rows, width));
    } else {
        codes = rn_move_axis(b, rn_unpack(b, codes, RN_U4, RN_SHAPE(blocks, CODE_BYTES, 2)), 2, 1);
        codes = rn_reshape(b, codes, RN_SHAPE(rows, width));
    }
    rn_blocks_attrs attrs = {RN_NNEF_Q4_WEIGHTS, .zero = 8};
    return rn_reshape(b, rn_dequantize_blocks(b, codes, scales, NULL, &attrs), shape);
}

static rn_value *lower_constant(rn_builder *b, const rn_nnef_call *c)
{
    rn_nnef_list extents = rn_nnef_ints(c, "shape");
    rn_shape shape = rn_check_shape(b, extents.at, extents.count);
    rn_value *values = rn_nnef_tensor(c, "value");
    if (c->invocation->generic != RN_TYPE_UNKNOWN)
        values = rn_cast(b, values, c->invocation->generic);
    if (rn_count(values) == 1)
        return rn_broadcast(b, rn_reshape(b, values, RN_SCALAR_SHAPE), shape);
    return rn_reshape(b, values, shape);
}

/* ---- State ---- */

static term with_effects(rn_source_node *node)
{
    node->has_effects = true;
    return rn_nnef_tensor_term(node->outputs[0]);
}

/* From here on the variable is what the last run left, and its file only starts a session. */
static term update(rn_nnef_expander *e, const term *variable, const term *next)
{
    rn_model *model = e->reader->model;
    rn_require(e->b,
               variable->kind == RN_NNEF_TENSOR && model->values[variable->tensor].stored &&
                   e->graph == &model->main,
               "only an unquantised variable can be updated, and only once");
    int initial = rn_nnef_new_value(e), *current = RN_NNEF_KEEP(e->reader, int, 1);
    *current = variable->tensor;
    model->values[initial].stored = model->values[*current].stored;
    model->values[*current].stored = NULL;

    term slot = rn_nnef_integer_term(model->state_count++);
    rn_source_node *read = rn_nnef_emit(e, builtin(e, "_read_state"),
                                        (term[]){rn_nnef_tensor_term(initial), slot}, RN_F32, 0);
    read->outputs = current;
    read->output_count = 1;
    with_effects(read);
    return with_effects(
        rn_nnef_emit(e, builtin(e, "_update"), (term[]){*variable, *next, slot}, RN_F32, 1));
}

static rn_value *lower_read_state(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *kept = rn_state_get(b, (int)rn_nnef_int(c, "slot"));
    return kept ? kept : rn_nnef_operand(c);
}

static rn_value *lower_update(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *old = rn_nnef_operand(c), *next = rn_cast(b, rn_nnef_tensor(c, "value"), old->type);
    next = rn_broadcast(b, rn_nnef_extend(b, next, old->shape.rank), old->shape);
    rn_state_set(b, (int)rn_nnef_int(c, "slot"), next);
    return next;
}

static rn_value *lower_cache(rn_builder *b, const rn_nnef_call *c)
{
    int slot = (int)rn_nnef_int(c, "slot");
    rn_value *parts[] = {rn_state_get(b, slot), rn_nnef_operand(c)};
    int axis = rn_nnef_axis(c, parts[1]->shape.rank);
    rn_value *all = parts[0] ? rn_concat(b, parts, 2, axis) : parts[1];
    rn_state_set(b, slot, all);
    return all;
}

term rn_nnef_source(rn_nnef_expander *e, const rn_nnef_fragment *callee, const term *arguments)
{
    if (callee->op->variant == RN_NNEF_VARIABLE)
        return variable(e, &arguments[0], &arguments[1]);
    if (callee->op->variant == RN_NNEF_UPDATE)
        return update(e, &arguments[0], &arguments[1]);
    if (callee->op->variant == RN_NNEF_SCAN)
        return rn_nnef_expand_scan(e, callee, arguments);
    term slot = rn_nnef_integer_term(e->reader->model->state_count++);
    return with_effects(rn_nnef_emit(e, builtin(e, "_kv_cache"),
                                     (term[]){arguments[0], arguments[2], slot}, RN_F32, 1));
}

const rn_nnef_op rn_nnef_source_ops[] = {
    {"external(shape)", NULL, RN_NNEF_EXTERNAL},
    {"tract_core_external(datum_type, shape)", NULL, RN_NNEF_EXTERNAL},
    {"variable(shape, label)", NULL, RN_NNEF_VARIABLE},
    {"update(variable, value)", NULL, RN_NNEF_UPDATE},
    {"tract_transformers_dyn_kv_cache(input, name, axis, datum_type, past_sequence_shape, "
     "input_sequence_shape)",
     NULL, RN_NNEF_CACHE},
    {"constant(shape, value)", lower_constant},
    {"_symbol(input, axis, factor, offset)", lower_symbol},
    {"_unpack_q4_0(bytes, shape, pairs)", lower_q4_0},
    {"_read_state(initial, slot)", lower_read_state},
    {"_update(variable, value, slot)", lower_update},
    {"_kv_cache(input, axis, slot)", lower_cache},
    {0},
};
