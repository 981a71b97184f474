/* formula.c: compiles expressions. */
#include "cpu/formula.h"

#include <math.h>
#include <string.h>

#include "cpu/move.h"

enum { FIRST_CONSTANT = RN_EXPR_MAX_TERMS };

typedef struct {
    rn_cpu_draft *d;
    rn_formula *formula;
    int result;
    rn_term terms[RN_EXPR_MAX_TERMS];
    uint8_t places[RN_EXPR_MAX_TERMS]; /* of each term's value */
    int uses[RN_EXPR_MAX_TERMS];
    bool absorbed[RN_EXPR_MAX_TERMS];           /* by the instruction of its one user */
    rn_formula_input *loads[RN_EXPR_MAX_TERMS]; /* of bytes, if that alone gives the term's value */

    rn_formula_instruction instructions[2 * RN_EXPR_MAX_TERMS];
    int32_t constants[RN_FORMULA_MAX_CONSTANTS];
    int64_t strides[RN_EXPR_MAX_TERMS][RN_MAX_RANK]; /* of each input */
} compiler;

static bool is_integer(const compiler *c, int term)
{
    return c->terms[term].type != RN_F32;
}

static uint8_t add_constant(compiler *c, int32_t bits)
{
    int i = 0;
    while (i < c->formula->constant_count && c->constants[i] != bits)
        i++;
    if (i == c->formula->constant_count)
        c->constants[c->formula->constant_count++] = bits;
    return (uint8_t)(FIRST_CONSTANT + i);
}

static uint8_t add_literal(compiler *c, const rn_term *term)
{
    int32_t bits = (int32_t)term->integer;
    if (term->type == RN_F32)
        memcpy(&bits, &(float){(float)term->real}, sizeof bits);
    return add_constant(c, bits);
}

static uint8_t new_register(compiler *c)
{
    return (uint8_t)c->formula->register_count++;
}

/* Unused arguments repeat the first. */
static uint8_t emit(compiler *c, uint8_t target, int op, bool integer, int a, int b, int third)
{
    rn_lanewise *kernel = c->d->kernels->lanewise[integer][op];
    bool is_costly = (op >= RN_EXPR_SQRT && op <= RN_EXPR_SIGMOID) || op == RN_LANE_GATE;
    c->formula->cycles += !kernel ? 30 : is_costly ? 2 : 0.15;
    c->instructions[c->formula->instruction_count++] = (rn_formula_instruction){
        kernel ? kernel : rn_formula_scalar_kernel((rn_expr_op)op, integer),
        target,
        {(uint8_t)a, (uint8_t)b, (uint8_t)third}};
    return target;
}

/* Brings an int32 into the range of a narrower type, as its arithmetic would have. */
static uint8_t wrap(compiler *c, uint8_t target, uint8_t x, rn_type type)
{
    if (rn_type_is_signed(type))
        return emit(c, target, RN_LANE_NARROW, true, x, add_constant(c, 32 - rn_type_bits(type)),
                    x);
    return emit(c, target, RN_EXPR_AND, true, x, add_constant(c, (int32_t)rn_type_max(type)), x);
}

static uint8_t compile_cast(compiler *c, const rn_term *term, bool is_last)
{
    rn_type from = c->terms[term->args[0]].type, to = term->cast_to;
    uint8_t x = c->places[term->args[0]];
    bool integer = from != RN_F32;
    bool store_converts = is_last && to == c->d->node->out[0]->type && to != RN_BOOL &&
                          rn_cpu_word_type(to) == rn_cpu_word_type(from);
    if (from == to || store_converts)
        return x;
    if (to == RN_BOOL)
        return emit(c, new_register(c), RN_EXPR_NE, integer, x, add_constant(c, 0), x);
    if (integer && rn_type_is_integer(to)) {
        bool fits = rn_type_min(from) >= rn_type_min(to) && rn_type_max(from) <= rn_type_max(to);
        return fits ? x : wrap(c, new_register(c), x, to);
    }
    uint8_t target = new_register(c);
    const rn_term *sum = &c->terms[term->args[0]];
    if (c->absorbed[term->args[0]]) {
        const int *quotient = c->terms[c->terms[sum->args[0]].args[0]].args;
        emit(c, target, RN_LANE_QUANTIZE, false, c->places[quotient[0]], c->places[quotient[1]],
             c->places[sum->args[1]]);
    } else if (integer || to != RN_F16) {
        x = emit(c, target, RN_LANE_CONVERT, integer, x, x, x);
    }
    if (to == RN_F16)
        return emit(c, target, RN_LANE_NARROW, false, x, x, x);
    if (rn_type_size(to) < RN_WORD)
        emit(c, target, RN_LANE_CLAMP, true, target, add_constant(c, (int32_t)rn_type_min(to)),
             add_constant(c, (int32_t)rn_type_max(to)));
    return target;
}

