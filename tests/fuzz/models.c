/* models.c: takes a model through the public interface, as a careful application would. */
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/hash.h"
#include "base/system.h"
#include "graph/shape.h"
#include "targets.h"

enum { MOST_INPUT_BYTES = 1 << 18, FREE_EXTENT = 3, PUSHED_FRAMES = 5 };

#define SECONDS_FOR_A_FILE 0.5

/* Tight, so that the fuzzer's time goes to many files. */
static const char *const limits[] = {"memory=2M", "nodes=2000", "trips=100", "unpacked=2M",
                                     "work=16M"};

static void must(rn_status status)
{
    if (status != RN_OK)
        abort();
}

static double deadline;

static int is_late(void *context)
{
    (void)context;
    return rn_now() > deadline;
}

static rn_options *new_options(void)
{
    rn_options *options;
    must(rn_options_new(&options));
    must(rn_options_set(options, "threads", "1"));
    must(rn_options_set_cancel(options, is_late, NULL));
    for (size_t i = 0; i < RN_COUNT_OF(limits); i++)
        must(rn_options_set(options, "limits", limits[i]));
    return options;
}

static rn_device *cpu(void)
{
    static rn_device *device;
    if (!device)
        must(rn_device_open("cpu", NULL, &device));
    return device;
}

static size_t bytes_of(const rn_tensor *tensor)
{
    size_t bytes = rn_type_size(tensor->type);
    for (int i = 0; i < tensor->rank; i++)
        bytes *= (size_t)tensor->shape[i];
    return bytes;
}

/* Tame elements are 0 or 1, which suit any index. Wild ones are any bits that the type allows. */
static void fill(const rn_tensor *tensor, bool wild)
{
    uint8_t *bytes = tensor->handle;
    size_t size = rn_type_size(tensor->type);
    bool is_narrow = tensor->type == RN_BOOL || tensor->type >= RN_F4_E2M1;
    for (size_t i = 0, end = bytes_of(tensor); i < end; i += wild && !is_narrow ? 1 : size)
        bytes[i] = (uint8_t)((i + 1) * 2654435761u >> 13) & (wild && !is_narrow ? 0xff : 1);
}

/* False if it would be too large. */
static bool make_tensor(rn_arena *arena, rn_type type, int rank, const int64_t *declared,
                        rn_tensor *out)
{
    rn_shape *shape = RN_ARENA_NEW(arena, rn_shape, 1);
    if (!shape || rank > RN_MAX_RANK)
        return false;
    for (; shape->rank < rank; shape->rank++)
        shape->dims[shape->rank] = declared[shape->rank] < 0 ? FREE_EXTENT : declared[shape->rank];
    *out = (rn_tensor){sizeof *out, type ? type : RN_F32, shape->rank, shape->dims};
    if (!rn_shape_is_valid(shape) || bytes_of(out) > MOST_INPUT_BYTES)
        return false;
    out->handle = rn_arena_alloc(arena, 1, bytes_of(out));
    return out->handle;
}

/* ---- Sessions ---- */

static void read_outputs(const rn_model *model, rn_session *session)
{
    for (size_t i = 0; i < rn_model_output_count(model); i++) {
        int64_t length;
        must(rn_session_output_length(session, i, &length));
        for (int64_t k = 0; k < length; k++) {
            rn_tensor tensor = RN_TENSOR_INIT;
            must(rn_session_output_item(session, i, (size_t)k, &tensor));
            fuzz_touch(tensor.handle, bytes_of(&tensor));
        }
    }
}

static void run(const rn_model *model, rn_session *session, rn_arena *arena, bool wild)
{
    const rn_port *port;
    for (size_t i = 0; (port = rn_model_input(model, i)); i++) {
        rn_tensor tensor;
        if (!make_tensor(arena, port->type, port->rank, port->shape, &tensor))
            return;
        fill(&tensor, wild);
        if ((port->flags & RN_PORT_SEQUENCE ? rn_session_set_sequence(session, i, &tensor, 1)
                                            : rn_session_set_input(session, i, &tensor)) != RN_OK)
            return;
    }
    if (rn_session_run(session) == RN_OK)
        read_outputs(model, session);
}

/* ---- Streams ---- */

/* Along the first input's last free axis; NULL if it has none, or cannot stream. */
static rn_stream *open_stream(rn_model *model, rn_arena *arena)
{
    const rn_port *port = rn_model_input(model, 0);
    int axis = port ? port->rank - 1 : -1;
    while (axis >= 0 && port->shape[axis] >= 0)
        axis--;
    const char *entry = axis < 0 ? NULL : rn_arena_printf(arena, "%s:%d", port->name, axis);
    rn_options *options = new_options();
    rn_stream *stream = NULL;
    must(rn_options_set(options, "capacity", "64"));
    if (entry && rn_options_set(options, "axes", entry) == RN_OK)
        (void)rn_stream_new(model, cpu(), options, &stream);
    rn_options_free(options);
    return stream;
}

