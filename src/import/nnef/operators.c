/* operators.c: finds operations, and converts their arguments. */
#include "import/nnef/operators.h"

#include <inttypes.h>
#include <string.h>

#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/map.h"
#include "ops/quantize.h"
#include "ops/reshape.h"

const rn_nnef_op *const rn_nnef_tables[] = {rn_nnef_source_ops,      rn_nnef_elementwise_ops,
                                            rn_nnef_layout_ops,      rn_nnef_index_ops,
                                            rn_nnef_window_ops,      rn_nnef_resize_ops,
                                            rn_nnef_reduce_ops,      rn_nnef_product_ops,
                                            rn_nnef_quantized_ops,   rn_nnef_recurrent_ops,
                                            rn_nnef_transformer_ops, rn_nnef_signal_ops,
                                            rn_nnef_scan_ops,        NULL};

const rn_nnef_op *rn_nnef_find_op(const char *name)
{
    size_t length = strlen(name);
    for (const rn_nnef_op *const *table = rn_nnef_tables; *table; table++)
        for (const rn_nnef_op *op = *table; op->text; op++)
            if (strcspn(op->text, "(") == length && !strncmp(op->text, name, length))
                return op;
    return NULL;
}

const rn_nnef_term *rn_nnef_argument(const rn_nnef_call *c, const char *name)
{
    int i = 0;
    while (strcmp(c->invocation->parameters[i], name) != 0)
        i++;
    return &c->invocation->arguments[i];
}

bool rn_nnef_given(const rn_nnef_call *c, const char *name)
{
    return rn_nnef_argument(c, name)->kind != RN_NNEF_LOGICAL;
}

/* ---- Tensors ---- */

static rn_type literal_type(const rn_nnef_term *term)
{
    if (rn_nnef_is_list(term))
        return term->count > 0 && term->items ? literal_type(term->items) : RN_F32;
    return term->kind == RN_NNEF_REAL ? RN_F32 : term->kind == RN_NNEF_INTEGER ? RN_I64 : RN_BOOL;
}

/* Stores the elements of a nest of literals; false unless all of them fit `shape` and `type`. */
static bool store_literals(const rn_nnef_term *term, const rn_shape *shape, int axis, rn_type type,
                           void *data, int64_t *stored)
{
    if (axis < shape->rank) {
        bool fits = rn_nnef_is_list(term) && term->count == shape->dims[axis];
        for (int i = 0; fits && i < term->count; i++)
            fits = store_literals(&term->items[i], shape, axis + 1, type, data, stored);
        return fits;
    }
    if (term->kind > RN_NNEF_REAL || literal_type(term) != type)
        return false;
    if (data && term->kind == RN_NNEF_REAL)
        rn_store_float(type, data, (*stored)++, term->real);
    else if (data)
        rn_store_int(type, data, (*stored)++, term->integer);
    return true;
}

/* NULL unless the term is a regular nest of literals of one kind. */
static rn_value *literal_tensor(rn_builder *b, const rn_nnef_term *term)
{
    rn_shape shape = RN_SCALAR_SHAPE;
    for (const rn_nnef_term *list = term; list && rn_nnef_is_list(list);
         list = list->count > 0 ? list->items : NULL)
        rn_push_dim(b, &shape, list->count);
    rn_type type = literal_type(term);
    int64_t stored = 0;
    if (!store_literals(term, &shape, 0, type, NULL, NULL))
        return NULL;
    void *data = rn_new(b, rn_shape_count(&shape), rn_type_size(type));
    store_literals(term, &shape, 0, type, data, &stored);
    return rn_constant(b, type, shape, data);
}

static rn_value **item_tensors(const rn_nnef_call *c, const rn_nnef_term *list)
{
    rn_value **items = RN_NEW(c->b, rn_value *, list->count);
    for (int i = 0; i < list->count; i++)
        items[i] = rn_nnef_to_tensor(c, &list->items[i]);
    return items;
}

rn_value *rn_nnef_to_tensor(const rn_nnef_call *c, const rn_nnef_term *term)
{
    if (term->kind == RN_NNEF_TENSOR)
        return c->in[term->tensor];
    rn_require(c->b, term->kind != RN_NNEF_STRING, "'%s' is a string, not a tensor", term->string);
    rn_value *literal = literal_tensor(c->b, term);
    if (literal)
        return literal;

    rn_value **items = item_tensors(c, term);
    rn_type type = items[0]->type;
    for (int i = 0; i < term->count; i++)
        type = rn_type_is_float(type) || !rn_type_is_float(items[i]->type) ? type : items[i]->type;
    for (int i = 0; i < term->count; i++)
        items[i] = rn_cast(c->b, items[i], type);
    return rn_stack(c->b, items, term->count, 0);
}

