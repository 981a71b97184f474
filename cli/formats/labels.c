#include "formats/labels.h"

#include <stdlib.h>

#include "formats/bytes.h"

#define BLANKS " \t\r"
#define UTF8_BOM "\xef\xbb\xbf"

/* ImageNet classifiers and their lists come with and without a background class. */
enum { IMAGENET_CLASSES = 1000 };
enum { MAX_INDEX_DIGITS = 8 };

static char *trim(char *line)
{
    size_t length = strlen(line);
    while (length > 0 && strchr(BLANKS, line[length - 1]))
        line[--length] = '\0';
    return line + strspn(line, BLANKS);
}

static rn_status split_lines(rn_arena *arena, char *text, label_list *out)
{
    char ending = strchr(text, '\n') ? '\n' : '\r'; /* as spreadsheets on a Mac may save it */
    for (size_t i = 0; text; i++) {
        char *end = strchr(text, ending);
        if (end)
            *end++ = '\0';
        const char *line = trim(text);
        text = end;
        if (!*line)
            continue;
        out->items = rn_arena_grow(arena, out->items, out->count, sizeof(label));
        if (!out->items)
            return RN_ERR_MEMORY;
        out->items[out->count++] = (label){line, i};
    }
    return RN_OK;
}

/* Reads "12 name", "12: name" and the like. The text is NULL if the line is not of that form. */
static label split_index(const char *line)
{
    size_t digits = strspn(line, "0123456789");
    size_t gap = strspn(line + digits, BLANKS ":,;");
    if (digits == 0 || digits > MAX_INDEX_DIGITS || gap == 0 || !line[digits + gap])
        return (label){0};
    return (label){line + digits + gap, strtoul(line, NULL, 10)};
}

/* Names may start with numbers too ("20 km/h"), so indices must rise from 0 or 1 on every line. */
static bool has_indices(const label_list *labels)
{
    size_t previous = 0;
    for (size_t i = 0; i < labels->count; i++) {
        label line = split_index(labels->items[i].text);
        if (!line.text || (i == 0 ? line.index > 1 : line.index <= previous))
            return false;
        previous = line.index;
    }
    return true;
}

rn_status labels_parse(rn_arena *arena, rn_bytes text, label_list *out)
{
    *out = (label_list){0};
    if (text.size > 0 && memchr(text.data, '\0', text.size))
        return rn_fail(RN_ERR_FILE, "labels must be UTF-8 text; these are UTF-16, or not text");
    if (bytes_have_at(text, 0, UTF8_BOM))
        text = bytes_after(text, strlen(UTF8_BOM));
    char *copy = rn_arena_string(arena, text.data, text.size);
    if (!copy)
        return RN_ERR_MEMORY;
    RN_TRY(split_lines(arena, copy, out));
    if (out->count == 0)
        return rn_fail(RN_ERR_FILE, "there are no labels in it");

    if (has_indices(out)) {
        for (size_t i = 0; i < out->count; i++)
            out->items[i] = split_index(out->items[i].text);
    }
    out->span = out->items[out->count - 1].index + 1;
    return RN_OK;
}

bool labels_fit(const label_list *labels, size_t class_count)
{
    if (labels->span == class_count + 1)
        return class_count == IMAGENET_CLASSES || labels->items[0].index == 1;
    return labels->span == class_count ||
           (labels->span == IMAGENET_CLASSES && class_count == IMAGENET_CLASSES + 1);
}

const char *labels_name(const label_list *labels, size_t class_count, size_t class_index)
{
    /* Any difference in length is at the start. */
    if (class_index + labels->span < class_count)
        return "background";
    size_t index = class_index + labels->span - class_count;
    for (size_t i = 0; i < labels->count; i++) {
        if (labels->items[i].index == index)
            return labels->items[i].text;
    }
    return "";
}
