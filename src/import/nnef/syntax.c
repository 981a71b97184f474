/* syntax.c: the grammar of NNEF 1.0, by recursive descent. */
#include "import/nnef/syntax.h"

#include <string.h>

/* Of brackets and prefixes. It bounds the parser's stack. */
#define MAX_NESTING 128

typedef rn_nnef_syntax syntax;

typedef struct {
    rn_nnef_lexer lexer;
    int depth;
} parser;

int rn_nnef_list_length(const syntax *first)
{
    int length = 0;
    for (; first; first = first->next)
        length++;
    return length;
}

/* ---- Tokens ---- */

static _Noreturn void expected(const parser *p, const char *what)
{
    const rn_nnef_lexer *lexer = &p->lexer;
    if (lexer->token == RN_NNEF_END)
        rn_nnef_syntax_error(lexer, "expected %s, but the text ends", what);
    rn_nnef_syntax_error(lexer, "expected %s, found '%.*s'", what,
                         (int)rn_min_i64(lexer->next - lexer->start, 40), lexer->start);
}

static bool accept(parser *p, int token)
{
    if (p->lexer.token != token)
        return false;
    rn_nnef_advance(&p->lexer);
    return true;
}

static void expect(parser *p, char mark)
{
    if (!accept(p, mark))
        expected(p, (char[]){'\'', mark, '\'', 0});
}

static bool at_word(const parser *p, const char *word)
{
    return p->lexer.token == RN_NNEF_WORD && !strcmp(p->lexer.name->text, word);
}

static bool accept_word(parser *p, const char *word)
{
    return at_word(p, word) && accept(p, RN_NNEF_WORD);
}

static rn_nnef_name *parse_name(parser *p)
{
    rn_nnef_name *name = p->lexer.name;
    if (!accept(p, RN_NNEF_WORD))
        expected(p, "a name");
    return name;
}

static int peek(const parser *p)
{
    rn_nnef_lexer ahead = p->lexer;
    rn_nnef_advance(&ahead);
    return ahead.token;
}

static void descend(parser *p)
{
    if (++p->depth > MAX_NESTING)
        rn_nnef_syntax_error(&p->lexer, "expressions nest more than %d deep", MAX_NESTING);
}

static syntax *start(parser *p, rn_nnef_form form, syntax *first)
{
    syntax *s = RN_NEW(p->lexer.reader->b, syntax, 1);
    *s = (syntax){form, .place = p->lexer.place, .first = first};
    return s;
}

static syntax *implied(parser *p, rn_nnef_term literal)
{
    syntax *s = start(p, RN_FORM_LITERAL, NULL);
    s->literal = literal;
    return s;
}

/* Items with commas between them, and then the closing mark. */
static syntax *parse_list(parser *p, syntax *(*parse_item)(parser *), char closing)
{
    syntax *first = NULL;
    for (syntax **link = &first; !accept(p, closing); link = &(*link)->next) {
        if (link != &first && !accept(p, ','))
            expected(p, closing == ')' ? "',' or ')'" : "',' or ']'");
        *link = parse_item(p);
    }
    return first;
}

/* ---- Types ---- */

static bool at_type_name(const parser *p)
{
    return p->lexer.token == '?' || at_word(p, "scalar") || at_word(p, "integer") ||
           at_word(p, "logical") || at_word(p, "string") || at_word(p, "complex") ||
           at_word(p, "any");
}

static void parse_type_name(parser *p)
{
    if (!at_type_name(p))
        expected(p, "a type");
    rn_nnef_advance(&p->lexer);
}

static syntax *parse_type(parser *p)
{
    syntax *type = start(p, RN_FORM_TUPLE, NULL);
    descend(p);
    if (accept(p, '(')) {
        parse_list(p, parse_type, ')');
    } else if (accept_word(p, "tensor")) {
        expect(p, '<');
        if (at_type_name(p))
            parse_type_name(p);
        if (p->lexer.token == RN_NNEF_PAIR('>', '=')) /* a default follows without a space */
            p->lexer.token = '=';
        else
            expect(p, '>');
    } else {
        parse_type_name(p);
    }
    while (accept(p, '['))
        expect(p, ']');
    p->depth--;
    return type;
}

