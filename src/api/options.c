/* options.c: the table of options, and their parsing. */
#include "api/options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/frame.h"
#include "base/machine.h"
#include "import/model.h"

#define MAX_THREADS 1024
#define MAX_STREAM_SIZE (1 << 20)

typedef struct {
    rn_option_info info;
    /* Gets the field at `offset`. RN_ERR_ARGUMENT needs no message: the caller gives the syntax. */
    rn_status (*parse)(rn_options *options, void *field, const char *value);
    size_t offset;
} option;

static rn_status parse_switch(rn_options *options, void *field, const char *value)
{
    (void)options;
    bool on = strcmp(value, "true") == 0 || strcmp(value, "1") == 0;
    if (!on && strcmp(value, "false") != 0 && strcmp(value, "0") != 0)
        return RN_ERR_ARGUMENT;
    *(bool *)field = on;
    return RN_OK;
}

static rn_status parse_precision(rn_options *options, void *field, const char *value)
{
    (void)options;
    if (strcmp(value, "f16") != 0 && strcmp(value, "f32") != 0)
        return RN_ERR_ARGUMENT;
    *(bool *)field = strcmp(value, "f16") == 0;
    return RN_OK;
}

/* Reads a number in [low, high] and moves *text past it. */
static bool read_number(const char **text, int64_t low, int64_t high, int64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoll(*text, &end, 10);
    bool good = end != *text && errno == 0 && *number >= low && *number <= high;
    *text = end;
    return good;
}

static rn_status parse_count(int *out, const char *value, int most)
{
    int64_t count;
    if (!read_number(&value, 0, most, &count) || *value)
        return RN_ERR_ARGUMENT;
    *out = (int)count;
    return RN_OK;
}

static rn_status parse_threads(rn_options *options, void *field, const char *value)
{
    (void)options;
    return parse_count(field, value, MAX_THREADS);
}

static rn_status parse_seconds(rn_options *options, void *field, const char *value)
{
    (void)options;
    int seconds;
    RN_TRY(parse_count(&seconds, value, INT32_MAX));
    *(double *)field = seconds;
    return RN_OK;
}

static rn_status parse_text(rn_options *options, void *field, const char *value)
{
    const char *copy = rn_arena_string(&options->arena, value, strlen(value));
    if (!copy)
        return RN_ERR_MEMORY;
    *(const char **)field = copy;
    return RN_OK;
}

static rn_status parse_name(rn_options *options, void *field, const char *value)
{
    rn_names *names = field;
    const char **items = rn_arena_grow(&options->arena, names->items, names->count, sizeof *items);
    if (!items)
        return RN_ERR_MEMORY;
    names->items = items;
    RN_TRY(parse_text(options, &items[names->count], value));
    names->count++;
    return RN_OK;
}

static rn_status parse_pair(rn_options *options, void *field, const char *value)
{
    return strchr(value, '=') ? parse_name(options, field, value) : RN_ERR_ARGUMENT;
}

static rn_status parse_library(rn_options *options, void *field, const char *value)
{
    bool is_known = strcmp(value, "cudnn") == 0 || strcmp(value, "cublaslt") == 0;
    return is_known ? parse_name(options, field, value) : RN_ERR_ARGUMENT;
}

static rn_status parse_image(rn_options *options, void *field, const char *value)
{
    const char *equals = strrchr(value, '=');
    return equals && rn_frame_format_named(equals + 1) ? parse_name(options, field, value)
                                                       : RN_ERR_ARGUMENT;
}

static rn_status parse_channels(rn_options *options, void *field, const char *value)
{
    (void)options;
    rn_channel_values values;
    if (!rn_parse_channel_values(value, &values))
        return RN_ERR_ARGUMENT;
    *(rn_channel_values *)field = values;
    return RN_OK;
}

/* Adds the numbers for the input whose name runs from `name` to `end`. */
static rn_status add_entry(rn_options *options, rn_pinned_shape **list, size_t *count,
                           const char *name, const char *end, rn_shape numbers)
{
    const char *input = rn_arena_string(&options->arena, name, (size_t)(end - name));
    rn_pinned_shape *all = rn_arena_grow(&options->arena, *list, *count, sizeof *all);
    if (!input || !all)
        return RN_ERR_MEMORY;
    *list = all;
    all[(*count)++] = (rn_pinned_shape){input, numbers};
    return RN_OK;
}

