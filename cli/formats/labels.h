/* labels.h: the names of a classifier's classes, from a text with one on each line. */
#ifndef CLI_FORMATS_LABELS_H
#define CLI_FORMATS_LABELS_H

#include "base/arena.h"

typedef struct {
    const char *text;
    size_t index; /* as written before it, else that of its line */
} label;

typedef struct {
    label *items;
    size_t count;
    size_t span; /* the last index plus one */
} label_list;

rn_status labels_parse(rn_arena *arena, rn_bytes text, label_list *out);

/* Whether the list names this many classes, give or take a background class at the start. */
bool labels_fit(const label_list *labels, size_t class_count);

/* Never NULL. The list must fit. */
const char *labels_name(const label_list *labels, size_t class_count, size_t class_index);

#endif
