#include "print.h"

#include <math.h>
#include <string.h>

enum { MAX_COLUMN_WIDTH = 44 };

#define INVALID UINT32_MAX

/* Decodes the UTF-8 character at the start of `text` and returns its size. */
static size_t decode(const uint8_t *text, size_t available, uint32_t *code)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    *code = text[0] < 0x80 ? text[0] : INVALID;
    size_t size = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] >= 0xf8 || size > available)
        return 1;

    uint32_t value = text[0] & (0x7fu >> size);
    for (size_t i = 1; i < size; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 1;
        value = value << 6 | (text[i] & 0x3f);
    }
    bool is_surrogate = value >= 0xd800 && value < 0xe000;
    if (value < least[size] || value > 0x10ffff || is_surrogate)
        return 1;
    *code = value;
    return size;
}

/* Control characters, and those that break a line or reverse its direction. */
static bool is_unprintable(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069) || code == INVALID;
}

rn_bytes bytes_of(const char *text)
{
    return (rn_bytes){(const uint8_t *)text, strlen(text)};
}

int print_escaped(FILE *stream, rn_bytes text)
{
    int width = 0;
    for (size_t i = 0, size; i < text.size; i += size) {
        uint32_t code;
        size = decode(text.data + i, text.size - i, &code);
        if (is_unprintable(code)) {
            for (size_t byte = i; byte < i + size; byte++)
                width += fprintf(stream, "\\x%02x", text.data[byte]);
        } else {
            fwrite(text.data + i, 1, size, stream);
            width++;
        }
    }
    return width;
}

int print_text(const char *text)
{
    return print_escaped(stdout, bytes_of(text));
}

void print_column(const char *text, int width)
{
    printf("%*s  ", (int)rn_max_i64(width - print_text(text), 0), "");
}

int widen_column(int width, const char *text)
{
    return (int)rn_clamp_i64((int64_t)strlen(text), width, MAX_COLUMN_WIDTH);
}

void print_type(rn_type type, int rank, const int64_t *shape, const char *const *labels)
{
    printf("%s[%s", rn_type_name(type), rank < 0 ? "..." : "");
    for (int i = 0; i < rank; i++) {
        if (i > 0)
            putchar(',');
        if (shape[i] >= 0)
            printf("%lld", (long long)shape[i]);
        else
            print_text(labels && labels[i] ? labels[i] : "?");
    }
    putchar(']');
}

void print_duration(double seconds)
{
    if (seconds < 1e-3)
        printf("%.1f us", seconds * 1e6);
    else if (seconds < 1)
        printf("%.2f ms", seconds * 1e3);
    else
        printf("%.2f s", seconds);
}

static FILE *json_file; /* NULL for the standard output */
static int json_depth;
static bool json_needs_comma;

void json_redirect(FILE *file)
{
    json_file = file;
}

static FILE *json_out(void)
{
    return json_file ? json_file : stdout;
}

static void quote(rn_bytes text)
{
    fputc('"', json_out());
    for (size_t i = 0, size; i < text.size; i += size) {
        uint32_t code;
        size = decode(text.data + i, text.size - i, &code);
        if (is_unprintable(code))
            fprintf(json_out(), "\\u%04x", code == INVALID ? 0xfffd : code);
        else if (code == '"' || code == '\\')
            fprintf(json_out(), "\\%c", (char)code);
        else
            fwrite(text.data + i, 1, size, json_out());
    }
    fputc('"', json_out());
}

static void start_value(const char *key)
{
    if (json_needs_comma)
        fprintf(json_out(), ", ");
    json_needs_comma = true;
    if (key) {
        quote(bytes_of(key));
        fprintf(json_out(), ": ");
    }
}

void json_open(const char *key, char bracket)
{
    start_value(key);
    fputc(bracket, json_out());
    json_depth++;
    json_needs_comma = false;
}

void json_close(char bracket)
{
    fputc(bracket, json_out());
    json_needs_comma = --json_depth > 0;
    if (json_depth == 0)
        fputc('\n', json_out());
}

static void json_word(const char *key, const char *word)
{
    start_value(key);
    fputs(word, json_out());
}

void json_bytes(const char *key, rn_bytes text)
{
    start_value(key);
    quote(text);
}

void json_text(const char *key, const char *text)
{
    if (text)
        json_bytes(key, bytes_of(text));
    else
        json_word(key, "null");
}

void json_integer(const char *key, int64_t value)
{
    start_value(key);
    fprintf(json_out(), "%lld", (long long)value);
}

void json_number(const char *key, double value)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.9g", value);
    json_word(key, isfinite(value) ? digits : "null");
}

void json_bool(const char *key, bool value)
{
    json_word(key, value ? "true" : "false");
}

void json_type(rn_type type, int rank, const int64_t *shape)
{
    json_text("type", type == RN_TYPE_UNKNOWN ? NULL : rn_type_name(type));
    if (rank < 0) {
        json_word("shape", "null");
        return;
    }
    json_open("shape", '[');
    for (int i = 0; i < rank; i++)
        json_integer(NULL, shape[i]);
    json_close(']');
}
