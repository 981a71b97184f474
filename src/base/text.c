/* text.c: a string that grows. */
#include "base/text.h"

#include <inttypes.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SMALLEST_CAPACITY 256

/* Makes room for `extra` more bytes and a NUL. */
static bool reserve(rn_text *text, size_t extra)
{
    if (text->failed)
        return false;
    if (extra < text->capacity - text->length)
        return true;

    size_t capacity = 2 * (text->length + extra) + SMALLEST_CAPACITY;
    char *data = extra < SIZE_MAX / 4 - text->length ? realloc(text->data, capacity) : NULL;
    if (!data) {
        text->failed = true;
        return false;
    }
    text->data = data;
    text->capacity = capacity;
    text->data[text->length] = '\0';
    return true;
}

void rn_text_add_bytes(rn_text *text, const void *bytes, size_t size)
{
    if (size == 0 || !reserve(text, size))
        return;
    memcpy(text->data + text->length, bytes, size);
    text->length += size;
    text->data[text->length] = '\0';
}

void rn_text_add(rn_text *text, const char *string)
{
    rn_text_add_bytes(text, string, strlen(string));
}

void rn_text_printf(rn_text *text, const char *format, ...)
{
    size_t needed = 0;
    while (reserve(text, needed)) {
        size_t room = text->capacity - text->length;
        va_list arguments;
        va_start(arguments, format);
        needed =
            (size_t)rn_max_i64(vsnprintf(text->data + text->length, room, format, arguments), 0);
        va_end(arguments);
        if (needed < room) {
            text->length += needed;
            return;
        }
    }
}

void rn_text_add_ints(rn_text *text, const int64_t *values, int count)
{
    rn_text_add(text, "[");
    for (int i = 0; i < count; i++)
        rn_text_printf(text, i ? ",%" PRId64 : "%" PRId64, values[i]);
    rn_text_add(text, "]");
}

double rn_parse_number(const char *text, const char **end)
{
    char number[64] = {0}, *stop;
    size_t length = strspn(text, " +-.0123456789eE");
    memcpy(number, text, length < sizeof number ? length : 0);
    char *point = strchr(number, '.');
    if (point)
        *point = *localeconv()->decimal_point;
    double value = strtod(number, &stop);
    *end = text + (stop - number);
    return value;
}

const char *rn_text_string(const rn_text *text)
{
    return text->data ? text->data : "";
}

rn_status rn_text_status(const rn_text *text)
{
    return text->failed ? rn_out_of_memory() : RN_OK;
}

void rn_text_clear(rn_text *text)
{
    text->length = 0;
    text->failed = false;
    if (text->data)
        text->data[0] = '\0';
}

void rn_text_free(rn_text *text)
{
    free(text->data);
    *text = (rn_text){0};
}