/* ---- Expressions ---- */

static syntax *parse_expression(parser *p);
static syntax *parse_operators(parser *p, int weakest);

enum { MEMBERSHIP = 1, LOGIC, COMPARISON, SUM, PRODUCT, POWER };

static const struct {
    int token;
    char precedence, operation[4];
} operators[] = {
    {RN_NNEF_WORD, MEMBERSHIP, "in"},
    {RN_NNEF_PAIR('&', '&'), LOGIC, "and"},
    {RN_NNEF_PAIR('|', '|'), LOGIC, "or"},
    {'<', COMPARISON, "lt"},
    {'>', COMPARISON, "gt"},
    {RN_NNEF_PAIR('<', '='), COMPARISON, "le"},
    {RN_NNEF_PAIR('>', '='), COMPARISON, "ge"},
    {RN_NNEF_PAIR('=', '='), COMPARISON, "eq"},
    {RN_NNEF_PAIR('!', '='), COMPARISON, "ne"},
    {'+', SUM, "add"},
    {'-', SUM, "sub"},
    {'*', PRODUCT, "mul"},
    {'/', PRODUCT, "div"},
    {'^', POWER, "pow"},
};

static syntax *parse_argument(parser *p)
{
    rn_nnef_name *label = NULL;
    if (p->lexer.token == RN_NNEF_WORD && peek(p) == '=') {
        label = parse_name(p);
        expect(p, '=');
    }
    syntax *argument = parse_expression(p);
    argument->label = label;
    return argument;
}

/* Tells `f<scalar>(x)` from a comparison. */
static bool at_generic_argument(const parser *p)
{
    parser ahead = *p;
    return accept(&ahead, '<') && at_type_name(&ahead) && peek(&ahead) == '>';
}

static syntax *parse_name_or_call(parser *p)
{
    syntax *s = start(p, RN_FORM_NAME, NULL);
    s->name = parse_name(p);
    if (at_generic_argument(p)) {
        expect(p, '<');
        s->token = (uint8_t)*p->lexer.start;
        parse_type_name(p);
        expect(p, '>');
    } else if (p->lexer.token != '(') {
        return s;
    }
    expect(p, '(');
    s->form = RN_FORM_CALL;
    s->first = parse_list(p, parse_argument, ')');
    return s;
}

static void parse_comprehension(parser *p, syntax *s)
{
    syntax *lists = NULL, **link = &lists;
    do {
        rn_nnef_name *variable = parse_name(p);
        if (!accept_word(p, "in"))
            expected(p, "'in'");
        *link = parse_operators(p, LOGIC);
        (*link)->label = variable;
        link = &(*link)->next;
    } while (accept(p, ','));

    s->form = RN_FORM_COMPREHENSION;
    s->first = accept_word(p, "if") ? parse_expression(p)
                                    : implied(p, (rn_nnef_term){RN_NNEF_LOGICAL, .integer = 1});
    if (!accept_word(p, "yield"))
        expected(p, "'yield'");
    s->first->next = parse_expression(p);
    s->first->next->next = lists;
    expect(p, ']');
}

static syntax *parse_atom(parser *p)
{
    if (p->lexer.token == RN_NNEF_WORD)
        return parse_name_or_call(p);
    syntax *s = implied(p, p->lexer.literal);
    if (accept(p, RN_NNEF_LITERAL))
        return s;
    if (accept(p, '(')) {
        s->form = RN_FORM_TUPLE;
        s->first = parse_list(p, parse_expression, ')');
        return s->first && !s->first->next ? s->first : s;
    }
    if (!accept(p, '['))
        expected(p, "an expression");
    if (accept_word(p, "for")) {
        parse_comprehension(p, s);
    } else {
        s->form = RN_FORM_ARRAY;
        s->first = parse_list(p, parse_expression, ']');
    }
    return s;
}

static syntax *parse_subscripts(parser *p)
{
    syntax *list = parse_atom(p);
    while (p->lexer.token == '[') {
        syntax *s = start(p, RN_FORM_INDEX, list);
        expect(p, '[');
        list->next =
            p->lexer.token == ':' ? implied(p, rn_nnef_integer_term(0)) : parse_expression(p);
        if (accept(p, ':')) {
            s->form = RN_FORM_RANGE;
            list->next->next = p->lexer.token == ']' ? NULL : parse_expression(p);
        }
        expect(p, ']');
        list = s;
    }
    return list;
}

