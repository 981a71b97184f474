/* print.h: output for people and for programs. Text from a file goes through one of these, so that
 * it can neither drive a terminal nor break a document. */
#ifndef CLI_PRINT_H
#define CLI_PRINT_H

#include <stdio.h>

#include "base/error.h"

/* ---- For people ---- */

/* Writes control characters and invalid UTF-8 as \xNN. Returns the number of characters written. */
int print_escaped(FILE *stream, rn_bytes text);
int print_text(const char *text);

/* Prints `text`, padded to `width`, and a gap. */
void print_column(const char *text, int width);

/* `width`, or what `text` needs if that is more, within reason. */
int widen_column(int width, const char *text);

/* Prints "float32[1,3,224,224]". Free axes show their entry of `labels`, which may be NULL. */
void print_type(rn_type type, int rank, const int64_t *shape, const char *const *labels);

void print_duration(double seconds);

rn_bytes bytes_of(const char *text);

/* ---- One JSON document, on the standard output ---- */

/* Sends documents to `file` instead, until it is called with NULL. */
void json_redirect(FILE *file);

/* `key` is NULL for the document itself and for the items of an array. */
void json_open(const char *key, char bracket);
void json_close(char bracket);
void json_bytes(const char *key, rn_bytes text);
void json_text(const char *key, const char *text); /* NULL is null */
void json_integer(const char *key, int64_t value);
void json_number(const char *key, double value); /* infinities and NaN are null */
void json_bool(const char *key, bool value);

/* Adds "type" and "shape". */
void json_type(rn_type type, int rank, const int64_t *shape);

#endif