static rn_status parse_shape(rn_options *options, void *field, const char *value)
{
    (void)field;
    const char *colon = strrchr(value, ':');
    if (!colon)
        return RN_ERR_ARGUMENT;
    rn_shape shape = {0};
    for (const char *next = colon + 1; *next; shape.rank++) {
        if (shape.rank == RN_MAX_RANK || (shape.rank > 0 && *next++ != ',') ||
            !read_number(&next, -1, RN_MAX_ELEMENTS, &shape.dims[shape.rank]))
            return RN_ERR_ARGUMENT;
    }
    return add_entry(options, &options->shapes, &options->shape_count, value, colon, shape);
}

static rn_status parse_axis(rn_options *options, void *field, const char *value)
{
    (void)field;
    const char *colon = strrchr(value, ':'), *next = colon ? colon + 1 : "";
    rn_shape axis = {1};
    if (!read_number(&next, -RN_MAX_RANK, RN_MAX_RANK, axis.dims) || *next)
        return RN_ERR_ARGUMENT;
    return add_entry(options, &options->axes, &options->axis_count, value, colon, axis);
}

static rn_status parse_stream_size(rn_options *options, void *field, const char *value)
{
    (void)options;
    int64_t size;
    if (!read_number(&value, 1, MAX_STREAM_SIZE, &size) || *value)
        return RN_ERR_ARGUMENT;
    *(int64_t *)field = size;
    return RN_OK;
}

static rn_status parse_limit(rn_options *options, void *field, const char *value)
{
    (void)options;
    return rn_limits_parse(field, value) ? RN_OK : RN_ERR_ARGUMENT;
}

static const option table[] = {
    {{"threads", RN_OPTION_VALUE, "N", "CPU threads; 0, the default, takes every usable core"},
     parse_threads,
     offsetof(rn_options, settings.threads)},
    {{"precision", RN_OPTION_VALUE, "f32|f16",
      "f16 lets a GPU or a recent Arm CPU use halves; long sums stay float32"},
     parse_precision,
     offsetof(rn_options, settings.half)},
    {{"strict", RN_OPTION_SWITCH, "true|false", "fail instead of running a node on the CPU"},
     parse_switch,
     offsetof(rn_options, settings.strict)},
    {{"tune", RN_OPTION_SWITCH, "true|false", "time candidate GPU kernels and remember the best"},
     parse_switch,
     offsetof(rn_options, settings.tune)},
    {{"tune_seconds", RN_OPTION_VALUE, "N",
      "stop tuning after this long, to go on next time; 0, the default, is no limit"},
     parse_seconds,
     offsetof(rn_options, settings.tuning.seconds)},
    {{"profile", RN_OPTION_SWITCH, "true|false", "time each step, which slows a run"},
     parse_switch,
     offsetof(rn_options, settings.profile)},
    {{"verify", RN_OPTION_SWITCH, "true|false",
      "check each step against the reference kernels, which is very slow"},
     parse_switch,
     offsetof(rn_options, settings.verify)},
    {{"exclude", RN_OPTION_LIST, "KERNEL", "never use this kernel variant"},
     parse_name,
     offsetof(rn_options, settings.exclude)},
    {{"on_cpu", RN_OPTION_LIST, "NODE", "run the steps of this name on the CPU"},
     parse_name,
     offsetof(rn_options, settings.on_cpu)},
    {{"libraries", RN_OPTION_LIST, "cudnn|cublaslt",
      "give this library the nodes that it takes, or with tune those at which it is faster"},
     parse_library,
     offsetof(rn_options, settings.libraries)},
    {{"cache_dir", RN_OPTION_VALUE, "FOLDER", "where compiled GPU kernels are kept"},
     parse_text,
     offsetof(rn_options, cache_dir)},
    {{"shapes", RN_OPTION_LIST, "NAME:DIM,DIM,...",
      "replace an input's declared shape; -1 leaves an axis free"},
     parse_shape,
     offsetof(rn_options, shapes)},
    {{"state", RN_OPTION_LIST, "OUTPUT=INPUT", "feed an output back to an input on the next run"},
     parse_pair,
     offsetof(rn_options, state)},
    {{"axes", RN_OPTION_LIST, "NAME:AXIS", "stream this input along this axis"},
     parse_axis,
     offsetof(rn_options, axes)},
    {{"pulse", RN_OPTION_VALUE, "N",
      "frames that a stream takes in a step, rounded up for its strides"},
     parse_stream_size,
     offsetof(rn_options, pulse)},
    {{"lanes", RN_OPTION_VALUE, "N", "independent streams that run as one batch"},
     parse_stream_size,
     offsetof(rn_options, lanes)},
    {{"capacity", RN_OPTION_VALUE, "N",
      "the most frames or tokens that attention over all the past keeps"},
     parse_stream_size,
     offsetof(rn_options, capacity)},
    {{"image", RN_OPTION_LIST, "INPUT=rgb|bgr|rgba|bgra|nv12",
      "take this input as a frame of any size, and fit it on the device"},
     parse_image,
     offsetof(rn_options, images)},
    {{"mean", RN_OPTION_VALUE, "M[,M,M]",
      "an image becomes (pixel - mean) / std, with pixels from 0 to 255"},
     parse_channels,
     offsetof(rn_options, recipe.mean)},
    {{"std", RN_OPTION_VALUE, "S[,S,S]", "see mean"},
     parse_channels,
     offsetof(rn_options, recipe.std)},
    {{"bgr", RN_OPTION_SWITCH, "true|false",
      "the model takes an image's channels as blue, green, red"},
     parse_switch,
     offsetof(rn_options, recipe.bgr)},
    {{"inputs", RN_OPTION_LIST, "NAME", "make this tensor an input, and drop what leads to it"},
     parse_name,
     offsetof(rn_options, inputs)},
    {{"outputs", RN_OPTION_LIST, "NAME", "compute this tensor instead of the model's outputs"},
     parse_name,
     offsetof(rn_options, outputs)},
    {{"signature", RN_OPTION_VALUE, "NAME", "the entry point of a TFLite model that has several"},
     parse_text,
     offsetof(rn_options, signature)},
    {{"limits", RN_OPTION_LIST, "memory|nesting|nodes|trips|unpacked|work=N[K|M|G]",
      "change a limit on what a model may ask for; it is fixed at loading"},
     parse_limit,
     offsetof(rn_options, limits)},
};