rn_value *rn_nnef_tensor(const rn_nnef_call *c, const char *name)
{
    return rn_nnef_to_tensor(c, rn_nnef_argument(c, name));
}

rn_value *rn_nnef_operand(const rn_nnef_call *c)
{
    return rn_nnef_to_tensor(c, c->invocation->arguments);
}

rn_value **rn_nnef_tensors(const rn_nnef_call *c, const char *name, int *count)
{
    const rn_nnef_term *list = rn_nnef_argument(c, name);
    rn_require(c->b, rn_nnef_is_list(list) && list->count > 0, "'%s' must be an array of tensors",
               name);
    *count = list->count;
    return item_tensors(c, list);
}

rn_value *rn_nnef_bias(const rn_nnef_call *c, const rn_value *x, const rn_value *weights,
                       int64_t count)
{
    const rn_nnef_term *term = rn_nnef_argument(c, "bias");
    if (rn_nnef_is_number(term) && rn_nnef_number(term) == 0)
        return NULL;
    rn_value *bias = rn_nnef_to_tensor(c, term);
    const rn_node *left = rn_made_by(x, &rn_op_dequantize);
    const rn_node *right = rn_made_by(weights, &rn_op_dequantize);
    /* Plain integers are in the units of a quantised product's sums. */
    if (left && right && rn_type_is_integer(bias->type)) {
        rn_value *scale = rn_mul(c->b, left->in[1], right->in[1]);
        bias = rn_dequantize(c->b, rn_reshape(c->b, bias, RN_SHAPE(rn_count(bias))),
                             rn_reshape(c->b, scale, RN_SHAPE(rn_count(scale))),
                             rn_scalar(c->b, bias->type, 0));
    }
    bias = rn_cast(c->b, bias, x->type);
    rn_require(c->b, rn_count(bias) == count || rn_count(bias) == 1,
               "the bias %s does not fit %" PRId64 " channels", rn_shape_text(&bias->shape).text,
               count);
    return rn_broadcast(c->b, rn_reshape(c->b, bias, RN_SHAPE(rn_count(bias))), RN_SHAPE(count));
}

/* ---- Numbers and strings ---- */

static void append_int(rn_builder *b, rn_nnef_list *list, int64_t number)
{
    list->at = rn_grow(b, list->at, (size_t)list->count, sizeof number);
    list->at[list->count++] = number;
}

static void append_ints(const rn_nnef_call *c, const char *name, const rn_nnef_term *term,
                        rn_nnef_list *list)
{
    rn_require(c->b, term->kind != RN_NNEF_STRING, "'%s' must hold integers", name);
    if (rn_nnef_is_list(term)) {
        for (int i = 0; i < term->count; i++)
            append_ints(c, name, &term->items[i], list);
    } else if (term->kind == RN_NNEF_TENSOR) {
        const int64_t *numbers = rn_read_ints(c->b, c->in[term->tensor]);
        for (int64_t i = 0; i < rn_count(c->in[term->tensor]); i++)
            append_int(c->b, list, numbers[i]);
    } else if (term->kind == RN_NNEF_REAL) {
        int64_t whole = rn_load_int(RN_F64, &term->real, 0);
        rn_require(c->b, (double)whole == term->real, "'%s' must hold integers, not %g", name,
                   term->real);
        append_int(c->b, list, whole);
    } else {
        append_int(c->b, list, term->integer);
    }
}

rn_nnef_list rn_nnef_ints(const rn_nnef_call *c, const char *name)
{
    rn_nnef_list list = {0};
    append_ints(c, name, rn_nnef_argument(c, name), &list);
    return list;
}

const int64_t *rn_nnef_ints_or(const rn_nnef_call *c, const char *name, int count,
                               int64_t otherwise)
{
    rn_nnef_list list = rn_nnef_ints(c, name);
    rn_require(c->b, list.count == count || list.count == 0, "'%s' has %" PRId64 " numbers, not %d",
               name, list.count, count);
    while (list.count < count)
        append_int(c->b, &list, otherwise);
    return list.at;
}

int64_t rn_nnef_int(const rn_nnef_call *c, const char *name)
{
    rn_nnef_list list = rn_nnef_ints(c, name);
    rn_require(c->b, list.count == 1, "'%s' must be one integer", name);
    return list.at[0];
}

double rn_nnef_real(const rn_nnef_call *c, const char *name)
{
    return rn_read_float(c->b, rn_nnef_tensor(c, name));
}

const char *rn_nnef_string(const rn_nnef_call *c, const char *name)
{
    const rn_nnef_term *term = rn_nnef_argument(c, name);
    rn_require(c->b, term->kind == RN_NNEF_STRING, "'%s' must be a string", name);
    return term->string;
}

