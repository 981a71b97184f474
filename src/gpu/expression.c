/* expression.c: prints an expression in the kernel dialect, a statement a term.
 *
 * Float arithmetic is never fused, so that whatever is rounded to an integer later gets the same
 * bits as on the CPU. Integers narrower than 32 bits are computed in 32, and wrapped. */
#include "gpu/expression.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* In a form, $a, $b and $c are the operands, $T is the term's type, $U its unsigned counterpart and
 * $W the width of the compute type. Signed overflow is undefined in kernels, so sums go through $U.
 */
typedef struct {
    const char *real;
    const char *integer; /* NULL if it is the same */
} form;

#define NEGATED "($T)(0 - ($U)$a)"

static const form forms[RN_EXPR_OP_COUNT] = {
    [RN_EXPR_NEG] = {"-$a", NEGATED},
    [RN_EXPR_ABS] = {"fabs($a)", "$a < 0 ? " NEGATED " : $a"},
    [RN_EXPR_SIGN] = {"$a > 0 ? ($T)1 : $a < 0 ? ($T)-1 : $a"},
    [RN_EXPR_FLOOR] = {"floor($a)"},
    [RN_EXPR_CEIL] = {"ceil($a)"},
    [RN_EXPR_TRUNC] = {"trunc($a)"},
    [RN_EXPR_ROUND] = {"rint($a)"},
    [RN_EXPR_SQRT] = {"sqrt($a)"},
    [RN_EXPR_EXP] = {"exp($a)"},
    [RN_EXPR_EXPM1] = {"expm1($a)"},
    [RN_EXPR_LOG] = {"log($a)"},
    [RN_EXPR_LOG1P] = {"log1p($a)"},
    [RN_EXPR_SIN] = {"sin($a)"},
    [RN_EXPR_COS] = {"cos($a)"},
    [RN_EXPR_TAN] = {"tan($a)"},
    [RN_EXPR_ASIN] = {"asin($a)"},
    [RN_EXPR_ACOS] = {"acos($a)"},
    [RN_EXPR_ATAN] = {"atan($a)"},
    [RN_EXPR_SINH] = {"sinh($a)"},
    [RN_EXPR_COSH] = {"cosh($a)"},
    [RN_EXPR_TANH] = {"safe_tanh($a)"},
    [RN_EXPR_ASINH] = {"asinh($a)"},
    [RN_EXPR_ACOSH] = {"acosh($a)"},
    [RN_EXPR_ATANH] = {"atanh($a)"},
    [RN_EXPR_ERF] = {"erf($a)"},
    [RN_EXPR_SIGMOID] = {"sigmoid($a)"},
    [RN_EXPR_NOT] = {"~$a"}, /* a bool wraps to its lowest bit */
    [RN_EXPR_ADD] = {"exact_add($a, $b)", "($T)(($U)$a + ($U)$b)"},
    [RN_EXPR_SUB] = {"exact_sub($a, $b)", "($T)(($U)$a - ($U)$b)"},
    [RN_EXPR_MUL] = {"exact_mul($a, $b)", "($T)(($U)$a * ($U)$b)"},
    [RN_EXPR_DIV] = {"exact_div($a, $b)",
                     "$b == 0 ? 0 : $b < 0 && $b + 1 == 0 ? " NEGATED " : $a / $b"},
    [RN_EXPR_REM] = {"fmod($a, $b)", "$b == 0 || ($b < 0 && $b + 1 == 0) ? 0 : $a % $b"},
    [RN_EXPR_POW] = {"pow($a, $b)", "power_$T($a, $b)"},
    [RN_EXPR_MIN] = {"MINIMUM($a, $b)"},
    [RN_EXPR_MAX] = {"MAXIMUM($a, $b)"},
    [RN_EXPR_ATAN2] = {"atan2($a, $b)"},
    [RN_EXPR_AND] = {"$a & $b"},
    [RN_EXPR_OR] = {"$a | $b"},
    [RN_EXPR_XOR] = {"$a ^ $b"},
    [RN_EXPR_SHL] = {"($U)$b < $W ? ($T)(($U)$a << $b) : 0"},
    [RN_EXPR_SHR] = {"($U)$b < $W ? $a >> $b : $a < 0 ? ($T)-1 : 0"},
    [RN_EXPR_EQ] = {"$a == $b"},
    [RN_EXPR_NE] = {"$a != $b"},
    [RN_EXPR_LT] = {"$a < $b"},
    [RN_EXPR_LE] = {"$a <= $b"},
    [RN_EXPR_SELECT] = {"$a ? $b : $c"},
    [RN_EXPR_RESCALE] = {"rescale($a, $b, $c)"},
};