const rn_option_info *rn_option_at(size_t index)
{
    return index < RN_COUNT_OF(table) ? &table[index].info : NULL;
}

rn_status rn_options_new(rn_options **out)
{
    RN_REQUIRE_ARGUMENT(out);
    *out = calloc(1, sizeof **out);
    return *out ? RN_OK : rn_out_of_memory();
}

rn_status rn_options_set(rn_options *options, const char *name, const char *value)
{
    RN_REQUIRE_ARGUMENT(options);
    RN_REQUIRE_ARGUMENT(name);
    RN_REQUIRE_ARGUMENT(value);
    for (const option *o = table; o < table + RN_COUNT_OF(table); o++) {
        if (strcmp(name, o->info.name) != 0)
            continue;
        rn_status status = o->parse(options, (char *)options + o->offset, value);
        if (status == RN_ERR_ARGUMENT)
            rn_set_error("option '%s' cannot be '%s'; it takes %s", name, value, o->info.syntax);
        return status;
    }
    rn_set_error("unknown option '%s'; the options are", name);
    for (size_t i = 0; i < RN_COUNT_OF(table); i++)
        rn_set_error("%s%s %s", rn_last_error(), i ? "," : "", table[i].info.name);
    return RN_ERR_ARGUMENT;
}

rn_status rn_options_set_progress(rn_options *options, rn_progress *progress, void *context)
{
    RN_REQUIRE_ARGUMENT(options);
    options->settings.tuning.progress = progress;
    options->settings.tuning.context = context;
    return RN_OK;
}

rn_status rn_options_set_cancel(rn_options *options, rn_cancel *cancel, void *context)
{
    RN_REQUIRE_ARGUMENT(options);
    options->settings.cancellation = (rn_cancellation){cancel, context};
    return RN_OK;
}

void rn_options_free(rn_options *options)
{
    if (!options)
        return;
    rn_arena_free(&options->arena);
    free(options);
}

/* Replaces a list with a copy in `arena`. */
static rn_status keep_names(rn_arena *arena, rn_names *names)
{
    const char **items = RN_ARENA_NEW(arena, const char *, names->count);
    if (!items)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < names->count; i++)
        if (!(items[i] = rn_arena_string(arena, names->items[i], strlen(names->items[i]))))
            return RN_ERR_MEMORY;
    names->items = items;
    return RN_OK;
}

rn_status rn_options_settings(const rn_options *options, const rn_model *model, rn_arena *arena,
                              rn_settings *out)
{
    *out = options->settings;
    out->limits = &model->limits;
    if (out->threads == 0)
        out->threads = rn_usable_cores();
    RN_TRY(keep_names(arena, &out->exclude));
    RN_TRY(keep_names(arena, &out->libraries));
    return keep_names(arena, &out->on_cpu);
}

const rn_options *rn_options_or_defaults(const rn_options *options)
{
    static const rn_options defaults = {0};
    return options ? options : &defaults;
}

rn_image_recipe rn_options_image_recipe(const rn_options *options)
{
    return rn_options_or_defaults(options)->recipe;
}
