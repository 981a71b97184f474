/* stream.c: runnel stream. */
#include <errno.h>
#include <string.h>

#include "base/system.h"
#include "formats/npz.h"
#include "job.h"
#include "print.h"

/* One lane, with a frame's worth of memory for each output. */
typedef struct {
    job *task;
    rn_stream *stream;
    size_t output_count;
    npz_member *outputs;
    bool writes_raw;
    int64_t frames_read;
} flow;

static rn_status new_frames(rn_arena *arena, const rn_stream_port *port, int64_t count,
                            rn_tensor *out)
{
    int64_t shape[ARRAY_MAX_RANK];
    memcpy(shape, port->shape, (size_t)port->rank * sizeof *shape);
    shape[port->axis] = count;
    return array_new(arena, port->type, port->rank, shape, out);
}

/* ---- Frames out ---- */

static rn_status make_outputs(flow *f, bool whole)
{
    for (size_t i = 0; i < f->output_count; i++) {
        int64_t count = 1;
        if (whole)
            RN_TRY(rn_stream_ready(f->stream, 0, i, &count));
        f->outputs[i].name = rn_model_output(f->task->model, i)->name;
        RN_TRY(new_frames(f->task->arena, rn_stream_output(f->stream, i), count,
                          &f->outputs[i].array));
        if (whole)
            RN_TRY(rn_stream_pull(f->stream, 0, i, &f->outputs[i].array, &count));
    }
    return RN_OK;
}

/* Writes the first output's frames, one after the other, and drops those of the rest. */
static rn_status write_ready_frames(const flow *f)
{
    for (size_t i = 0; i < f->output_count; i++) {
        rn_bytes frame = array_bytes(&f->outputs[i].array);
        for (int64_t count = 1; count > 0;) {
            RN_TRY(rn_stream_pull(f->stream, 0, i, &f->outputs[i].array, &count));
            if (i == 0)
                fwrite(frame.data, frame.size, (size_t)count, stdout);
        }
    }
    if (fflush(stdout) != 0)
        return rn_fail(RN_ERR_FILE, "cannot write the frames: %s", strerror(errno));
    return RN_OK;
}

/* ---- Frames in ---- */

/* The frames of the first input in `axes` that go with so many of this one. */
static int64_t paced(const flow *f, const rn_stream_port *port, int64_t frames)
{
    return (frames / port->shape[port->axis] + 1) * rn_stream_describe(f->stream)->pulse;
}

static rn_status push_files(flow *f)
{
    const input_set *inputs = &f->task->inputs;
    for (size_t i = 0; i < inputs->count; i++) {
        const input *item = &inputs->items[i];
        const rn_stream_port *port = rn_stream_input(f->stream, i);
        if (!item->source)
            continue;
        if (port->axis >= 0 && port->axis < item->array.rank) {
            int64_t frames = item->array.shape[port->axis];
            RN_TRY(rn_stream_reserve(f->stream, 0, paced(f, port, frames)));
            f->frames_read =
                rn_max_i64(f->frames_read,
                           frames * rn_stream_describe(f->stream)->pulse / port->shape[port->axis]);
        }
        rn_status status = rn_stream_push(f->stream, 0, i, &item->array);
        if (status != RN_OK)
            return rn_fail_within(status, "%s", item->source);
    }
    return RN_OK;
}

/* Sets *has_frame unless the input has ended. */
static rn_status read_frame(const rn_tensor *frame, const rn_tensor *raw,
                            const rn_quantization *quantization, bool *has_frame)
{
    size_t size = array_bytes(raw).size, got = fread(raw->handle, 1, size, stdin);
    *has_frame = got == size && size > 0;
    if (ferror(stdin))
        return rn_fail(RN_ERR_FILE, "cannot read the standard input: %s", strerror(errno));
    if (got % (size + (size == 0)) != 0)
        return rn_fail(RN_ERR_FILE, "the standard input ends within a frame of %zu bytes", size);
    for (size_t i = 0; *has_frame && raw != frame && i < array_count(raw); i++)
        array_set(frame, i, quantization, array_get(raw, i, NULL) / -INT16_MIN);
    return RN_OK;
}

