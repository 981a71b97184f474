/* literals.c: the operators and functions that are computed while a graph is expanded. */
#include "import/nnef/expand.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef rn_nnef_term term;

enum {
    AND = RN_NNEF_PAIR('&', '&'),
    OR = RN_NNEF_PAIR('|', '|'),
    AT_MOST = RN_NNEF_PAIR('<', '='),
    AT_LEAST = RN_NNEF_PAIR('>', '='),
    EQUAL = RN_NNEF_PAIR('=', '='),
    UNEQUAL = RN_NNEF_PAIR('!', '='),
    IN = RN_NNEF_WORD,
};

#define MAX_COMPARED_DEPTH 16

static term logical(bool truth)
{
    return (term){RN_NNEF_LOGICAL, .integer = truth};
}

static term real(double number)
{
    return (term){RN_NNEF_REAL, .real = number};
}

/* ---- Arrays and strings ---- */

static bool is_sequence(const term *t)
{
    return t->kind == RN_NNEF_ARRAY || t->kind == RN_NNEF_STRING;
}

static size_t item_size(const term *sequence)
{
    return sequence->kind == RN_NNEF_STRING ? 1 : sizeof(term);
}

static const char *bytes_of(const term *sequence)
{
    return sequence->kind == RN_NNEF_STRING ? sequence->string : (const char *)sequence->items;
}

/* An empty one of that kind, with room for `count` items. */
static term new_sequence(rn_nnef_expander *e, const term *like, int64_t count)
{
    term *items, sequence = rn_nnef_new_array(e, count, &items);
    sequence.kind = like->kind;
    sequence.count = 0;
    if (like->kind == RN_NNEF_STRING)
        sequence.string = RN_NNEF_KEEP(e->reader, char, count + 1);
    return sequence;
}

static void append(term *to, const term *from, int64_t first, int64_t count)
{
    size_t size = item_size(to);
    memcpy((char *)bytes_of(to) + (size_t)to->count * size, bytes_of(from) + (size_t)first * size,
           (size_t)count * size);
    to->count += (int)count;
}

static term repeat(rn_nnef_expander *e, const term *x, int64_t times)
{
    rn_require(e->b, times >= 0, "cannot repeat %" PRId64 " times", times);
    term result = new_sequence(e, x, rn_check_product(e->b, x->count, times));
    for (int64_t i = 0; i < times && x->count > 0; i++)
        append(&result, x, 0, x->count);
    return result;
}

term rn_nnef_subscript(rn_nnef_expander *e, term list, term first, const term *end, bool is_range)
{
    if (!is_range && (list.kind == RN_NNEF_TENSOR || first.kind == RN_NNEF_TENSOR))
        return rn_nnef_apply(e, "gather", (term[]){list, first, rn_nnef_integer_term(0)});
    if (list.kind == RN_NNEF_TENSOR)
        return rn_nnef_apply(e, "_range_of_rows",
                             (term[]){list, first, end ? *end : rn_nnef_integer_term(INT64_MAX)});

    rn_require(e->b, is_sequence(&list) || list.kind == RN_NNEF_TUPLE, "this has no items");
    rn_require(e->b, first.kind == RN_NNEF_INTEGER && (!end || end->kind == RN_NNEF_INTEGER),
               "an index must be an integer");
    rn_require(e->b, first.integer >= 0 && first.integer <= list.count - !is_range,
               "index %" PRId64 " is outside %d items", first.integer, list.count);
    if (!is_range && list.kind != RN_NNEF_STRING)
        return list.items[first.integer];
    int64_t stop = !is_range ? first.integer + 1 : end ? end->integer : list.count;
    rn_require(e->b, stop >= 0 && stop <= list.count, "index %" PRId64 " is outside %d items", stop,
               list.count);
    int64_t count = rn_max_i64(stop - first.integer, 0);
    term part = new_sequence(e, &list, count);
    append(&part, &list, first.integer, count);
    return part;
}

/* ---- Operators ---- */