int rn_nnef_choice(const rn_nnef_call *c, const char *name, const char *const *choices)
{
    const char *given = rn_nnef_string(c, name);
    for (int i = 0; choices[i]; i++)
        if (!strcmp(given, choices[i]))
            return i;
    rn_refuse(c->b, "'%s' has the unknown value '%s'", name, given);
}

int rn_nnef_axis(const rn_nnef_call *c, int rank)
{
    return rn_check_axis(c->b, rn_nnef_int(c, "axis"), rank);
}

rn_axes rn_nnef_axes(const rn_nnef_call *c, int rank)
{
    rn_nnef_list axes = rn_nnef_ints(c, "axes");
    return rn_check_axes(c->b, axes.at, axes.count, rank);
}

/* ---- Types and shapes ---- */

rn_nnef_type rn_nnef_parse_type(rn_builder *b, const char *text)
{
    static const char names[][5] = {
        [RN_F32] = "f32", [RN_F16] = "f16", [RN_BF16] = "bf16", [RN_F64] = "f64", [RN_I8] = "i8",
        [RN_U8] = "u8",   [RN_I16] = "i16", [RN_U16] = "u16",   [RN_I32] = "i32", [RN_U32] = "u32",
        [RN_I64] = "i64", [RN_U64] = "u64", [RN_BOOL] = "bool"};
    rn_nnef_type parsed = {.is_quantized = *text == 'Q'};
    const char *rest = text + parsed.is_quantized;
    char name[5] = {0};
    for (int i = 0; i < 4 && *rest && *rest != '('; i++, rest++)
        name[i] = (char)(*rest >= 'A' && *rest <= 'Z' ? *rest - 'A' + 'a' : *rest);
    for (int type = RN_F32; type <= RN_BOOL; type++)
        if (!strcmp(name, names[type]) || (type == RN_I64 && !strcmp(name, "tdim")))
            parsed.type = (rn_type)type;

    if (parsed.is_quantized && !strncmp(rest, "(Z:", 3))
        parsed.zero_point = rn_parse_number(rest + 3, &rest);
    if (parsed.is_quantized && !strncmp(rest, " S:", 3))
        parsed.scale = rn_parse_number(rest + 3, &rest);
    if (parsed.type == RN_TYPE_UNKNOWN || strcmp(rest, parsed.is_quantized ? ")" : "") != 0)
        rn_refuse(b, "the element type '%s' is not supported", text);
    return parsed;
}

/* Tract distrusts the type of a constant, as text has only one kind of float and one of integer. */
static rn_type common_type(rn_builder *b, rn_value *x, rn_value *y)
{
    if (y->type == RN_BOOL || x->type == RN_BOOL)
        return x->type == RN_BOOL ? y->type : x->type;
    if (rn_type_is_float(x->type) != rn_type_is_float(y->type)) {
        rn_value *real = rn_type_is_float(x->type) ? x : y, *whole = real == x ? y : x;
        bool is_literal = real->constant && !real->producer && rn_count(real) == 1;
        bool yields = is_literal && !whole->constant &&
                      rn_read_float(b, real) == (double)rn_read_int(b, real);
        return yields ? whole->type : real->type;
    }
    bool x_yields = x->constant && !x->producer, y_yields = y->constant && !y->producer;
    if (x_yields && y_yields) {
        x_yields = rn_count(x) == 1;
        y_yields = rn_count(y) == 1;
    }
    if (x_yields != y_yields)
        return x_yields ? y->type : x->type;
    return rn_type_size(x->type) >= rn_type_size(y->type) ? x->type : y->type;
}

rn_value *rn_nnef_extend(rn_builder *b, rn_value *x, int rank)
{
    return x->shape.rank < rank ? rn_unsqueeze(b, x, rn_axes_range(x->shape.rank, rank)) : x;
}

void rn_nnef_unify(rn_builder *b, rn_value **x, rn_value **y)
{
    rn_type type = (*x)->type == (*y)->type ? (*x)->type : common_type(b, *x, *y);
    int rank = (int)rn_max_i64((*x)->shape.rank, (*y)->shape.rank);
    rn_value **both[] = {x, y};
    for (int i = 0; i < 2; i++) {
        rn_value *operand = rn_cast(b, *both[i], type);
        *both[i] = operand->shape.rank == 0 ? operand : rn_nnef_extend(b, operand, rank);
    }
}

void rn_nnef_check_rank(rn_builder *b, const rn_value *x, const char *what, int least, int most)
{
    rn_require(b, x->shape.rank >= least && x->shape.rank <= most, "%s cannot have the shape %s",
               what, rn_shape_text(&x->shape).text);
}
