/* epilogue.c: recognises the epilogues that have kernels of their own, and runs all of them. */
#include "cpu/epilogue.h"

#include <math.h>
#include <string.h>

#include "cpu/move.h"

enum { BIAS = 2 }; /* among a product's inputs */

/* Reads an expression from its result backwards. */
typedef struct {
    const rn_node *node;
    const rn_term *at; /* NULL without an epilogue */
} chain;

static chain chain_of(const rn_node *node)
{
    return (chain){node, node->expr.count ? &node->expr.terms[node->expr.count - 1] : NULL};
}

static const rn_term *argument(const chain *c, int i)
{
    return &c->node->expr.terms[c->at->args[i]];
}

static bool take(chain *c, rn_expr_op op)
{
    if (!c->at || c->at->op != op)
        return false;
    c->at = argument(c, 0);
    return true;
}

static bool at_result(const chain *c)
{
    return !c->at || c->at->op == RN_EXPR_RESULT;
}

/* Steps over a commutative operation with a leaf of the given kind, and returns that leaf. */
static const rn_term *take_with(chain *c, rn_expr_op op, rn_expr_op leaf)
{
    for (int side = 1; side >= 0 && c->at && c->at->op == op; side--) {
        const rn_term *term = argument(c, side);
        bool is_nan = term->op == RN_EXPR_CONSTANT && term->type == RN_F32 && isnan(term->real);
        if (term->op == leaf && !is_nan) {
            c->at = argument(c, !side);
            return term;
        }
    }
    return NULL;
}

static double take_constant(chain *c, rn_expr_op op, double otherwise)
{
    const rn_term *term = take_with(c, op, RN_EXPR_CONSTANT);
    return !term ? otherwise : term->type == RN_F32 ? term->real : (double)term->integer;
}

static bool is_per_column(const rn_node *node, const rn_value *value)
{
    return value->shape.rank > 0 && rn_dim(value, -1) == rn_dim(node->out[0], -1) &&
           rn_count(value) == rn_dim(value, -1);
}

/* clamp(result + addend), where the addend is a whole tensor, a row, or NULL. */
static bool match_sink(const rn_node *node, float *low, float *high, rn_value **addend)
{
    if (!rn_type_is_float(node->in[0]->type))
        return *addend = NULL, node->expr.count == 0;
    chain c = chain_of(node);
    *high = (float)take_constant(&c, RN_EXPR_MIN, INFINITY);
    *low = (float)take_constant(&c, RN_EXPR_MAX, -INFINITY);
    const rn_term *added = take_with(&c, RN_EXPR_ADD, RN_EXPR_INPUT);
    *addend = added ? node->in[added->input] : NULL;
    return at_result(&c) && node->out[0]->type == RN_F32 &&
           (!added || rn_count(*addend) == rn_count(node->out[0]) || is_per_column(node, *addend));
}

bool rn_cpu_fits_sink(const rn_node *node)
{
    float low, high;
    rn_value *addend;
    return match_sink(node, &low, &high, &addend);
}

static bool is_parameter(const rn_node *node, const rn_term *term)
{
    if (!term || term->op != RN_EXPR_INPUT)
        return term && term->op == RN_EXPR_CONSTANT;
    return rn_count(node->in[term->input]) == 1 || is_per_column(node, node->in[term->input]);
}

static rn_cpu_parameter read_parameter(rn_cpu_draft *d, const rn_term *term)
{
    if (term->op == RN_EXPR_INPUT) {
        rn_value *value = d->node->in[term->input];
        return (rn_cpu_parameter){rn_cpu_read_words(d, value), rn_count(value) > 1};
    }
    rn_cpu_parameter parameter = {RN_NO_OPERAND, false, (int32_t)term->integer};
    if (term->type == RN_F32)
        memcpy(&parameter.constant, &(float){(float)term->real}, RN_WORD);
    return parameter;
}

static bool is_whole_within(double x, double low, double high)
{
    return x >= low && x <= high && x == floor(x);
}

/* cast(clamp(scaled + zero)), where `scaled` is rescale(result) or round(float(result) * scale). */
static const rn_cpu_requantizer *match_requantizer(rn_cpu_draft *d)
{
    const rn_node *node = d->node;
    rn_type type = node->out[0]->type;
    chain c = chain_of(node);
    if ((type != RN_I8 && type != RN_U8) || rn_type_is_float(node->in[0]->type) ||
        !take(&c, RN_EXPR_CAST))
        return NULL;
    bool fixed_point = c.at->type == RN_I32;
    double least = (double)rn_type_min(fixed_point ? RN_I32 : type);
    double most = (double)rn_type_max(fixed_point ? RN_I32 : type);
    double high = take_constant(&c, RN_EXPR_MIN, most), low = take_constant(&c, RN_EXPR_MAX, least);
    double zero = take_constant(&c, RN_EXPR_ADD, 0);

    const rn_term *multiplier = NULL, *shift = NULL;
    if (c.at->op == RN_EXPR_RESCALE) {
        multiplier = argument(&c, 1), shift = argument(&c, 2);
        take(&c, RN_EXPR_RESCALE);
    } else if (take(&c, RN_EXPR_ROUND)) {
        multiplier = take_with(&c, RN_EXPR_MUL, RN_EXPR_CONSTANT);
        multiplier = multiplier ? multiplier : take_with(&c, RN_EXPR_MUL, RN_EXPR_INPUT);
        if (c.at->op != RN_EXPR_CAST || c.at->cast_to != RN_F32)
            return NULL;
        take(&c, RN_EXPR_CAST);
    }
    if (!at_result(&c) || !is_parameter(node, multiplier) ||
        (shift && !is_parameter(node, shift)) || !is_whole_within(low, least, most) ||
        !is_whole_within(high, least, most) || !is_whole_within(zero, INT16_MIN, INT16_MAX))
        return NULL;

    rn_cpu_requantizer *r = rn_draft_alloc(d->draft, sizeof *r);
    if (!r)
        return NULL;
    *r = (rn_cpu_requantizer){read_parameter(d, multiplier),
                              {RN_NO_OPERAND},
                              fixed_point,
                              (int32_t)zero,
                              (int32_t)low,
                              (int32_t)high};
    if (shift)
        r->shift = read_parameter(d, shift);
    return r;
}