static syntax *start_operator(parser *p, const char *operation, syntax *first)
{
    syntax *s = start(p, RN_FORM_OPERATOR, first);
    s->token = p->lexer.token;
    s->name = rn_nnef_intern(p->lexer.reader, operation, strlen(operation));
    rn_nnef_advance(&p->lexer);
    return s;
}

static syntax *parse_prefixed(parser *p)
{
    int mark = p->lexer.token;
    if (mark != '+' && mark != '-' && mark != '!')
        return parse_subscripts(p);
    syntax *s = start_operator(p, mark == '+' ? "copy" : mark == '-' ? "neg" : "not", NULL);
    s->first = parse_operators(p, POWER);
    return s;
}

/* Operators of that precedence or a higher one. All group to the left. */
static syntax *parse_operators(parser *p, int weakest)
{
    descend(p);
    syntax *left = parse_prefixed(p);
    for (;;) {
        size_t i = 0;
        while (i < RN_COUNT_OF(operators) && operators[i].token != p->lexer.token)
            i++;
        if (i == RN_COUNT_OF(operators) || operators[i].precedence < weakest ||
            (operators[i].token == RN_NNEF_WORD && !at_word(p, "in")))
            break;
        left = start_operator(p, operators[i].operation, left);
        left->first->next = parse_operators(p, operators[i].precedence + 1);
    }
    p->depth--;
    return left;
}

static syntax *parse_expression(parser *p)
{
    syntax *yes = parse_operators(p, MEMBERSHIP);
    if (!at_word(p, "if"))
        return yes;
    syntax *s = start(p, RN_FORM_CHOICE, yes);
    rn_nnef_advance(&p->lexer);
    yes->next = parse_operators(p, MEMBERSHIP);
    if (!accept_word(p, "else"))
        expected(p, "'else'");
    descend(p);
    yes->next->next = parse_expression(p);
    p->depth--;
    return s;
}

/* ---- Statements ---- */

static syntax *parse_target(parser *p)
{
    syntax *s = start(p, RN_FORM_NAME, NULL);
    descend(p);
    if (accept(p, '[')) {
        s->form = RN_FORM_ARRAY;
        s->first = parse_list(p, parse_target, ']');
    } else if (accept(p, '(')) {
        s->form = RN_FORM_TUPLE;
        s->first = parse_list(p, parse_target, ')');
        s = s->first && !s->first->next ? s->first : s;
    } else {
        s->name = parse_name(p);
    }
    p->depth--;
    return s;
}

/* One item, or several as a tuple without brackets. */
static syntax *parse_side(parser *p, syntax *(*parse_item)(parser *))
{
    syntax *tuple = start(p, RN_FORM_TUPLE, NULL);
    syntax *last = tuple->first = parse_item(p);
    while (accept(p, ','))
        last = last->next = parse_item(p);
    return tuple->first->next ? tuple : tuple->first;
}

static void parse_body(parser *p, rn_nnef_fragment *fragment)
{
    expect(p, '{');
    fragment->has_body = true;
    for (syntax **link = &fragment->body; !accept(p, '}'); link = &(*link)->next) {
        syntax *s = *link = start(p, RN_FORM_ASSIGNMENT, NULL);
        s->first = parse_side(p, parse_target);
        expect(p, '=');
        s->first->next = parse_side(p, parse_expression);
        expect(p, ';');
    }
}

static syntax *parse_parameter(parser *p)
{
    syntax *s = start(p, RN_FORM_NAME, NULL);
    s->name = parse_name(p);
    if (accept(p, ':'))
        parse_type(p);
    if (accept(p, '='))
        s->first = parse_expression(p);
    return s;
}

static void parse_head(parser *p, rn_nnef_fragment *fragment)
{
    fragment->name = parse_name(p);
    if (accept(p, '<')) {
        expect(p, '?');
        if (accept(p, '='))
            parse_type_name(p);
        expect(p, '>');
    }
    expect(p, '(');
    fragment->parameters = parse_list(p, parse_parameter, ')');
    fragment->parameter_count = rn_nnef_list_length(fragment->parameters);
}

