#include "classes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "print.h"

static const rn_metadata *find_metadata(const rn_model *model, const char *key)
{
    const rn_metadata *entry = rn_model_metadata(model, 0);
    for (size_t i = 1; entry && strcmp(entry->key, key) != 0; i++)
        entry = rn_model_metadata(model, i);
    return entry;
}

rn_status classes_read_labels(const job *task, label_list *out)
{
    const char *path = task->asked->labels;
    if (!path) {
        /* The model runs as well without its own labels, so unreadable ones are no failure. */
        const rn_metadata *own = find_metadata(task->model, "labels");
        if (!own || labels_parse(task->arena, bytes_of(own->value), out) != RN_OK)
            *out = (label_list){0};
        return RN_OK;
    }
    rn_bytes text;
    RN_TRY(rn_file_map(path, &text));
    rn_status status = labels_parse(task->arena, text, out);
    rn_file_unmap(text);
    return status == RN_OK ? RN_OK : rn_fail_within(status, "%s", path);
}

/* The length of a row of scores: 0 unless at most one axis after the batch is longer than 1. */
static size_t count_classes(const rn_tensor *scores)
{
    int64_t count = 1;
    for (int i = scores->rank > 1; i < scores->rank; i++) {
        if (scores->shape[i] != 1 && count != 1)
            return 0;
        count *= scores->shape[i];
    }
    return type_is_number(scores->type) && array_count(scores) > 0 ? (size_t)count : 0;
}

/* Higher scores first and NaN last; ties go to the lower index. */
static int compare_classes(const void *left, const void *right)
{
    const ranked_class *a = left, *b = right;
    double x = isnan(a->score) ? -INFINITY : a->score, y = isnan(b->score) ? -INFINITY : b->score;
    if (x != y)
        return x > y ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static rn_status rank_scores(const job *task, const label_list *labels, const rn_port *port,
                             const rn_tensor *scores, ranking *out)
{
    size_t count = count_classes(scores);
    out->items = RN_ARENA_NEW(task->arena, ranked_class, count);
    if (!out->items)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        out->items[i] = (ranked_class){i, array_get(scores, i, port->quantization)};
    qsort(out->items, count, sizeof *out->items, compare_classes);

    out->count = count < task->asked->top ? count : task->asked->top;
    for (size_t i = 0; i < out->count; i++)
        out->items[i].label = labels_name(labels, count, out->items[i].index);
    return RN_OK;
}

rn_status classes_rank(const job *task, const label_list *labels, ranking *out)
{
    *out = (ranking){0};
    size_t most_classes = 0;
    const rn_port *port;
    for (size_t i = 0; labels->count > 0 && (port = rn_model_output(task->model, i)); i++) {
        if (port->flags)
            continue;
        rn_tensor scores = RN_TENSOR_INIT;
        RN_TRY(rn_session_output(task->session, i, &scores));
        size_t count = count_classes(&scores);
        if (count > 0 && labels_fit(labels, count))
            return rank_scores(task, labels, port, &scores, out);
        most_classes = count > most_classes ? count : most_classes;
    }
    if (!task->asked->labels)
        return RN_OK;
    if (most_classes == 0)
        return rn_fail(RN_ERR_ARGUMENT, "--labels needs an output that is a row of scores");
    return rn_fail(RN_ERR_ARGUMENT, "%s names %zu classes, but the model scores %zu",
                   task->asked->labels, labels->span, most_classes);
}

void classes_print(const ranking *best)
{
    for (size_t i = 0; i < best->count; i++) {
        printf("%s%9.4f  ", i == 0 ? "\n" : "", best->items[i].score);
        print_text(best->items[i].label);
        printf(" (%zu)\n", best->items[i].index);
    }
}

void classes_write_json(const ranking *best)
{
    json_open("classes", '[');
    for (size_t i = 0; i < best->count; i++) {
        json_open(NULL, '{');
        json_integer("index", (int64_t)best->items[i].index);
        json_text("label", best->items[i].label);
        json_number("score", best->items[i].score);
        json_close('}');
    }
    json_close(']');
}
