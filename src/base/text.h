/* text.h: a string that grows. */
#ifndef RN_BASE_TEXT_H
#define RN_BASE_TEXT_H

#include "base/error.h"

/* A zeroed rn_text is empty and ready. After a failed allocation it ignores further writes, so
 * callers check once, with rn_text_status. */
typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} rn_text;

void rn_text_add(rn_text *text, const char *string);
void rn_text_add_bytes(rn_text *text, const void *bytes, size_t size);
void rn_text_printf(rn_text *text, const char *format, ...) RN_PRINTF(2, 3);

/* Adds "[1,2,3]". */
void rn_text_add_ints(rn_text *text, const int64_t *values, int count);

/* strtod, with a point for the decimal mark whatever the host program's locale. */
double rn_parse_number(const char *text, const char **end);

/* Never NULL; valid until the next write. */
const char *rn_text_string(const rn_text *text);

rn_status rn_text_status(const rn_text *text);
void rn_text_clear(rn_text *text); /* keeps the memory */
void rn_text_free(rn_text *text);

#endif