static bool may_leave_range(rn_expr_op op)
{
    return op == RN_EXPR_NEG || op == RN_EXPR_ABS || op == RN_EXPR_NOT || op == RN_EXPR_SHL ||
           op == RN_EXPR_POW || (op >= RN_EXPR_ADD && op <= RN_EXPR_DIV);
}

static uint8_t compile_operation(compiler *c, const rn_term *term)
{
    int op = term->op, arity = rn_expr_arity(term->op);
    int args[3] = {term->args[0], term->args[arity > 1], term->args[arity - 1]};
    bool integer = is_integer(c, args[2]);
    if (c->absorbed[args[0]] || c->absorbed[args[1]]) {
        int side = c->absorbed[args[1]], other = args[!side];
        const rn_term *inner = &c->terms[args[side]];
        if (op == RN_EXPR_MUL) {
            op = RN_LANE_GATE;
            args[0] = args[2] = other, args[1] = inner->args[0];
        } else {
            op = op == RN_EXPR_ADD ? RN_LANE_MUL_ADD : RN_LANE_CLAMP;
            args[0] = inner->args[0], args[1] = inner->args[1], args[2] = other;
        }
    }
    int a = c->places[args[0]], b = c->places[args[1]];
    if (op == RN_EXPR_NOT)
        op = RN_EXPR_XOR, b = add_constant(c, term->type == RN_BOOL ? 1 : -1);
    if (op == RN_EXPR_POW && !integer && c->terms[args[1]].op == RN_EXPR_CONSTANT &&
        c->terms[args[1]].real == 2)
        op = RN_EXPR_MUL, b = a;

    uint8_t target = emit(c, new_register(c), op, integer, a, b, c->places[args[2]]);
    if (rn_type_is_integer(term->type) && term->type != RN_I32 && may_leave_range(term->op))
        wrap(c, target, target, term->type);
    return target;
}

static uint8_t add_input(compiler *c, int t)
{
    const rn_term *term = &c->terms[t];
    const rn_node *node = c->d->node;
    rn_value *value = term->op == RN_EXPR_INPUT ? node->in[term->input] : NULL;
    bool as_stored = value && rn_cpu_word_type(value->type) != RN_TYPE_UNKNOWN;
    rn_type type = as_stored ? value->type : RN_F32;
    int index = c->formula->input_count++;
    rn_formula_input *input = &c->formula->inputs[index];
    input->operand = as_stored ? rn_draft_read(c->d->draft, value)
                     : value   ? rn_cpu_read_words(c->d, value)
                               : c->result;
    input->widen = rn_cpu_widener(c->d->kernels, type);
    input->size = (int64_t)rn_type_size(type);
    c->loads[t] = rn_type_is_byte(type) ? input : NULL;
    rn_broadcast_strides(&(value ? value : node->out[0])->shape, &node->out[0]->shape,
                         c->strides[index]);
    return input->target = new_register(c);
}

/* Leaves to the load of a byte its cast to a word, and then the subtraction of a zero point. */
static bool joins_load(compiler *c, int t)
{
    const rn_term *term = &c->terms[t], *from = &c->terms[term->args[0]];
    rn_formula_input *load = c->loads[term->args[0]];
    if (!load || c->uses[term->args[0]] != 1)
        return false;
    if (from->op == RN_EXPR_INPUT) {
        if (term->op != RN_EXPR_CAST || (term->cast_to != RN_F32 && term->cast_to != RN_I32))
            return false;
        load->widen = c->d->kernels->convert[from->type][term->cast_to];
        c->loads[t] = load;
        return true;
    }
    if (term->op != RN_EXPR_SUB || c->terms[term->args[1]].op != RN_EXPR_CONSTANT)
        return false;
    const rn_term *constant = &c->terms[term->args[1]];
    double zero = constant->type == RN_F32 ? constant->real : (double)constant->integer;
    if (!(fabs(zero) <= UINT8_MAX) || zero != floor(zero))
        return false;
    load->zero = (int32_t)zero;
    return true;
}

