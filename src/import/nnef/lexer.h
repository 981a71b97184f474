/* lexer.h: cuts NNEF text into tokens, and keeps one record for each distinct name. */
#ifndef RN_IMPORT_NNEF_LEXER_H
#define RN_IMPORT_NNEF_LEXER_H

#include "base/table.h"
#include "import/model.h"
#include "import/nnef/term.h"

/* Both count from 1. Line 0 is runnel's own text. */
typedef struct {
    int line, column;
} rn_nnef_place;

typedef struct {
    const char *text;                          /* in the model's arena */
    struct rn_nnef_fragment *fragment;         /* the file's own of that name */
    struct rn_nnef_fragment *builtin;          /* runnel's, once it has been asked for */
    const struct rn_nnef_syntax *quantization; /* its entry in graph.quant */
    struct rn_nnef_binding *binding;           /* the innermost */
    bool is_symbol;                            /* it names an extent of an input */
    bool is_solved;                            /* ...and an input has given it away */
    int symbol; /* ...and its value, counted from 1; 0 until it has one */
} rn_nnef_name;

/* Errors raise through `b`, whose graph serves as scratch memory. */
typedef struct {
    rn_builder *b;
    rn_model *model;
    rn_table names; /* the owner frees it */
} rn_nnef_reader;

/* A mark of one character is that character, and one of two is RN_NNEF_PAIR of them. */
enum { RN_NNEF_END = 0, RN_NNEF_WORD = 256, RN_NNEF_LITERAL };
#define RN_NNEF_PAIR(first, second) ((first) << 8 | (second))

/* Stands on a token. A copy can look ahead. */
typedef struct {
    rn_nnef_reader *reader;
    const char *file;       /* for messages; NULL for runnel's own text */
    const char *next, *end; /* a NUL stands at the end */
    const char *line_start;
    int line;

    int token;
    const char *start;
    rn_nnef_place place;
    rn_nnef_name *name;   /* of a word */
    rn_nnef_term literal; /* of a literal */
} rn_nnef_lexer;

/* Copies the text, and reads its first token. */
rn_nnef_lexer rn_nnef_lex(rn_nnef_reader *reader, const char *file, rn_bytes text);

/* Drops the UTF-8 byte order mark that some editors put first. */
rn_bytes rn_nnef_without_bom(rn_bytes text);

void rn_nnef_advance(rn_nnef_lexer *lexer);

/* Moves on to the next ';', over text that need not be tokens. */
void rn_nnef_skip_statement(rn_nnef_lexer *lexer);

rn_nnef_name *rn_nnef_intern(rn_nnef_reader *reader, const char *text, size_t length);

/* Puts the file, line and column before the recorded message, and unwinds. */
_Noreturn void rn_nnef_raise_at(rn_builder *b, rn_status status, const char *file,
                                rn_nnef_place place);

#define rn_nnef_syntax_error(lexer, ...)                                                    \
    rn_nnef_raise_at((lexer)->reader->b, rn_fail(RN_ERR_MODEL, __VA_ARGS__), (lexer)->file, \
                     (lexer)->place)

/* Returns `memory`, fresh from the model's arena; raises if it is NULL. */
void *rn_nnef_kept(rn_nnef_reader *reader, void *memory);

#define RN_NNEF_KEEP(reader, type, count) \
    ((type *)rn_nnef_kept(reader, RN_ARENA_NEW(&(reader)->model->arena, type, (size_t)(count))))

#endif