/* Below, at or above 0, or NaN if they are unordered. Lists are equal or unordered. */
static double compare(rn_nnef_expander *e, const term *x, const term *y, int depth)
{
    rn_nnef_spend(e, 1 + x->count);
    rn_require(e->b,
               x->kind != RN_NNEF_TENSOR && y->kind != RN_NNEF_TENSOR && depth < MAX_COMPARED_DEPTH,
               "these cannot be compared while loading");
    if (x->kind <= RN_NNEF_INTEGER && y->kind <= RN_NNEF_INTEGER)
        return (x->integer > y->integer) - (x->integer < y->integer);
    if (x->kind <= RN_NNEF_REAL && y->kind <= RN_NNEF_REAL)
        return rn_nnef_number(x) == rn_nnef_number(y) ? 0 : rn_nnef_number(x) - rn_nnef_number(y);
    if (x->kind == RN_NNEF_STRING && y->kind == RN_NNEF_STRING)
        return (strcmp(x->string, y->string) > 0) - (strcmp(x->string, y->string) < 0);
    bool equal = x->kind == y->kind && x->count == y->count;
    for (int i = 0; equal && i < x->count; i++)
        equal = compare(e, &x->items[i], &y->items[i], depth + 1) == 0;
    return equal ? 0 : NAN;
}

static bool contains(rn_nnef_expander *e, const term *list, const term *x)
{
    rn_require(e->b, list->kind == RN_NNEF_ARRAY, "'in' needs an array");
    for (int i = 0; i < list->count; i++)
        if (compare(e, x, &list->items[i], 0) == 0)
            return true;
    return false;
}

static int64_t integer_power(rn_builder *b, int64_t base, int64_t exponent)
{
    rn_require(b, exponent >= 0, "an integer has no negative powers");
    if (base >= -1 && base <= 1 && exponent > 2)
        exponent = 2 - exponent % 2;
    int64_t power = 1;
    while (exponent-- > 0)
        power = rn_check_product(b, power, base);
    return power;
}

static term arithmetic(rn_builder *b, int mark, const term *x, const term *y)
{
    if (x->kind == RN_NNEF_REAL || y->kind == RN_NNEF_REAL) {
        double u = rn_nnef_number(x), v = rn_nnef_number(y);
        return real(mark == '+'   ? u + v
                    : mark == '-' ? u - v
                    : mark == '*' ? u * v
                    : mark == '/' ? u / v
                                  : pow(u, v));
    }
    int64_t m = x->integer, n = y->integer;
    rn_require(b, mark != '/' || (n != 0 && m != INT64_MIN),
               "cannot divide %" PRId64 " by %" PRId64, m, n);
    return rn_nnef_integer_term(mark == '+'   ? rn_check_sum(b, m, n)
                                : mark == '-' ? rn_check_sum(b, m, rn_check_product(b, n, -1))
                                : mark == '*' ? rn_check_product(b, m, n)
                                : mark == '/' ? m / n
                                              : integer_power(b, m, n));
}

static bool fold_prefix(rn_nnef_expander *e, int mark, const term *x, term *result)
{
    if (mark == '!' ? x->kind != RN_NNEF_LOGICAL : !rn_nnef_is_number(x))
        return false;
    term sign = rn_nnef_integer_term(mark == '-' ? -1 : 1);
    *result = mark == '!' ? logical(!x->integer) : arithmetic(e->b, '*', x, &sign);
    return true;
}

static bool fold_arithmetic(rn_nnef_expander *e, int mark, const term *x, const term *y,
                            term *result)
{
    if (rn_nnef_is_number(x) && rn_nnef_is_number(y)) {
        *result = arithmetic(e->b, mark, x, y);
        return true;
    }
    if (e->is_tract && !e->in_builtin)
        return false; /* its arrays are tensors */
    if (mark == '*' && is_sequence(x) && y->kind == RN_NNEF_INTEGER) {
        *result = repeat(e, x, y->integer);
    } else if (mark == '+' && is_sequence(x) && y->kind == x->kind) {
        *result = new_sequence(e, x, (int64_t)x->count + y->count);
        append(result, x, 0, x->count);
        append(result, y, 0, y->count);
    } else {
        return false;
    }
    return true;
}