static rn_status push_standard_input(flow *f, size_t index)
{
    rn_arena *arena = f->task->arena;
    const rn_stream_port *port = rn_stream_input(f->stream, index);
    const rn_quantization *quantization = rn_model_input(f->task->model, index)->quantization;
    bool converts = f->task->asked->pcm && port->type != RN_I16;
    if (converts && !type_is_float(port->type) && quantization->count == 0)
        return rn_fail(RN_ERR_ARGUMENT, "--pcm needs an input of floats or quantised numbers");
    rn_tensor frame, samples;
    RN_TRY(new_frames(arena, port, 1, &frame));
    RN_TRY(array_new(arena, RN_I16, frame.rank, frame.shape, &samples));

    for (int64_t count = 0, room = 0;; count++) {
        bool has_frame;
        RN_TRY(read_frame(&frame, converts ? &samples : &frame, quantization, &has_frame));
        if (!has_frame) {
            f->frames_read = count * rn_stream_describe(f->stream)->pulse / port->shape[port->axis];
            return RN_OK;
        }
        if (!f->writes_raw && count >= room) /* everything waits for the end */
            RN_TRY(rn_stream_reserve(f->stream, 0, paced(f, port, room = 2 * count + 1)));
        RN_TRY(rn_stream_push(f->stream, 0, index, &frame));
        if (f->writes_raw && (count + 1) % port->shape[port->axis] == 0)
            RN_TRY(write_ready_frames(f));
    }
}

/* Sets *index to the streamed input that the standard input feeds, if any. */
static rn_status find_piped_input(const flow *f, size_t *index)
{
    const input_set *inputs = &f->task->inputs;
    bool is_free = f->task->asked->reads_standard_input;
    *index = inputs->count;
    for (size_t i = 0; i < inputs->count; i++) {
        if (inputs->items[i].source || rn_stream_input(f->stream, i)->axis < 0)
            continue;
        if (!is_free)
            return rn_fail(RN_ERR_ARGUMENT, "input '%s' is missing", inputs->items[i].port->name);
        *index = i;
        is_free = false;
    }
    return is_free ? rn_fail(RN_ERR_ARGUMENT, "no streamed input is left for '-'") : RN_OK;
}

/* ---- Reports ---- */

static void print_report(const flow *f, const rn_plan_info *plan, double seconds)
{
    job_print(f->task, plan);
    stream_print(f->stream, false);
    for (size_t i = 0; i < f->output_count; i++)
        job_print_output(f->outputs[i].name, &f->outputs[i].array);
    printf("time    ");
    print_duration(seconds);
    printf(" for %lld frames\n", (long long)f->frames_read);
}

static void write_json(const flow *f, const rn_plan_info *plan, double seconds)
{
    json_open(NULL, '{');
    job_write_json(f->task, plan);
    stream_write_json(f->stream);
    json_integer("frames", f->frames_read);
    json_number("seconds", seconds);
    json_open("outputs", '[');
    for (const npz_member *output = f->outputs; output < f->outputs + f->output_count; output++) {
        json_open(NULL, '{');
        json_text("name", output->name);
        json_type(output->array.type, output->array.rank, output->array.shape);
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

static rn_status finish(flow *f, double start)
{
    const request *asked = f->task->asked;
    RN_TRY(rn_stream_flush(f->stream, 0));
    if (f->writes_raw)
        return write_ready_frames(f);
    RN_TRY(make_outputs(f, true));
    double seconds = rn_now() - start;
    if (asked->output)
        RN_TRY(npz_write(f->task->arena, asked->output, f->outputs, f->output_count));
    const rn_plan_info *plan;
    RN_TRY(rn_stream_plan(f->stream, &plan));
    (asked->json ? write_json : print_report)(f, plan, seconds);
    return RN_OK;
}

static rn_status run(job *task)
{
    const request *asked = task->asked;
    RN_TRY(job_start_stream(task));
    flow f = {task, task->stream, rn_model_output_count(task->model)};
    f.writes_raw = asked->output ? strcmp(asked->output, "-") == 0
                                 : asked->reads_standard_input && !asked->json;
    if (!(f.outputs = RN_ARENA_NEW(task->arena, npz_member, f.output_count)))
        return RN_ERR_MEMORY;
    size_t piped;
    RN_TRY(find_piped_input(&f, &piped));
    RN_TRY(make_outputs(&f, false));

    double start = rn_now();
    RN_TRY(push_files(&f));
    if (piped < task->inputs.count)
        RN_TRY(push_standard_input(&f, piped));
    return finish(&f, start);
}

static rn_status execute(rn_arena *arena, const request *asked)
{
    return job_execute(arena, asked, run);
}

const command stream_command = {
    .name = "stream",
    .summary = "feed a whole-sequence model its frames as they come",
    .details =
        "Streams a model along the time axis that --axis NAME:AXIS gives for each input that has "
        "one.\n"
        "The INPUT '-' is raw frames on the standard input, one after the other, in the input's "
        "own\n"
        "type. The first output's frames are then written to the standard output as they come.",
    .takes = TAKES_MODEL | TAKES_OUTPUT | TAKES_FRAMES,
    .execute = execute,
};
