/* quantized.c: graph.quant, and the quantisation operations.
 *
 * Operations always work on real numbers. A tensor with an entry is rounded to its integers and
 * read back, and passes turn what lies between two such tensors into integer kernels. */
#include "import/nnef/expand.h"

#include <math.h>
#include <string.h>

#include "import/nnef/tensor_file.h"
#include "ops/formulas.h"
#include "ops/map.h"
#include "ops/quantize.h"
#include "ops/reshape.h"

typedef rn_nnef_term term;

/* The parameters of zero_point_linear_quantize. */
enum { X, ZERO_POINT, SCALE, BITS, SIGNED, SYMMETRIC };

/* No entry says which axis its list of scales runs along. In weights the channels come first, or
 * else last, as TFLite's do; in other tensors they come second. */
static int sliced_axis(rn_builder *b, int rank, const int64_t *extents, int64_t count,
                       bool is_weights)
{
    int likeliest[] = {is_weights ? 0 : 1, rank - 1, 1, 0};
    for (size_t i = 0; i < RN_COUNT_OF(likeliest); i++)
        if (likeliest[i] >= 0 && likeliest[i] < rank && extents[likeliest[i]] == count)
            return likeliest[i];
    rn_raise(b, RN_ERR_MODEL, "the quantisation fits no axis of channels");
}

/* ---- Entries ---- */

static double number_at(rn_nnef_expander *e, const term *numbers, int index)
{
    if (rn_nnef_is_list(numbers) && numbers->count > 0)
        numbers = &numbers->items[index % numbers->count];
    rn_require(e->b, rn_nnef_is_number(numbers), "scales and zero points must be numbers");
    return rn_nnef_number(numbers);
}

static void describe(rn_nnef_expander *e, rn_source_value *source, const term *arguments)
{
    rn_port *port = &source->port;
    int count = (int)rn_max_i64(rn_max_i64(arguments[SCALE].count, arguments[ZERO_POINT].count), 1);
    float *scales = RN_NNEF_KEEP(e->reader, float, count);
    int64_t *zero_points = RN_NNEF_KEEP(e->reader, int64_t, count);
    for (int i = 0; i < count; i++) {
        rn_store_float(RN_F32, scales, i, number_at(e, &arguments[SCALE], i));
        rn_store_float(RN_I64, zero_points, i, number_at(e, &arguments[ZERO_POINT], i));
    }
    int axis = count == 1       ? 0
               : port->rank < 0 ? 1
                                : sliced_axis(e->b, port->rank, port->shape, count, source->stored);
    rn_quantization *quantization = RN_NNEF_KEEP(e->reader, rn_quantization, 1);
    *quantization = (rn_quantization){(size_t)count, axis, scales, zero_points};
    port->quantization = quantization;
}

static term apply_zero_point(rn_nnef_expander *e, term *arguments, int *value)
{
    double bits = number_at(e, &arguments[BITS], 0);
    rn_require(e->b, bits >= 1 && bits <= 32 && arguments[SIGNED].kind == RN_NNEF_LOGICAL,
               "it needs from 1 to 32 bits, signed or not");
    rn_type type = rn_nnef_integer_type((int64_t)bits, arguments[SIGNED].integer);
    const rn_source_value *source = rn_nnef_source_value(e, *value);
    bool is_input = !source->stored && source->port.rank >= 0;
    if (!is_input && !(source->stored && source->stored->type == type)) {
        arguments[X] = rn_nnef_apply(e, "_quantize", arguments);
        *value = arguments[X].tensor;
    }
    rn_nnef_source_value(e, *value)->port.type = type;
    describe(e, rn_nnef_source_value(e, *value), arguments);
    return rn_nnef_apply(e, "_dequantize", arguments);
}