bool rn_nnef_fold_operator(rn_nnef_expander *e, int mark, const term *x, const term *y,
                           term *result)
{
    if (!y)
        return fold_prefix(e, mark, x, result);
    if (mark == IN) {
        *result = logical(contains(e, y, x));
        return true;
    }
    if (x->kind == RN_NNEF_TENSOR || y->kind == RN_NNEF_TENSOR)
        return false;
    if (mark == AND || mark == OR) {
        *result = logical(mark == AND ? x->integer && y->integer : x->integer || y->integer);
        return x->kind == RN_NNEF_LOGICAL && y->kind == RN_NNEF_LOGICAL;
    }
    if (mark < IN && mark != '<' && mark != '>')
        return fold_arithmetic(e, mark, x, y, result);
    if (rn_nnef_is_list(x) != rn_nnef_is_list(y))
        return false;

    double order = compare(e, x, y, 0);
    *result = logical(mark == '<'        ? order < 0
                      : mark == '>'      ? order > 0
                      : mark == AT_MOST  ? order <= 0
                      : mark == AT_LEAST ? order >= 0
                                         : (order == 0) == (mark == EQUAL));
    return true;
}

/* ---- Functions ---- */

/* The conversions stand at the numbers of the kinds that they give. */
enum { LENGTH_OF = RN_NNEF_STRING + 1, RANGE_OF, FUNCTION_COUNT };
static const char function_names[FUNCTION_COUNT][10] = {"logical", "integer",   "scalar",
                                                        "string",  "length_of", "range_of"};

static term to_string(rn_nnef_expander *e, const term *x)
{
    rn_arena *arena = &e->reader->model->arena;
    const char *text =
        x->kind == RN_NNEF_LOGICAL ? (x->integer ? "true" : "false")
        : x->kind == RN_NNEF_REAL
            ? rn_nnef_kept(e->reader, rn_arena_printf(arena, "%g", x->real))
            : rn_nnef_kept(e->reader, rn_arena_printf(arena, "%" PRId64, x->integer));
    return (term){RN_NNEF_STRING, (int)strlen(text), .string = text};
}

static term convert(rn_nnef_expander *e, rn_nnef_kind kind, term x)
{
    if (x.kind == kind)
        return x;
    if (x.kind == RN_NNEF_TENSOR && kind != RN_NNEF_STRING) {
        const char *type = kind == RN_NNEF_REAL ? "f32" : kind == RN_NNEF_INTEGER ? "i64" : "bool";
        term to = {RN_NNEF_STRING, (int)strlen(type), .string = type};
        return rn_nnef_apply(e, "tract_core_cast", (term[]){x, to});
    }
    rn_require(e->b, x.kind <= RN_NNEF_STRING, "this cannot be converted");
    if (kind == RN_NNEF_STRING)
        return to_string(e, &x);
    if (kind == RN_NNEF_LOGICAL)
        return logical(x.kind == RN_NNEF_STRING ? x.count > 0 : rn_nnef_number(&x) != 0);

    const char *end = "";
    double number = x.kind == RN_NNEF_STRING ? rn_parse_number(x.string, &end) : rn_nnef_number(&x);
    rn_require(e->b, !*end, "'%s' is not a number", x.string);
    return kind == RN_NNEF_REAL ? real(number)
                                : rn_nnef_integer_term(rn_load_int(RN_F64, &number, 0));
}

bool rn_nnef_fold_function(rn_nnef_expander *e, const char *name, const rn_nnef_syntax *argument,
                           term *result)
{
    int function = 0;
    while (function < FUNCTION_COUNT && strcmp(name, function_names[function]) != 0)
        function++;
    if (function == FUNCTION_COUNT)
        return false;
    rn_require(e->b, argument && !argument->next, "%s takes one argument", name);
    term x = rn_nnef_evaluate(e, argument);
    if (function < LENGTH_OF) {
        *result = convert(e, (rn_nnef_kind)function, x);
        return true;
    }

    rn_require(e->b, is_sequence(&x), "%s needs an array or a string, and shapes are not known yet",
               name);
    *result = rn_nnef_integer_term(x.count);
    if (function == RANGE_OF) {
        term *items;
        *result = rn_nnef_new_array(e, x.count, &items);
        for (int i = 0; i < x.count; i++)
            items[i] = rn_nnef_integer_term(i);
    }
    return true;
}