static bool make_frames(rn_arena *arena, const rn_stream_port *port, rn_tensor *out)
{
    rn_shape shape = {port->rank};
    for (int i = 0; i < port->rank; i++)
        shape.dims[i] = i == port->axis ? PUSHED_FRAMES : port->shape[i];
    return port->type && make_tensor(arena, port->type, shape.rank, shape.dims, out);
}

static void feed_and_flush(rn_stream *stream, rn_arena *arena)
{
    const rn_stream_port *port;
    rn_tensor frames;
    int64_t count;
    for (size_t i = 0; (port = rn_stream_input(stream, i)); i++)
        if (make_frames(arena, port, &frames))
            (void)rn_stream_push(stream, 0, i, &frames);
    (void)rn_stream_ready(stream, 0, 0, &count);
    (void)rn_stream_flush(stream, 0);
    for (size_t i = 0; (port = rn_stream_output(stream, i)); i++)
        if (make_frames(arena, port, &frames))
            (void)rn_stream_pull(stream, 0, i, &frames, &count);
}

/* ---- The targets ---- */

static rn_model *load(rn_bytes file)
{
    rn_options *options = new_options();
    rn_model *model;
    (void)rn_model_load_memory(file.data, file.size, options, &model);
    rn_options_free(options);
    return model;
}

void fuzz_model(const char *format, rn_bytes file)
{
    deadline = rn_now() + SECONDS_FOR_A_FILE;
    rn_model *model = load(file);
    rn_options *options = new_options();
    rn_arena arena = {0};
    rn_session *session;
    if (model && strcmp(rn_model_format(model), format) == 0 &&
        rn_session_new(model, cpu(), options, &session) == RN_OK) {
        run(model, session, &arena, false);
        run(model, session, &arena, true);
        rn_session_free(session);

        rn_stream *stream = open_stream(model, &arena);
        if (stream)
            feed_and_flush(stream, &arena);
        rn_stream_free(stream);
    }
    rn_arena_free(&arena);
    rn_options_free(options);
    rn_model_free(model);
}

size_t fuzz_state_start(rn_bytes file)
{
    uint32_t size;
    if (file.size < sizeof size)
        return 0;
    memcpy(&size, file.data, sizeof size);
    return size <= file.size - sizeof size ? sizeof size + size : 0;
}

/* The fuzzer cannot guess a checksum, but anybody else can compute it. */
static rn_bytes sealed(rn_arena *arena, rn_bytes state)
{
    uint64_t sum = 0xCBF29CE484222325u;
    for (size_t i = 0; i < state.size; i++)
        sum = (sum ^ state.data[i]) * 0x100000001B3u;
    uint8_t *data = rn_arena_alloc(arena, 1, state.size + sizeof sum);
    memcpy(data, state.data, state.size);
    memcpy(data + state.size, &sum, sizeof sum);
    return (rn_bytes){data, state.size + sizeof sum};
}

/* Making a stream takes far longer than restoring one, and the seeds have few models. */
static rn_stream *stream_of(rn_bytes file, rn_arena *arena)
{
    static struct {
        rn_hash key;
        rn_stream *stream;
    } known[256];
    rn_hash key = {0};
    rn_hash_add(&key, file.data, file.size);
    size_t i = 0;
    while (i + 1 < RN_COUNT_OF(known) && known[i].stream && !rn_hash_equal(known[i].key, key))
        i++;
    if (!known[i].stream || !rn_hash_equal(known[i].key, key)) {
        rn_model *model = load(file);
        rn_stream_free(known[i].stream);
        known[i].key = key;
        known[i].stream = model ? open_stream(model, arena) : NULL;
        rn_model_free(model);
    }
    return known[i].stream;
}

void fuzz_state(const char *name, rn_bytes file)
{
    (void)name;
    deadline = rn_now() + SECONDS_FOR_A_FILE;
    size_t start = fuzz_state_start(file);
    if (start == 0)
        return;
    rn_arena arena = {0};
    rn_stream *stream =
        stream_of((rn_bytes){file.data + sizeof(uint32_t), start - sizeof(uint32_t)}, &arena);
    rn_bytes state = sealed(&arena, (rn_bytes){file.data + start, file.size - start});
    if (stream && rn_stream_restore(stream, 0, state.data, state.size) == RN_OK)
        feed_and_flush(stream, &arena);
    rn_arena_free(&arena);
}