/* With any other rule callers see floats, rounded as it says. */
static term apply_range(rn_nnef_expander *e, const rn_nnef_fragment *rule, term *arguments,
                        int *value)
{
    const rn_source_value *source = rn_nnef_source_value(e, *value);
    if (!source->stored || !rn_type_is_integer(source->stored->type)) {
        bool is_input = !source->stored && source->port.rank >= 0;
        term real = rn_nnef_invoke(e, rule, arguments, RN_F32);
        *value = is_input ? *value : rn_nnef_value_of(e, real);
        return real;
    }
    bool has_flags = !strcmp(rule->name->text, "min_max_linear_quantize");
    if (!has_flags && strcmp(rule->name->text, "linear_quantize") != 0)
        rn_refuse(e->b, "cannot read integers that were made by %s", rule->name->text);
    term is_signed = {RN_NNEF_LOGICAL, .integer = rn_type_is_signed(source->stored->type)};
    term all[] = {arguments[0], arguments[1], arguments[2],
                  arguments[3], is_signed,    has_flags ? arguments[5] : (term){RN_NNEF_LOGICAL}};
    return rn_nnef_apply(e, "_from_codes", all);
}

term rn_nnef_quantize(rn_nnef_expander *e, const rn_nnef_syntax *entry, int *value)
{
    rn_nnef_place place = e->place;
    e->file = RN_NNEF_QUANT_FILE;
    e->place = entry->place;
    const rn_nnef_fragment *rule = entry->name->fragment;
    if (!rule || !rule->has_body)
        rule = strstr(entry->name->text, "_quantize") && *entry->name->text != '_'
                   ? rn_nnef_builtin(e, entry->name)
                   : NULL;
    if (!rule || rule->parameter_count == 0)
        rn_refuse(e->b, "the quantisation %s is not supported", entry->name->text);

    term x = rn_nnef_tensor_term(*value), *arguments = rn_nnef_bind(e, rule, &x, entry);
    x = rule->op && !strcmp(rule->name->text, "zero_point_linear_quantize")
            ? apply_zero_point(e, arguments, value)
            : apply_range(e, rule, arguments, value);
    e->file = RN_NNEF_GRAPH_FILE;
    e->place = place;
    return x;
}

/* ---- Operations ---- */

static rn_value *parameter_for(const rn_nnef_call *c, const rn_value *x, const char *name,
                               rn_type type)
{
    rn_builder *b = c->b;
    rn_value *numbers = rn_cast(b, rn_nnef_tensor(c, name), type);
    int64_t count = rn_count(numbers);
    if (count == 1)
        return rn_reshape(b, numbers, RN_SCALAR_SHAPE);
    if (numbers->shape.rank > 1 || rn_nnef_argument(c, name)->kind == RN_NNEF_TENSOR)
        return rn_nnef_extend(b, numbers, x->shape.rank);
    return rn_along_axis(b, numbers,
                         sliced_axis(b, x->shape.rank, x->shape.dims, count, x->constant),
                         x->shape.rank);
}

static bool is_same_number(rn_builder *b, rn_value *x, rn_value *y)
{
    return x->type == y->type && x->constant && y->constant && rn_count(x) == 1 &&
           rn_count(y) == 1 && rn_read_float(b, x) == rn_read_float(b, y);
}

/* Converters give a conv the entry of the ReLU after it, and the first of two equal roundings
 * around clamps changes nothing. Returns x without it, so that the conv can do all the rest; or
 * NULL. */
static rn_value *unrounded(rn_builder *b, rn_value *x, rn_value *scale, rn_value *zero, int clamps)
{
    const rn_node *node = x->producer;
    rn_expr_op op = rn_map_operation(node);
    if ((op == RN_EXPR_MIN || op == RN_EXPR_MAX) && clamps > 0) {
        rn_value *inner = unrounded(b, node->in[0], scale, zero, clamps - 1);
        return inner ? rn_binary(b, op, inner, node->in[1]) : NULL;
    }
    const rn_node *steps[] = {rn_made_by(x, &rn_op_dequantize), NULL};
    steps[1] = steps[0] ? rn_made_by(node->in[0], &rn_op_quantize) : NULL;
    for (int i = 0; i < 2; i++)
        if (!steps[i] || !is_same_number(b, steps[i]->in[1], scale) ||
            !is_same_number(b, steps[i]->in[2], zero))
            return NULL;
    return steps[1]->in[0]->type == x->type ? steps[1]->in[0] : NULL;
}