static const char precise_sigmoid[] = "exact_div(1.0f, 1.0f + exp(-$a))";

static void print_form(const char *pattern, const rn_term *term, rn_text *text)
{
    for (const char *at = pattern; *at; at++) {
        if (*at != '$') {
            rn_text_add_bytes(text, at, 1);
            continue;
        }
        at++;
        if (*at == 'T')
            rn_text_add(text, rn_dialect_names(term->type).value);
        else if (*at == 'U')
            rn_text_add(text, rn_type_bits(term->type) == 64 ? "u64" : "u32");
        else if (*at == 'W')
            rn_text_printf(text, "%d", rn_type_bits(term->type));
        else
            rn_text_printf(text, "t%d", term->args[*at - 'a']);
    }
}

static void print_float(float value, rn_text *text)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    rn_text_printf(text, "float_from_bits(0x%" PRIx32 "u)", bits);
}

static void print_integer(rn_type type, int64_t value, rn_text *text)
{
    uint64_t bits = rn_type_bits(type) == 64 ? (uint64_t)value : (uint32_t)value;
    rn_text_printf(text, "(%s)0x%" PRIx64 "u", rn_dialect_names(type).value, bits);
}

static void print_saturated(int operand, rn_type to, rn_text *text)
{
    bool is_u64 = to == RN_U64;
    rn_text_printf(text, "t%d != t%d ? 0 : t%d <= ", operand, operand, operand);
    print_float((float)rn_type_min(to), text);
    rn_text_add(text, " ? ");
    print_integer(to, rn_type_min(to), text);
    rn_text_printf(text, " : t%d >= ", operand);
    print_float(is_u64 ? (float)UINT64_MAX : (float)rn_type_max(to), text);
    rn_text_add(text, " ? ");
    print_integer(to, is_u64 ? -1 : rn_type_max(to), text);
    rn_text_printf(text, " : (%s)t%d", rn_dialect_names(to).value, operand);
}

static void print_cast(const rn_term *term, rn_type from, rn_text *text)
{
    if (term->cast_to == RN_BOOL)
        print_form("$a != 0", term, text);
    else if (term->cast_to == RN_F16)
        print_form("round_f16((f32)$a)", term, text);
    else if (term->cast_to == RN_BF16)
        print_form("round_bf16((f32)$a)", term, text);
    else if (rn_type_is_float(from) && rn_type_is_integer(term->cast_to))
        print_saturated(term->args[0], term->cast_to, text);
    else
        print_form("($T)$a", term, text);
}

/* Whether a division may be a product with a reciprocal: the result is kept as a half, which hides
 * the one rounding more, and the divisor is a constant far from the ends of the range. */
static bool divides_loosely(const rn_node *node, const rn_term *term)
{
    const rn_term *divisor = &node->expr.terms[term->args[1]];
    if (term->type != RN_F32 || node->out[0]->type != RN_F16 || divisor->op != RN_EXPR_CONSTANT)
        return false;
    return isnormal((float)divisor->real) && isnormal(1 / (float)divisor->real);
}

static void print_term(const rn_node *node, const rn_term *term, bool precise, rn_text *text)
{
    const rn_expr *expr = &node->expr;
    bool is_float = rn_type_is_float(term->type);
    const form *choices = &forms[term->op];
    if (term->op == RN_EXPR_INPUT)
        rn_text_printf(text, "v%d", term->input);
    else if (term->op == RN_EXPR_RESULT)
        rn_text_add(text, "result");
    else if (term->op == RN_EXPR_CONSTANT && is_float)
        print_float((float)term->real, text);
    else if (term->op == RN_EXPR_CONSTANT)
        print_integer(term->type, term->integer, text);
    else if (term->op == RN_EXPR_CAST)
        print_cast(term, expr->terms[term->args[0]].type, text);
    else if (term->op == RN_EXPR_SIGMOID && precise)
        print_form(precise_sigmoid, term, text);
    else if (term->op == RN_EXPR_DIV && !precise && divides_loosely(node, term))
        print_form("$a * (1.0f / $b)", term, text);
    else
        print_form(!is_float && choices->integer ? choices->integer : choices->real, term, text);
}

