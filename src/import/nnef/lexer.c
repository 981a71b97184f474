/* lexer.c: NNEF's tokens, with tract's names in quotes: i"any text". */
#include "import/nnef/lexer.h"

#include <limits.h>
#include <string.h>

void *rn_nnef_kept(rn_nnef_reader *reader, void *memory)
{
    if (!memory)
        rn_reraise(reader->b, RN_ERR_MEMORY);
    return memory;
}

void rn_nnef_raise_at(rn_builder *b, rn_status status, const char *file, rn_nnef_place place)
{
    if (file && place.line > 0)
        rn_prefix_error("%s, line %d, column %d", file, place.line, place.column);
    rn_reraise(b, status);
}

rn_nnef_name *rn_nnef_intern(rn_nnef_reader *reader, const char *text, size_t length)
{
    rn_nnef_name *name = rn_table_get(&reader->names, text, length);
    if (name)
        return name;
    name = RN_NEW(reader->b, rn_nnef_name, 1);
    name->text = rn_nnef_kept(reader, rn_arena_string(&reader->model->arena, text, length));
    rn_check(reader->b, rn_table_put(&reader->names, name->text, length, name));
    return name;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

static void step(rn_nnef_lexer *lexer)
{
    char passed = *lexer->next++;
    if (passed == '\n' || (passed == '\r' && *lexer->next != '\n')) {
        lexer->line++;
        lexer->line_start = lexer->next;
    }
}

static void skip_space(rn_nnef_lexer *lexer)
{
    while (*lexer->next && strchr(" \t\r\n\v\f#", *lexer->next)) {
        if (*lexer->next == '#')
            lexer->next += strcspn(lexer->next, "\r\n");
        else
            step(lexer);
    }
}

static const char *skip_digits(const char *text)
{
    while (is_digit(*text))
        text++;
    return text;
}

/* An integer too large for 64 bits becomes a real. */
static rn_nnef_term read_number(rn_nnef_lexer *lexer)
{
    const char *digits_end = skip_digits(lexer->start), *end = digits_end;
    if (*end == '.')
        end = skip_digits(end + 1);
    if (*end == 'e' || *end == 'E') {
        const char *exponent = end + 1 + (end[1] == '+' || end[1] == '-');
        end = is_digit(*exponent) ? skip_digits(exponent) : end;
    }
    if (is_letter(*end) || *end == '.')
        rn_nnef_syntax_error(lexer, "a number is malformed");
    lexer->next = end;

    int64_t integer = 0;
    bool fits = end == digits_end;
    for (const char *digit = lexer->start; fits && digit < end; digit++)
        fits = rn_checked_mul(integer, 10, &integer) &&
               rn_checked_add(integer, *digit - '0', &integer);
    if (fits)
        return rn_nnef_integer_term(integer);
    return (rn_nnef_term){RN_NNEF_REAL, .real = rn_parse_number(lexer->start, &end)};
}

static rn_nnef_term read_string(rn_nnef_lexer *lexer)
{
    char quote = *lexer->next++;
    const char *end = lexer->next;
    while (*end && *end != quote)
        end += *end == '\\' && end[1] ? 2 : 1;
    if (!*end)
        rn_nnef_syntax_error(lexer, "a string has no end");

    char *text = RN_NNEF_KEEP(lexer->reader, char, end - lexer->next + 1);
    int length = 0;
    while (lexer->next < end) {
        lexer->next += *lexer->next == '\\';
        text[length++] = *lexer->next;
        step(lexer);
    }
    lexer->next++;
    return (rn_nnef_term){RN_NNEF_STRING, length, .string = text};
}

static int read_word(rn_nnef_lexer *lexer)
{
    if (lexer->next[0] == 'i' && is_quote(lexer->next[1])) {
        lexer->next++;
        rn_nnef_term quoted = read_string(lexer);
        lexer->name = rn_nnef_intern(lexer->reader, quoted.string, (size_t)quoted.count);
        return RN_NNEF_WORD;
    }
    while (is_letter(*lexer->next) || is_digit(*lexer->next))
        lexer->next++;
    lexer->name = rn_nnef_intern(lexer->reader, lexer->start, (size_t)(lexer->next - lexer->start));
    bool is_true = !strcmp(lexer->name->text, "true");
    lexer->literal = (rn_nnef_term){RN_NNEF_LOGICAL, .integer = is_true};
    return is_true || !strcmp(lexer->name->text, "false") ? RN_NNEF_LITERAL : RN_NNEF_WORD;
}

static int read_mark(rn_nnef_lexer *lexer)
{
    const char *mark = lexer->next;
    for (const char *pair = "-><=>===!=&&||"; *pair; pair += 2) {
        if (mark[0] == pair[0] && mark[1] == pair[1]) {
            lexer->next += 2;
            return RN_NNEF_PAIR(pair[0], pair[1]);
        }
    }
    if (*mark < ' ' || *mark > '~')
        rn_nnef_syntax_error(lexer, "the byte 0x%02x is not allowed here", (uint8_t)*mark);
    return *lexer->next++;
}

void rn_nnef_advance(rn_nnef_lexer *lexer)
{
    skip_space(lexer);
    lexer->start = lexer->next;
    lexer->place =
        (rn_nnef_place){lexer->file ? lexer->line : 0, (int)(lexer->start - lexer->line_start) + 1};
    char first = *lexer->next;
    if (lexer->next == lexer->end) {
        lexer->token = RN_NNEF_END;
    } else if (is_digit(first) || is_quote(first)) {
        lexer->literal = is_digit(first) ? read_number(lexer) : read_string(lexer);
        lexer->token = RN_NNEF_LITERAL;
    } else {
        lexer->token = is_letter(first) ? read_word(lexer) : read_mark(lexer);
    }
}

void rn_nnef_skip_statement(rn_nnef_lexer *lexer)
{
    if (lexer->token == ';')
        return;
    while (*lexer->next && *lexer->next != ';')
        step(lexer);
    rn_nnef_advance(lexer);
}

rn_bytes rn_nnef_without_bom(rn_bytes text)
{
    static const uint8_t mark[] = {0xEF, 0xBB, 0xBF};
    if (text.size < sizeof mark || memcmp(text.data, mark, sizeof mark) != 0)
        return text;
    return (rn_bytes){text.data + sizeof mark, text.size - sizeof mark};
}

rn_nnef_lexer rn_nnef_lex(rn_nnef_reader *reader, const char *file, rn_bytes text)
{
    text = rn_nnef_without_bom(text);
    if (text.size >= INT_MAX)
        rn_refuse(reader->b, "%s is larger than 2 GiB", file);
    char *copy = RN_NEW(reader->b, char, (int64_t)text.size + 1);
    if (text.size > 0)
        memcpy(copy, text.data, text.size);
    rn_nnef_lexer lexer = {reader, file, copy, copy + text.size, copy, 1};
    rn_nnef_advance(&lexer);
    return lexer;
}