static bool is_bound(const rn_term *term)
{
    return term->op == RN_EXPR_CONSTANT && (term->type != RN_F32 || !isnan(term->real));
}

/* Whether the term takes in the operation that makes its argument number `side`. */
static bool absorbs(const compiler *c, const rn_term *term, int side)
{
    const rn_term *inner = &c->terms[term->args[side]];
    if (c->uses[term->args[side]] != 1)
        return false;
    switch (term->op) {
    case RN_EXPR_ADD:
        return inner->op == RN_EXPR_MUL && !c->absorbed[inner->args[0]] &&
               !c->absorbed[inner->args[1]];
    case RN_EXPR_MUL:
        return inner->op == RN_EXPR_SIGMOID;
    case RN_EXPR_MIN:
        return side == 0 && inner->op == RN_EXPR_MAX && is_bound(&c->terms[inner->args[1]]) &&
               is_bound(&c->terms[term->args[1]]);
    default:
        return false;
    }
}

/* A cast of round(a / b) + c to an integer takes in those three operations. */
static void find_quantization(compiler *c, const rn_term *cast)
{
    static const rn_expr_op steps[] = {RN_EXPR_ADD, RN_EXPR_ROUND, RN_EXPR_DIV};
    int chain[RN_COUNT_OF(steps)];
    const rn_term *user = cast;
    for (size_t i = 0; i < RN_COUNT_OF(steps); i++) {
        chain[i] = user->args[0];
        user = &c->terms[chain[i]];
        if (user->op != steps[i] || c->uses[chain[i]] != 1)
            return;
    }
    if (rn_type_is_integer(cast->cast_to) && !c->absorbed[c->terms[chain[0]].args[1]])
        for (size_t i = 0; i < RN_COUNT_OF(steps); i++)
            c->absorbed[chain[i]] = true;
}

/* Finds a * b + c, a * sigmoid(b), min(max(a, low), high) and quantisation, which are one
 * instruction each. */
static void find_pairs(compiler *c, int count)
{
    for (int t = 0; t < count; t++)
        for (int i = 0; i < rn_expr_arity(c->terms[t].op); i++)
            c->uses[c->terms[t].args[i]]++;
    for (int t = 0; t < count; t++) {
        const rn_term *term = &c->terms[t];
        if (term->op == RN_EXPR_CAST)
            find_quantization(c, term);
        if (rn_expr_arity(term->op) != 2)
            continue;
        int side = !absorbs(c, term, 0);
        c->absorbed[term->args[side]] = absorbs(c, term, side);
    }
}

static bool is_read(const rn_term *term)
{
    return term->op == RN_EXPR_INPUT || term->op == RN_EXPR_RESULT;
}

/* Zero points come as integers that are cast to floats. */
static void cast_constants(compiler *c, int count)
{
    for (rn_term *term = c->terms; term < c->terms + count; term++) {
        if (term->op != RN_EXPR_CAST || term->cast_to != RN_F32)
            continue;
        const rn_term *from = &c->terms[term->args[0]];
        if (from->op == RN_EXPR_CONSTANT && rn_type_is_integer(from->type))
            *term = (rn_term){RN_EXPR_CONSTANT, RN_F32, .real = (float)from->integer};
    }
}

static void compile_terms(compiler *c, int count)
{
    cast_constants(c, count);
    find_pairs(c, count);
    for (int t = 0; t < count; t++) {
        const rn_term *term = &c->terms[t];
        if (is_read(term))
            c->places[t] = add_input(c, t);
        else if (term->op == RN_EXPR_CONSTANT)
            c->places[t] = add_literal(c, term);
        else if (joins_load(c, t))
            c->places[t] = c->places[term->args[0]];
        else if (term->op == RN_EXPR_CAST)
            c->places[t] = compile_cast(c, term, t == count - 1);
        else if (!c->absorbed[t])
            c->places[t] = compile_operation(c, term);
    }
    c->formula->result = c->places[count - 1];
}

/* Renumbers the registers: first the inputs', and then as few as the instructions can share, since
 * fewer registers mean longer tiles. */
