/* classes.h: names the best classes in a classifier's output. */
#ifndef CLI_CLASSES_H
#define CLI_CLASSES_H

#include "formats/labels.h"
#include "job.h"

typedef struct {
    size_t index;
    double score; /* dequantised */
    const char *label;
} ranked_class;

typedef struct {
    ranked_class *items; /* best first */
    size_t count;
} ranking;

/* Reads --labels, else the model's own. Without either, the list is empty. */
rn_status classes_read_labels(const job *task, label_list *out);

/* Ranks the first row of the first output that fits the labels. If none does, that is a failure
 * with --labels, and an empty ranking otherwise. */
rn_status classes_rank(const job *task, const label_list *labels, ranking *out);

void classes_print(const ranking *best);
void classes_write_json(const ranking *best);

#endif