/* Integers are taken to be the codes already. */
static rn_value *lower_quantize(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    int64_t bits = rn_nnef_int(c, "bits");
    rn_require(b, bits >= 1 && bits <= 32, "it needs from 1 to 32 bits");
    bool is_signed = rn_nnef_int(c, "signed");
    rn_type type = rn_nnef_integer_type(bits, is_signed);
    if (!rn_type_is_float(x->type))
        return rn_cast(b, x, type);

    rn_value *scale = parameter_for(c, x, "scale", RN_F32);
    rn_value *zero = parameter_for(c, x, "zero_point", type);
    bool is_clamp = rn_made_by(x, &rn_op_map);
    rn_value *direct = is_clamp ? unrounded(b, x, scale, zero, 2) : NULL;
    rn_value *codes = rn_quantize(b, direct ? direct : x, scale, zero);
    /* Tract calls a tensor symmetric if its zero point is 0, and uses the lowest code all the same.
     */
    bool skips_lowest = is_signed && rn_nnef_int(c, "symmetric") && !c->is_tract;
    double highest = ldexp(1, (int)bits - is_signed) - 1;
    if (bits == rn_type_bits(type) && !skips_lowest)
        return codes;
    return rn_clamp(b, codes, is_signed ? skips_lowest - highest - 1 : 0, highest);
}

static rn_value *lower_dequantize(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    if (rn_type_is_float(x->type))
        return x;
    return rn_dequantize(b, x, parameter_for(c, x, "scale", RN_F32),
                         parameter_for(c, x, "zero_point", x->type));
}

/* The result of one of tract's products with explicit parameters. */
static rn_value *lower_requantize(rn_builder *b, const rn_nnef_call *c)
{
    rn_value *x = rn_nnef_operand(c);
    const char *name = rn_nnef_string(c, "to");
    rn_value *like = rn_nnef_tensor(c, "like");
    const rn_node *real = rn_made_by(like, &rn_op_dequantize);
    rn_nnef_type to = *name ? rn_nnef_parse_type(b, name)
                            : (rn_nnef_type){(real ? real->in[0] : like)->type, true};
    rn_value *scale = parameter_for(c, x, "scale", RN_F32);
    rn_value *zero = parameter_for(c, x, "zero_point", to.type);
    rn_value *codes = rn_quantize(b, x, scale, zero);
    return to.is_quantized ? rn_dequantize(b, codes, scale, zero) : codes;
}

#define PAIRS "a0 = 0, a_scale = 1.0, b0 = 0, b_scale = 1.0, c0 = 0, c_scale = 1.0"

const rn_nnef_op rn_nnef_quantized_ops[] = {
    {"_quantize(x, zero_point, scale, bits, signed, symmetric)", lower_quantize},
    {"_dequantize(x, zero_point, scale)", lower_dequantize},
    {"_requantize(x, zero_point, scale, to, like)", lower_requantize},
    {"zero_point_linear_quantize(x, zero_point, scale, bits, signed, symmetric = false) = "
     "_dequantize(_quantize(x, zero_point, scale, bits, signed, symmetric), zero_point, scale)"},
    {"_step(min, max, bits, signed, symmetric) = "
     "sub(max, min) / scalar(2 ^ bits - 1 - integer(signed && symmetric))"},
    {"_from_codes(x, min, max, bits, signed, symmetric) = min + _step(min, max, bits, signed, "
     "symmetric) * (scalar(x) + scalar(2 ^ (bits - 1) - integer(symmetric) if signed else 0))"},
    {"_to_grid(x, min, max, step) = round((clamp(x, min, max) - min) / step) * step + min"},
    {"min_max_linear_quantize(x, min, max, bits, signed, symmetric) = "
     "_to_grid(x, min, max, _step(min, max, bits, signed, symmetric))"},
    {"linear_quantize(x, min, max, bits) = min_max_linear_quantize(x, min, max, bits, false, "
     "false)"},
    {"_to_power(x, top, bits) = "
     "sign(x) * pow(2.0, round(clamp(log2(abs(x)), top - scalar(2 ^ bits - 1), top)))"},
    {"logarithmic_quantize(x, max, bits) = _to_power(x, ceil(log(max) / log(2.0)), bits)"},
    {"tract_core_qconv(input, filter, bias = 0, groups = 1, dilation = [], stride = [], "
     "padding = [], border = 'constant', " PAIRS ", output_dt = '') = _requantize(conv("
     "_dequantize(input, b0, b_scale), _dequantize(filter, a0, a_scale), bias, border, padding, "
     "stride, dilation, groups), c0, c_scale, output_dt, input)"},
    {0},
};