static void parse_declaration(parser *p, rn_nnef_fragment *fragment)
{
    parse_head(p, fragment);
    if (!accept(p, RN_NNEF_PAIR('-', '>')))
        expected(p, "'->'");
    expect(p, '(');
    fragment->results = parse_list(p, parse_parameter, ')');
    fragment->result_count = rn_nnef_list_length(fragment->results);
}

/* ---- Documents ---- */

static void parse_version(parser *p)
{
    if (!accept_word(p, "version"))
        expected(p, "'version'");
    if (p->lexer.token != RN_NNEF_LITERAL || !rn_nnef_is_number(&p->lexer.literal))
        expected(p, "a version number");
    double version = rn_nnef_number(&p->lexer.literal);
    if (version < 1 || version >= 2)
        rn_refuse(p->lexer.reader->b, "this is NNEF %g, and runnel reads 1.0", version);
    rn_nnef_advance(&p->lexer);
    expect(p, ';');
}

/* Tract's extensions take free text. Only its symbols matter: an unknown operation is reported by
 * its own name, and assertions are hints. */
static void parse_extension(parser *p, rn_nnef_document *document)
{
    if (p->lexer.token != RN_NNEF_WORD)
        expected(p, "a name");
    document->is_tract |= !strncmp(p->lexer.name->text, "tract_", strlen("tract_"));
    if (accept_word(p, "tract_symbol"))
        parse_name(p)->is_symbol = true;
    rn_nnef_skip_statement(&p->lexer);
    expect(p, ';');
}

static void parse_fragment(parser *p, rn_nnef_document *document)
{
    rn_nnef_fragment *fragment = RN_NEW(p->lexer.reader->b, rn_nnef_fragment, 1);
    parse_declaration(p, fragment);
    if (!accept(p, ';'))
        parse_body(p, fragment);
    if (!fragment->name->fragment || !fragment->name->fragment->has_body)
        fragment->name->fragment = fragment;
    document->is_tract |= !strcmp(fragment->name->text, "tract_core_properties");
}

rn_nnef_document rn_nnef_parse_document(rn_nnef_reader *reader, rn_bytes text)
{
    parser p = {rn_nnef_lex(reader, RN_NNEF_GRAPH_FILE, text)};
    rn_nnef_document document = {0};
    parse_version(&p);
    while (!accept_word(&p, "graph")) {
        if (accept_word(&p, "extension"))
            parse_extension(&p, &document);
        else if (accept_word(&p, "fragment"))
            parse_fragment(&p, &document);
        else
            expected(&p, "'extension', 'fragment' or 'graph'");
    }
    parse_declaration(&p, &document.graph);
    parse_body(&p, &document.graph);
    if (p.lexer.token != RN_NNEF_END)
        expected(&p, "nothing after the graph");
    return document;
}

void rn_nnef_parse_quantization(rn_nnef_reader *reader, rn_bytes text)
{
    parser p = {rn_nnef_lex(reader, RN_NNEF_QUANT_FILE, text)};
    while (p.lexer.token != RN_NNEF_END) {
        rn_nnef_term quoted = p.lexer.literal;
        rn_nnef_name *name = quoted.kind == RN_NNEF_STRING && accept(&p, RN_NNEF_LITERAL)
                                 ? rn_nnef_intern(reader, quoted.string, (size_t)quoted.count)
                                 : parse_name(&p);
        expect(&p, ':');
        name->quantization = parse_name_or_call(&p);
        if (name->quantization->form != RN_FORM_CALL)
            expected(&p, "'('");
        expect(&p, ';');
    }
}

rn_nnef_fragment *rn_nnef_parse_builtin(rn_nnef_reader *reader, const char *text)
{
    parser p = {rn_nnef_lex(reader, NULL, (rn_bytes){(const uint8_t *)text, strlen(text)})};
    rn_nnef_fragment *fragment = RN_NEW(reader->b, rn_nnef_fragment, 1);
    parse_head(&p, fragment);
    if (accept(&p, '='))
        fragment->body = parse_expression(&p);
    return fragment;
}
