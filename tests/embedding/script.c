/* script.c: drives a session or a stream through most of the public interface. */
#include "script.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "formats/npy.h"

enum { MAX_PORTS = 128, DIRECT_STEPS = 3 };
#define TOLERANCE 1e-3 /* of an array's largest magnitude */

/* RN_TRY, between the script's hooks. */
#define CALL(call)                                      \
    do {                                                \
        rn_status status_;                              \
        do {                                            \
            if (s->enter)                               \
                s->enter();                             \
            status_ = (call);                           \
        } while (s->leave && s->leave(status_, #call)); \
        RN_TRY(status_);                                \
    } while (0)

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void require_ok(rn_status status)
{
    if (status != RN_OK)
        give_up("status %d: %s", status, rn_last_error());
}

static void count_entry(void *context, const char *name)
{
    (void)name;
    ++*(int *)context;
}

int count_entries(const char *folder)
{
    int count = 0;
    rn_folder_list(folder, count_entry, &count);
    return count;
}

/* ---- Arrays ---- */

static npz_member *append(array_list *list, const char *name)
{
    list->arrays = rn_arena_grow(&list->arena, list->arrays, list->count, sizeof(npz_member));
    name = rn_arena_string(&list->arena, name, strlen(name));
    if (!list->arrays || !name)
        give_up("out of memory");
    list->arrays[list->count].name = name;
    return &list->arrays[list->count++];
}

static rn_tensor *append_zeros(array_list *list, const char *name, rn_type type, int rank,
                               const int64_t *shape)
{
    rn_tensor *array = &append(list, name)->array;
    require_ok(array_new(&list->arena, type, rank, shape, array));
    return array;
}

void array_list_free(array_list *list)
{
    rn_arena_free(&list->arena);
    *list = (array_list){0};
}

static bool is_close(const rn_tensor *got, const rn_tensor *wanted)
{
    if (got->type != wanted->type || got->rank != wanted->rank ||
        memcmp(got->shape, wanted->shape, (size_t)got->rank * sizeof(int64_t)) != 0)
        return false;
    if (memcmp(got->handle, wanted->handle, array_bytes(got).size) == 0)
        return true;
    if (!type_is_float(got->type) || !type_is_number(got->type))
        return false;
    double largest = 0;
    for (size_t i = 0; i < array_count(got); i++)
        largest = fmax(largest, fabs(array_get(wanted, i, NULL)));
    for (size_t i = 0; i < array_count(got); i++) {
        double a = array_get(got, i, NULL), b = array_get(wanted, i, NULL);
        if (isnan(a) != isnan(b) || fabs(a - b) > TOLERANCE * largest)
            return false;
    }
    return true;
}

void require_same(const array_list *got, const array_list *wanted)
{
    if (got->count != wanted->count)
        give_up("%zu results instead of %zu", got->count, wanted->count);
    for (size_t i = 0; i < got->count; i++)
        if (!is_close(&got->arrays[i].array, &wanted->arrays[i].array))
            give_up("result %zu, '%s', is wrong", i, wanted->arrays[i].name);
}

/* ---- Arguments ---- */

static rn_status add_member(void *context, const char *name, rn_bytes npy)
{
    array_list *feed = context;
    return npy_read(&feed->arena, npy, RN_TYPE_UNKNOWN, &append(feed, name)->array);
}

script script_read(int count, char **words)
{
    if (count < 3)
        give_up("the arguments must end in MODEL DEVICE [OPTION=VALUE]... INPUTS.npz...");
    script s = {words[0], words[1], words + 2, .feeds = calloc((size_t)count, sizeof(array_list))};
    if (!s.feeds)
        give_up("out of memory");
    for (char **word = s.options; word < words + count; word++) {
        if (!strstr(*word, ".npz")) {
            (*word)[strcspn(*word, "=")] = '\0';
            s.is_stream |= strcmp(*word, "axes") == 0;
            s.option_count++;
            continue;
        }
        array_list *feed = &s.feeds[s.feed_count++];
        rn_bytes file;
        require_ok(rn_file_map(*word, &file));
        require_ok(npz_read(&feed->arena, file, add_member, feed));
        rn_file_unmap(file);
    }
    return s;
}

void script_free(script *s)
{
    for (int i = 0; i < s->feed_count; i++)
        array_list_free(&s->feeds[i]);
    free(s->feeds);
}

/* ---- Handles ---- */

static rn_status make_options(const script *s, rn_options **out)
{
    CALL(rn_options_new(out));
    for (char **name = s->options; name < s->options + s->option_count; name++)
        CALL(rn_options_set(*out, *name, *name + strlen(*name) + 1));
    return RN_OK;
}

static rn_status open_shared(const script *s, rn_options **options, stage *out)
{
    RN_TRY(make_options(s, options));
    CALL(rn_model_load(s->model, *options, &out->model));
    CALL(rn_device_open(s->device, *options, &out->device));
    return RN_OK;
}

rn_status stage_open(const script *s, stage *out)
{
    rn_options *options = NULL;
    *out = (stage){0};
    rn_status status = open_shared(s, &options, out);
    rn_options_free(options);
    return status;
}

static rn_status open_own(const script *s, const stage *shared, rn_options **options, player *out)
{
    RN_TRY(make_options(s, options));
    if (s->is_stream)
        CALL(rn_stream_new(shared->model, shared->device, *options, &out->stream));
    else
        CALL(rn_session_new(shared->model, shared->device, *options, &out->session));
    return RN_OK;
}

rn_status player_open(const script *s, const stage *shared, player *out)
{
    rn_options *options = NULL;
    *out = (player){0};
    rn_status status = open_own(s, shared, &options, out);
    rn_options_free(options);
    return status;
}

void stage_close(stage *shared)
{
    rn_model_free(shared->model);
    rn_device_free(shared->device);
}

void player_close(player *p)
{
    rn_session_free(p->session);
    rn_stream_free(p->stream);
}

/* ---- Playing ---- */

typedef struct {
    const rn_model *model;
    rn_device *device;
    rn_session *session;
    rn_stream *stream;
    array_list *results;
    array_list scratch;
    void *buffers[MAX_PORTS]; /* on the device, by input */
} performance;

static size_t index_of(const performance *p, const npz_member *input)
{
    size_t index;
    require_ok(rn_model_find_input(p->model, input->name, &index));
    if (index >= MAX_PORTS)
        give_up("too many inputs");
    return index;
}

static rn_status set_input(const script *s, performance *p, const npz_member *input, bool on_device)
{
    size_t index = index_of(p, input);
    rn_tensor given = input->array;
    if (on_device && array_count(&given) > 0) {
        CALL(rn_buffer_new(p->device, array_bytes(&given).size, &p->buffers[index]));
        given.memory = RN_MEMORY_DEVICE;
        given.handle = p->buffers[index];
        CALL(rn_tensor_copy(p->device, &given, &input->array));
    }
    CALL(rn_session_set_input(p->session, index, &given));
    return RN_OK;
}

static rn_status keep_output(const script *s, performance *p, size_t index)
{
    int64_t length;
    CALL(rn_session_output_length(p->session, index, &length));
    for (int64_t item = 0; item < length; item++) {
        rn_tensor y = RN_TENSOR_INIT;
        CALL(rn_session_output_item(p->session, index, (size_t)item, &y));
        const rn_tensor *kept = append_zeros(p->results, rn_model_output(p->model, index)->name,
                                             y.type, y.rank, y.shape);
        if (array_count(kept) > 0)
            memcpy(kept->handle, (char *)y.handle + y.offset, array_bytes(kept).size);
    }
    return RN_OK;
}

/* The last of several feeds comes in the device's own memory. */
static rn_status play_session(const script *s, performance *p)
{
    CALL(rn_session_reset(p->session));
    for (int run = 0; run < s->feed_count; run++) {
        bool on_device = run > 0 && run == s->feed_count - 1 && strcmp(s->device, "auto") != 0;
        for (size_t i = 0; i < s->feeds[run].count; i++)
            RN_TRY(set_input(s, p, &s->feeds[run].arrays[i], on_device));
        CALL(rn_session_run(p->session));
        for (size_t i = 0; i < rn_model_output_count(p->model); i++)
            RN_TRY(keep_output(s, p, i));
    }
    const rn_plan_info *plan;
    CALL(rn_session_plan(p->session, &plan));
    return RN_OK;
}

static rn_status push_feed(const script *s, performance *p, size_t lane, const array_list *feed,
                           bool with_frames)
{
    for (const npz_member *input = feed->arrays; input < feed->arrays + feed->count; input++) {
        size_t index = index_of(p, input);
        if (with_frames || rn_stream_input(p->stream, index)->axis < 0)
            CALL(rn_stream_push(p->stream, lane, index, &input->array));
    }
    return RN_OK;
}

static rn_status pull_all(const script *s, performance *p, size_t lane)
{
    const rn_stream_port *port;
    for (size_t i = 0; (port = rn_stream_output(p->stream, i)); i++) {
        int64_t shape[ARRAY_MAX_RANK], pulled;
        memcpy(shape, port->shape, (size_t)port->rank * sizeof *shape);
        CALL(rn_stream_ready(p->stream, lane, i, &shape[port->axis]));
        const rn_tensor *frames = append_zeros(p->results, rn_model_output(p->model, i)->name,
                                               port->type, port->rank, shape);
        CALL(rn_stream_pull(p->stream, lane, i, frames, &pulled));
    }
    return RN_OK;
}

static rn_status save_and_restore(const script *s, performance *p, size_t lane)
{
    size_t size;
    CALL(rn_stream_save(p->stream, lane, NULL, 0, &size));
    void *saved = append_zeros(&p->scratch, "state", RN_U8, 1, &(int64_t){(int64_t)size})->handle;
    CALL(rn_stream_save(p->stream, lane, saved, size, &size));
    CALL(rn_stream_restore(p->stream, lane, saved, size));
    return RN_OK;
}

static rn_tensor one_step_of(performance *p, const rn_stream_port *port)
{
    int64_t shape[ARRAY_MAX_RANK] = {1};
    if (port->axis < 0)
        return (rn_tensor)RN_TENSOR_INIT;
    memcpy(shape + 1, port->shape, (size_t)port->rank * sizeof *shape);
    return *append_zeros(&p->scratch, "step", port->type, port->rank + 1, shape);
}

/* Steps past the queues, on zeros. What comes out may be junk, and is dropped. */
static rn_status step_directly(const script *s, performance *p, size_t lane)
{
    rn_tensor inputs[MAX_PORTS], outputs[MAX_PORTS];
    for (size_t i = 0; i < MAX_PORTS && rn_stream_input(p->stream, i); i++)
        inputs[i] = one_step_of(p, rn_stream_input(p->stream, i));
    for (size_t i = 0; i < MAX_PORTS && rn_stream_output(p->stream, i); i++)
        outputs[i] = one_step_of(p, rn_stream_output(p->stream, i));
    CALL(rn_stream_reset(p->stream, lane));
    RN_TRY(push_feed(s, p, lane, &s->feeds[0], false));
    for (int i = 0; i < DIRECT_STEPS; i++)
        CALL(rn_stream_step(p->stream, &lane, 1, inputs, outputs, NULL));
    return RN_OK;
}

static rn_status play_stream(const script *s, performance *p)
{
    size_t lanes = rn_stream_describe(p->stream)->lanes;
    for (size_t lane = 0; lane < lanes; lane++)
        CALL(rn_stream_reset(p->stream, lane));
    for (const array_list *feed = s->feeds; feed < s->feeds + s->feed_count; feed++) {
        for (size_t lane = 0; lane < lanes; lane++)
            RN_TRY(push_feed(s, p, lane, feed, true));
        for (size_t lane = 0; lane < lanes; lane++)
            RN_TRY(pull_all(s, p, lane));
        RN_TRY(save_and_restore(s, p, 0));
    }
    for (size_t lane = 0; lane < lanes; lane++) {
        CALL(rn_stream_flush(p->stream, lane));
        RN_TRY(pull_all(s, p, lane));
    }
    const rn_plan_info *plan;
    CALL(rn_stream_plan(p->stream, &plan));
    return step_directly(s, p, lanes - 1);
}

rn_status play(const script *s, const stage *shared, const player *p, array_list *results)
{
    array_list_free(results);
    performance now = {shared->model, shared->device, p->session, p->stream, results};
    rn_status status = s->is_stream ? play_stream(s, &now) : play_session(s, &now);
    for (size_t i = 0; i < MAX_PORTS; i++)
        if (now.buffers[i])
            rn_buffer_free(now.device, now.buffers[i]);
    array_list_free(&now.scratch);
    return status;
}

array_list play_afresh(const script *s)
{
    stage shared;
    player p;
    array_list results = {0};
    require_ok(stage_open(s, &shared));
    require_ok(player_open(s, &shared, &p));
    require_ok(play(s, &shared, &p, &results));
    player_close(&p);
    stage_close(&shared);
    return results;
}
