/* builder.c: failure by unwinding, checked numbers, and the making of values and nodes. */
#include "graph/builder.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "graph/fold.h"

/* What one of a model's nodes may become, on average. A single one may unroll a whole sequence. */
#define TENSORS_PER_NODE 8

rn_status rn_build(rn_builder *b, void (*body)(rn_builder *b, void *context), void *context)
{
    jmp_buf trap, *outer = b->trap;
    b->trap = &trap;
    if (setjmp(trap) == 0) {
        body(b, context);
        b->status = RN_OK;
    }
    b->trap = outer;
    return b->status;
}

void rn_reraise(rn_builder *b, rn_status status)
{
    b->status = status;
    longjmp(*b->trap, 1);
}

void rn_raise(rn_builder *b, rn_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    rn_set_error_v(format, arguments);
    va_end(arguments);
    rn_reraise(b, status);
}

void rn_check(rn_builder *b, rn_status status)
{
    if (status != RN_OK)
        rn_reraise(b, status);
}

static void *check_memory(rn_builder *b, void *memory)
{
    if (!memory)
        rn_reraise(b, RN_ERR_MEMORY);
    return memory;
}

void *rn_new(rn_builder *b, int64_t count, size_t size)
{
    if (count < 0 || (uint64_t)count > SIZE_MAX / 2)
        rn_reraise(b, rn_out_of_memory());
    return check_memory(b, rn_arena_alloc(&b->graph->arena, (size_t)count, size));
}

void *rn_grow(rn_builder *b, void *items, size_t count, size_t size)
{
    return check_memory(b, rn_arena_grow(&b->graph->arena, items, count, size));
}

/* NULL items stand for zeros. */
static void *duplicate(rn_builder *b, const void *items, int64_t count, size_t size)
{
    void *copy = rn_new(b, count, size);
    if (items)
        memcpy(copy, items, (size_t)count * size);
    return copy;
}