static void share_registers(compiler *c)
{
    rn_formula *f = c->formula;
    int last_read[FIRST_CONSTANT] = {0}, busy_until[FIRST_CONSTANT] = {0};
    for (int i = 0; i < f->instruction_count; i++)
        for (int k = 0; k < 3; k++)
            if (c->instructions[i].args[k] < FIRST_CONSTANT)
                last_read[c->instructions[i].args[k]] = i;
    uint8_t renamed[FIRST_CONSTANT + RN_FORMULA_MAX_CONSTANTS];
    for (size_t place = 0; place < sizeof renamed; place++)
        renamed[place] = (uint8_t)place;
    if (f->result < FIRST_CONSTANT)
        last_read[f->result] = f->instruction_count;

    for (f->register_count = 0; f->register_count < f->input_count; f->register_count++) {
        rn_formula_input *input = &f->inputs[f->register_count];
        renamed[input->target] = (uint8_t)f->register_count;
        input->target = (uint8_t)f->register_count;
    }
    for (int i = 0, previous = -1; i < f->instruction_count; i++) {
        rn_formula_instruction *instruction = &c->instructions[i];
        for (int k = 0; k < 3; k++)
            instruction->args[k] = renamed[instruction->args[k]];
        if (instruction->target != previous) { /* else it is the second of its term */
            int number = f->input_count;
            while (number < f->register_count && busy_until[number] > i)
                number++;
            f->register_count += number == f->register_count;
            previous = instruction->target;
            busy_until[number] = last_read[previous];
            renamed[previous] = (uint8_t)number;
        }
        instruction->target = renamed[previous];
    }
    f->result = renamed[f->result];
}

static void lay_out_matrix(compiler *c, bool by_blocks)
{
    rn_formula *f = c->formula;
    rn_shape shape = c->d->node->out[0]->shape;
    if (!by_blocks)
        rn_merge_axes(&shape, c->strides, f->input_count);
    int last = --shape.rank;
    f->columns = shape.dims[last];
    f->rows = rn_shape_count(&shape);
    for (int i = 0; i < f->input_count; i++) {
        f->inputs[i].rows = rn_walk_strided(&shape, c->strides[i]);
        f->inputs[i].repeats = c->strides[i][last] == 0 && f->columns > 1;
    }
}

static bool keep_code(compiler *c)
{
    rn_formula *f = c->formula;
    size_t bytes = (size_t)f->instruction_count * sizeof *f->instructions;
    f->instructions = rn_draft_alloc(c->d->draft, bytes);
    f->constants = rn_draft_alloc(c->d->draft, (size_t)f->constant_count * sizeof *f->constants);
    if (!f->instructions || !f->constants)
        return false;
    memcpy(f->instructions, c->instructions, bytes);
    for (int i = 0; i < f->constant_count; i++)
        for (int lane = 0; lane < RN_GROUP; lane++)
            f->constants[i][lane] = c->constants[i];
    return true;
}

const rn_formula *rn_formula_compile(rn_cpu_draft *d, int out, int result, bool by_blocks)
{
    rn_type type = d->node->out[0]->type;
    rn_expr expr = d->node->expr;
    const rn_term only_result = {RN_EXPR_RESULT, rn_compute_type(type)};
    if (expr.count == 0)
        expr = (rn_expr){1, &only_result};
    size_t reads = 0;
    for (int t = 0; t < expr.count; t++)
        reads += is_read(&expr.terms[t]);

    rn_formula *f = rn_draft_alloc(d->draft, sizeof *f);
    if (!f || !(f->inputs = rn_draft_alloc(d->draft, reads * sizeof *f->inputs)))
        return NULL;
    f->out = out;
    f->out_size = (int64_t)rn_type_size(type);
    f->narrow = rn_cpu_narrower(d->kernels, type);
    f->cycles = 0.1 * (double)(reads + 1);
    compiler c = {d, f, result};
    memcpy(c.terms, expr.terms, (size_t)expr.count * sizeof *expr.terms);
    compile_terms(&c, expr.count);
    share_registers(&c);
    lay_out_matrix(&c, by_blocks);
    return keep_code(&c) ? f : NULL;
}

bool rn_cpu_can_compute(const rn_node *node)
{
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i] && !rn_cpu_has_words(node->in[i]))
            return false;
    for (int i = 0; i < node->out_count; i++)
        if (rn_cpu_word_type(node->out[i]->type) == RN_TYPE_UNKNOWN)
            return false;
    for (int t = 0; t < node->expr.count; t++) {
        const rn_term *term = &node->expr.terms[t];
        if (rn_cpu_word_type(term->op == RN_EXPR_CAST ? term->cast_to : term->type) ==
            RN_TYPE_UNKNOWN)
            return false;
    }
    return true;
}