/* Brings a term back into the range of `type`. */
static void print_wrap(int term, rn_type type, rn_text *text)
{
    int spare = 32 - rn_type_bits(type);
    if (rn_type_is_float(type) || spare <= 0)
        return;
    if (rn_type_is_signed(type))
        rn_text_printf(text, " t%d = (i32)((u32)t%d << %d) >> %d;", term, term, spare, spare);
    else
        rn_text_printf(text, " t%d &= %" PRId64 ";", term, rn_type_max(type));
}

/* Whether the last bits of a float may decide an integer. */
static bool rounds_to_integers(const rn_expr *expr)
{
    for (int i = 0; i < expr->count; i++) {
        const rn_term *term = &expr->terms[i];
        if ((term->op >= RN_EXPR_FLOOR && term->op <= RN_EXPR_ROUND) ||
            (term->op == RN_EXPR_CAST && rn_type_is_integer(term->cast_to)))
            return true;
    }
    return false;
}

void rn_expression_print(const rn_node *node, rn_text *text)
{
    const rn_expr *expr = &node->expr;
    if (expr->count == 0) {
        rn_text_add(text, "    return result;\n");
        return;
    }
    bool precise = rounds_to_integers(expr);
    for (int i = 0; i < expr->count; i++) {
        const rn_term *term = &expr->terms[i];
        rn_text_printf(text, "    %s t%d = ", rn_dialect_names(term->type).value, i);
        print_term(node, term, precise, text);
        rn_text_add(text, ";");
        if (term->op != RN_EXPR_INPUT && term->op != RN_EXPR_CONSTANT)
            print_wrap(i, term->op == RN_EXPR_CAST ? term->cast_to : term->type, text);
        rn_text_add(text, "\n");
    }
    if (rn_type_bits(node->out[0]->type) < 8)
        print_wrap(expr->count - 1, node->out[0]->type, text);
    rn_text_printf(text, "    return t%d;\n", expr->count - 1);
}

rn_status rn_expression_check(const rn_gpu_caps *caps, const rn_expr *expr)
{
    for (int i = 0; i < expr->count; i++) {
        const rn_term *term = &expr->terms[i];
        RN_TRY(rn_check_kernel_type(caps, term->op == RN_EXPR_CAST ? term->cast_to : term->type));
    }
    return RN_OK;
}

rn_type rn_expression_result_type(const rn_node *node)
{
    for (int i = 0; i < node->expr.count; i++) {
        if (node->expr.terms[i].op == RN_EXPR_RESULT)
            return node->expr.terms[i].type;
    }
    return node->expr.count ? RN_F32 : rn_compute_type(node->out[0]->type);
}

static uint64_t payload(const rn_term *term)
{
    if (term->op == RN_EXPR_CONSTANT)
        return (uint64_t)term->integer; /* or the bits of `real` */
    if (term->op == RN_EXPR_INPUT)
        return (uint64_t)term->input;
    return term->op == RN_EXPR_CAST ? term->cast_to : 0;
}

void rn_expression_hash(const rn_expr *expr, rn_hash *hash)
{
    uint64_t words[RN_EXPR_MAX_TERMS][2];
    for (int i = 0; i < expr->count; i++) {
        const rn_term *term = &expr->terms[i];
        words[i][0] = (uint64_t)term->op << 8 | term->type;
        for (int k = 0; k < rn_expr_arity(term->op); k++)
            words[i][0] |= (uint64_t)term->args[k] << (16 + 8 * k);
        words[i][1] = payload(term);
    }
    rn_hash_add(hash, words, (size_t)expr->count * sizeof words[0]);
}