int rn_check_axis(rn_builder *b, int64_t axis, int rank)
{
    rn_require(b, axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for rank %d",
               axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

static void check_rank(rn_builder *b, int64_t rank)
{
    if (rank < 0 || rank > RN_MAX_RANK)
        rn_refuse(b, "a tensor of rank %" PRId64 "; the limit is %d", rank, RN_MAX_RANK);
}

rn_axes rn_check_axes(rn_builder *b, const int64_t *axes, int64_t count, int rank)
{
    check_rank(b, rank);
    rn_axes set = 0;
    for (int64_t i = 0; i < count; i++)
        set |= rn_axis(rn_check_axis(b, axes[i], rank));
    return set;
}

static void check_extents(rn_builder *b, const rn_shape *shape)
{
    check_rank(b, shape->rank);
    rn_require(b, rn_shape_is_valid(shape), "the shape %s is negative or too large",
               rn_shape_text(shape).text);
}

rn_shape rn_check_shape(rn_builder *b, const int64_t *dims, int64_t rank)
{
    check_rank(b, rank);
    rn_shape shape = {.rank = (int)rank};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = dims[i];
    check_extents(b, &shape);
    return shape;
}

int64_t rn_check_sum(rn_builder *b, int64_t x, int64_t y)
{
    int64_t sum;
    rn_require(b, rn_checked_add(x, y, &sum), "%" PRId64 " + %" PRId64 " overflows", x, y);
    return sum;
}

int64_t rn_check_product(rn_builder *b, int64_t x, int64_t y)
{
    int64_t product;
    rn_require(b, rn_checked_mul(x, y, &product), "%" PRId64 " * %" PRId64 " overflows", x, y);
    return product;
}

void rn_push_dim(rn_builder *b, rn_shape *shape, int64_t extent)
{
    check_rank(b, shape->rank + 1);
    shape->dims[shape->rank++] = extent;
}

rn_value *rn_new_value(rn_builder *b, rn_type type, rn_shape shape)
{
    check_extents(b, &shape);
    if (rn_type_size(type) == 0)
        rn_refuse(b, "a tensor of an unsupported element type");
    if ((uint64_t)rn_shape_count(&shape) * rn_type_size(type) > SIZE_MAX / 2)
        rn_refuse(b, "a tensor of shape %s does not fit in this address space",
                  rn_shape_text(&shape).text);
    if (b->graph->value_count == INT_MAX)
        rn_refuse(b, "too many tensors");
    rn_check(b, rn_limit_check(b->graph->arena.limits, RN_LIMIT_NODES,
                               (double)b->graph->value_count / TENSORS_PER_NODE,
                               "the model's operators unfold to the likes of"));

    rn_value *value = RN_NEW(b, rn_value, 1);
    value->type = type;
    value->shape.rank = shape.rank;
    memcpy(value->shape.dims, shape.dims, (size_t)shape.rank * sizeof shape.dims[0]);
    value->id = b->graph->value_count++;
    return value;
}

rn_value *rn_input(rn_builder *b, rn_type type, rn_shape shape)
{
    rn_graph *graph = b->graph;
    rn_value *value = rn_new_value(b, type, shape);
    graph->inputs = rn_grow(b, graph->inputs, (size_t)graph->input_count, sizeof(rn_value *));
    graph->inputs[graph->input_count++] = value;
    return value;
}

rn_value *rn_constant(rn_builder *b, rn_type type, rn_shape shape, const void *data)
{
    rn_value *value = rn_new_value(b, type, shape);
    value->constant = true;
    value->data = duplicate(b, data, rn_count(value), rn_type_size(type));
    return value;
}

rn_value *rn_borrowed(rn_builder *b, rn_type type, rn_shape shape, const void *data, rn_hash key)
{
    rn_value *value = rn_new_value(b, type, shape);
    if (rn_count(value) == 0)
        return rn_constant(b, type, shape, NULL);
    value->constant = value->borrowed = value->has_key = true;
    value->data = data;
    value->key = key;
    rn_hash_add_form(&value->key, value);
    return value;
}

/* Room for one element of any type. */
typedef union {
    int64_t integer;
    double real;
} element;

rn_value *rn_scalar(rn_builder *b, rn_type type, double value)
{
    element stored = {0};
    rn_store_float(type == RN_C64 ? RN_F32 : type, &stored, 0, value);
    return rn_constant(b, type, RN_SCALAR_SHAPE, &stored);
}

rn_value *rn_scalar_int(rn_builder *b, rn_type type, int64_t value)
{
    element stored = {0};
    rn_store_int(type == RN_C64 ? RN_F32 : type, &stored, 0, value);
    return rn_constant(b, type, RN_SCALAR_SHAPE, &stored);
}

rn_value *rn_scalar_like(rn_builder *b, const rn_value *like, double value)
{
    return rn_scalar(b, rn_compute_type(like->type), value);
}

rn_value *rn_from_shape(rn_value *constant)
{
    constant->from_shape = true;
    return constant;
}

rn_value *rn_shape_of(rn_builder *b, const rn_value *x, rn_type type)
{
    rn_require(b, type != RN_C64, "a shape cannot be complex");
    element extents[RN_MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++)
        rn_store_int(type, extents, i, x->shape.dims[i]);
    rn_value *shape = rn_constant(b, type, RN_SHAPE(x->shape.rank), extents);
    shape->from_shape = !x->constant || x->from_shape;
    return shape;
}

void rn_add_output(rn_builder *b, rn_node *node, rn_type type, rn_shape shape)
{
    rn_value *value = rn_new_value(b, type, shape);
    value->producer = node;
    node->out[node->out_count++] = value;
}

rn_node *rn_new_node(rn_builder *b, const rn_op *op, const void *attrs, rn_value *const *in,
                     int count, const rn_expr *expr)
{
    rn_node *node = RN_NEW(b, rn_node, 1);
    node->op = op;
    node->name = b->name;
    node->attrs = duplicate(b, attrs, 1, op->attrs_size);
    node->in = duplicate(b, in, count, sizeof(rn_value *));
    node->in_count = node->own_count = count;
    if (expr)
        node->expr =
            (rn_expr){expr->count, duplicate(b, expr->terms, expr->count, sizeof(rn_term))};
    return node;
}

void rn_append_node(rn_builder *b, rn_node *node)
{
    rn_graph *graph = b->graph;
    graph->nodes = rn_grow(b, graph->nodes, (size_t)graph->node_count, sizeof(rn_node *));
    node->id = graph->node_count;
    graph->nodes[graph->node_count++] = node;
    rn_node_mark_constants(node);
}

rn_node *rn_emit(rn_builder *b, const rn_op *op, const void *attrs, rn_value *const *in, int count)
{
    rn_node *node = rn_new_node(b, op, attrs, in, count, NULL);
    op->infer(b, node);
    rn_append_node(b, node);
    return node;
}

static bool input_fits(const rn_node *node, const rn_term *term)
{
    if (term->input < 0 || term->input >= node->in_count || !node->in[term->input])
        return false;
    const rn_value *input = node->in[term->input];
    const rn_shape *wanted = &node->out[0]->shape;
    rn_shape joint;
    return rn_compute_type(input->type) == term->type &&
           rn_shape_broadcast(&input->shape, wanted, &joint) && rn_shape_equal(&joint, wanted);
}

static bool term_is_sound(const rn_node *node, int index)
{
    const rn_term *term = &node->expr.terms[index];
    rn_type operands[3] = {0};
    for (int i = 0; i < rn_expr_arity(term->op); i++) {
        if (term->args[i] < 0 || term->args[i] >= index)
            return false;
        operands[i] = node->expr.terms[term->args[i]].type;
    }
    switch (term->op) {
    case RN_EXPR_INPUT:
        return input_fits(node, term);
    case RN_EXPR_RESULT:
        return node->op->takes_epilogue && term->type == rn_compute_type(node->out[0]->type);
    case RN_EXPR_CONSTANT:
        return term->type == rn_compute_type(term->type);
    case RN_EXPR_CAST:
        return term->type == rn_compute_type(term->cast_to);
    default:
        return term->type != RN_TYPE_UNKNOWN &&
               term->type == rn_expr_result_type(term->op, operands);
    }
}

rn_node *rn_emit_fused(rn_builder *b, const rn_op *op, const void *attrs, rn_value *const *in,
                       int count, int own_count, const rn_expr *expr, rn_type type)
{
    rn_node *node = rn_new_node(b, op, attrs, in, count, expr);
    node->own_count = own_count;
    op->infer(b, node);

    int terms = node->expr.count;
    bool sound = terms <= RN_EXPR_MAX_TERMS;
    for (int i = 0; sound && i < terms; i++)
        sound = term_is_sound(node, i);
    if (terms > 0)
        sound = sound && node->expr.terms[terms - 1].type == rn_compute_type(type);
    rn_require(b, sound, "the operands of a fused %s do not fit its expression", op->name);

    node->out[0]->type = type;
    rn_append_node(b, node);
    return node;
}

const void *rn_read(rn_builder *b, rn_value *value)
{
    if (rn_count(value) == 0)
        return rn_new(b, 0, 1);
    if (!value->constant) {
        if (!b->resolve)
            rn_refuse(b, "a value that must be a constant depends on the inputs");
        return b->resolve(b, value);
    }
    const void *data;
    rn_check(b, rn_fold_keep(b->graph, value, &data));
    return data;
}

static const void *read_real(rn_builder *b, rn_value *value)
{
    rn_require(b, value->type != RN_C64, "expected real numbers, found complex ones");
    return rn_read(b, value);
}

const int64_t *rn_read_ints(rn_builder *b, rn_value *value)
{
    const void *data = read_real(b, value);
    if (value->type == RN_I64)
        return data;
    int64_t count = rn_count(value), *numbers = RN_NEW(b, int64_t, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = rn_load_int(value->type, data, i);
    return numbers;
}

const double *rn_read_floats(rn_builder *b, rn_value *value)
{
    const void *data = read_real(b, value);
    int64_t count = rn_count(value);
    double *numbers = RN_NEW(b, double, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = rn_load_float(value->type, data, i);
    return numbers;
}

static const void *read_one(rn_builder *b, rn_value *value)
{
    rn_require(b, rn_count(value) == 1, "expected one number, found the shape %s",
               rn_shape_text(&value->shape).text);
    return read_real(b, value);
}

int64_t rn_read_int(rn_builder *b, rn_value *value)
{
    return rn_load_int(value->type, read_one(b, value), 0);
}

double rn_read_float(rn_builder *b, rn_value *value)
{
    return rn_load_float(value->type, read_one(b, value), 0);
}