rn_cpu_epilogue rn_cpu_no_epilogue(int out, int64_t columns)
{
    return (rn_cpu_epilogue){out, RN_NO_OPERAND, RN_NO_OPERAND, columns, 0, -INFINITY, INFINITY};
}

rn_cpu_epilogue rn_cpu_plan_epilogue(rn_cpu_draft *d)
{

    const rn_node *node = d->node;
    rn_cpu_epilogue e =
        rn_cpu_no_epilogue(rn_draft_write(d->draft, node->out[0]), rn_dim(node->out[0], -1));
    e.bias = rn_cpu_read_words(d, node->in[BIAS]);

    rn_cpu_epilogue in_registers = e;
    rn_value *addend;
    if (match_sink(node, &in_registers.low, &in_registers.high, &addend)) {
        in_registers.addend = rn_cpu_read_words(d, addend);
        in_registers.addend_pitch = addend && !is_per_column(node, addend) ? e.columns : 0;
        return in_registers;
    }
    if (!(e.requantizer = match_requantizer(d)))
        e.formula = rn_formula_compile(d, e.out, RN_NO_OPERAND, true);
    return e;
}

rn_cpu_epilogue rn_cpu_plan_activation(rn_cpu_draft *d, const rn_node *producer)
{
    rn_cpu_epilogue e = rn_cpu_no_epilogue(RN_NO_OPERAND, 0);
    e.bias = rn_cpu_read_words(d, producer->in[BIAS]);
    rn_cpu_epilogue in_registers = e;
    rn_value *addend;
    if (match_sink(producer, &in_registers.low, &in_registers.high, &addend))
        return in_registers;
    rn_cpu_draft upstream = *d;
    upstream.node = producer;
    e.formula = rn_formula_compile(&upstream, RN_NO_OPERAND, RN_NO_OPERAND, true);
    return e;
}

rn_sink rn_cpu_sink(const rn_cpu_epilogue *epilogue, const rn_cpu_range *range, rn_cpu_block block,
                    rn_cpu_buffer *buffer)
{
    rn_sink sink = {.low = epilogue->low, .high = epilogue->high};
    if (rn_cpu_is_buffered(epilogue)) {
        sink.out = buffer->words;
        sink.pitch = block.columns;
    } else {
        sink.pitch = epilogue->columns;
        sink.out =
            (int32_t *)rn_cpu_at(range, epilogue->out) + block.row * sink.pitch + block.column;
    }
    if (epilogue->bias != RN_NO_OPERAND)
        sink.bias = (const int32_t *)rn_cpu_at(range, epilogue->bias) + block.column;
    if (epilogue->addend != RN_NO_OPERAND) {
        sink.addend_pitch = epilogue->addend_pitch;
        sink.addend = (const float *)rn_cpu_at(range, epilogue->addend) +
                      block.row * sink.addend_pitch + block.column;
    }
    return sink;
}

static rn_column_words column_words(const rn_cpu_parameter *parameter, const rn_cpu_range *range,
                                    int64_t column)
{
    const int32_t *words = rn_cpu_at(range, parameter->operand);
    if (parameter->per_column)
        return (rn_column_words){words + column, true};
    return (rn_column_words){words ? words : &parameter->constant, false};
}

void rn_cpu_finish_block(const rn_cpu_epilogue *epilogue, const rn_cpu_range *range,
                         rn_cpu_block block, rn_cpu_buffer *buffer)
{
    const rn_cpu_requantizer *r = epilogue->requantizer;
    if (epilogue->formula) {
        memset(buffer->words + block.rows * block.columns, 0, RN_GROUP * RN_WORD);
        rn_formula_run(epilogue->formula, range, block, buffer->words);
    } else if (r) {
        uint8_t *out = rn_cpu_at(range, epilogue->out);
        range->kernels->requantize(&(rn_requantize_job){
            .out = out + block.row * epilogue->columns + block.column,
            .pitch = epilogue->columns,
            .sums = buffer->words,
            .rows = block.rows,
            .columns = block.columns,
            .multipliers = column_words(&r->multiplier, range, block.column),
            .shifts = r->fixed_point ? column_words(&r->shift, range, block.column)
                                     : (rn_column_words){NULL},
            .zero = r->zero,
            .low = r->low,
            .high = r->high});
    }
}
