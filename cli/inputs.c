#include "inputs.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "print.h"

/* For random inputs: a free axis other than the batch is most often a length or an image's side. */
enum { GUESSED_EXTENT = 128 };

/* ---- Expected shapes ---- */

/* NULL unless `value` is "NAME:..." for this input. */
static const char *colon_after_name(const char *value, const input *target)
{
    const char *colon = strrchr(value, ':');
    size_t length = strlen(target->port->name);
    return (size_t)(colon - value) == length && strncmp(value, target->port->name, length) == 0
               ? colon
               : NULL;
}

/* A stream takes any length, whatever the file declares. `value` is "NAME:AXIS". */
static void apply_axis(const char *value, input *target)
{
    const char *colon = colon_after_name(value, target);
    long axis = colon ? strtol(colon + 1, NULL, 10) : target->rank;
    axis += axis < 0 ? target->rank : 0;
    if (axis >= 0 && axis < target->rank)
        target->shape[target->time_axis = (int)axis] = -1;
}

/* `value` is "NAME:1,3,-1", and the library has checked its form. */
static void apply_shape(const char *value, input *target)
{
    const char *colon = colon_after_name(value, target);
    if (!colon)
        return;

    target->rank = 0;
    for (const char *text = colon + 1; *text && target->rank < ARRAY_MAX_RANK; target->rank++) {
        char *end;
        target->shape[target->rank] = strtoll(text, &end, 10);
        text = end + (*end == ',');
    }
}

static rn_status expect(const request *asked, const rn_port *port, input *out)
{
    if (port->rank > ARRAY_MAX_RANK)
        return rn_fail(RN_ERR_UNSUPPORTED, "input '%s' has %d axes", port->name, port->rank);
    *out = (input){.port = port, .rank = port->rank, .time_axis = -1};
    for (int i = 0; i < port->rank; i++)
        out->shape[i] = port->shape[i];
    for (size_t i = 0; i < asked->setting_count; i++) {
        if (strcmp(asked->settings[i].name, "shapes") == 0)
            apply_shape(asked->settings[i].value, out);
    }
    for (size_t i = 0; i < asked->setting_count; i++) {
        if (strcmp(asked->settings[i].name, "axes") == 0)
            apply_axis(asked->settings[i].value, out);
    }
    return RN_OK;
}

/* ---- Files ---- */

typedef struct {
    input_set *inputs;
    const char *name; /* of the input that the command line gives it to, or NULL */
    const char *path;
} input_file;

/* Finds the input by this name; for NULL, the first that has no value. */
static rn_status claim(const input_file *file, const char *name, input **out)
{
    input_set *inputs = file->inputs;
    size_t index = 0;
    if (name)
        RN_TRY(rn_model_find_input(inputs->model, name, &index));
    while (!name && index < inputs->count && inputs->items[index].source)
        index++;
    if (index == inputs->count)
        return rn_fail(RN_ERR_ARGUMENT, "no input is left for it: the model has %zu", index);

    *out = &inputs->items[index];
    if ((*out)->source)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' is already given by %s", name, (*out)->source);
    (*out)->source = file->path;
    return RN_OK;
}

static rn_status read_member(void *context, const char *name, rn_bytes npy)
{
    const input_file *file = context;
    size_t index;
    /* numpy.savez calls its positional arguments arr_0, arr_1 and so on. */
    if (strncmp(name, "arr_", 4) == 0 &&
        rn_model_find_input(file->inputs->model, name, &index) != RN_OK)
        name = NULL;
    input *target;
    RN_TRY(claim(file, file->name ? file->name : name, &target));
    return npy_read(file->inputs->arena, npy, target->port->type, &target->array);
}

static rn_status read_contents(input_file *file, rn_bytes contents)
{
    rn_arena *arena = file->inputs->arena;
    if (contents.size == 0)
        return rn_fail(RN_ERR_FILE, "the file is empty");
    if (npz_recognise(contents))
        return npz_read(arena, contents, read_member, file);

    input *target;
    RN_TRY(claim(file, file->name, &target));
    if (npy_recognise(contents))
        return npy_read(arena, contents, target->port->type, &target->array);
    if (picture_recognise(contents)) {
        picture image;
        RN_TRY(picture_read(arena, contents, &image));
        return fit_image(file->inputs, &image, target);
    }
    sound clip;
    RN_TRY(sound_read(arena, file->path, contents, &clip));
    if (!clip.samples)
        return rn_fail(RN_ERR_FILE, "it is not a .npy, .npz, PNG, JPEG or sound file");
    return fit_sound(file->inputs, &clip, target);
}

/* Named files go first, then archives, so that the others get the inputs that remain. */
enum { NAMED, ARCHIVE, UNNAMED, TURN_COUNT };

static rn_status read_file(input_file *file, int turn)
{
    rn_bytes contents;
    RN_TRY(rn_file_map(file->path, &contents));
    int own_turn = file->name ? NAMED : npz_recognise(contents) ? ARCHIVE : UNNAMED;
    rn_status status = turn == own_turn ? read_contents(file, contents) : RN_OK;
    rn_file_unmap(contents);
    return status == RN_OK ? RN_OK : rn_fail_within(status, "%s", file->path);
}

static bool is_file(const char *path)
{
    rn_bytes contents;
    if (rn_file_map(path, &contents) != RN_OK)
        return false;
    rn_file_unmap(contents);
    return true;
}

/* Both names and paths may hold "=", so the split is where a file's path begins. */
static rn_status split_argument(input_set *inputs, const char *argument, input_file *out)
{
    *out = (input_file){inputs, NULL, argument};
    const char *equals = strchr(argument, '=');
    if (!equals || is_file(argument))
        return RN_OK;
    const char *split = equals;
    while (split && !is_file(split + 1))
        split = strchr(split + 1, '=');
    split = split ? split : equals;

    out->path = split + 1;
    out->name = rn_arena_string(inputs->arena, argument, (size_t)(split - argument));
    return out->name ? RN_OK : RN_ERR_MEMORY;
}

rn_status inputs_read(rn_arena *arena, const request *asked, const rn_model *model, input_set *out)
{
    size_t count = rn_model_input_count(model);
    *out = (input_set){arena, asked, model, RN_ARENA_NEW(arena, input, count), count};
    if (!out->items)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        RN_TRY(expect(asked, rn_model_input(model, i), &out->items[i]));

    for (int turn = 0; turn < TURN_COUNT; turn++) {
        for (size_t i = 0; i < asked->input_count; i++) {
            input_file file;
            RN_TRY(split_argument(out, asked->inputs[i], &file));
            RN_TRY(read_file(&file, turn));
        }
    }
    return RN_OK;
}

/* ---- Random values ---- */

/* Whether a --state flag, "OUTPUT=INPUT", feeds this input. */
static bool is_state(const request *asked, const char *name)
{
    for (size_t i = 0; i < asked->setting_count; i++) {
        const setting *pair = &asked->settings[i];
        for (const char *equals = strchr(pair->value, '='); equals;
             equals = strchr(equals + 1, '=')) {
            if (strcmp(pair->name, "state") == 0 && strcmp(equals + 1, name) == 0)
                return true;
        }
    }
    return false;
}

static const char *label_of(const rn_port *port, int axis)
{
    return port->labels && axis < port->rank ? port->labels[axis] : NULL;
}

/* A first axis, or one that has the name of a first axis. */
static bool is_batch(const input_set *inputs, const rn_port *port, int axis)
{
    const char *label = label_of(port, axis);
    for (size_t i = 0; label && i < inputs->count; i++) {
        const char *first = label_of(inputs->items[i].port, 0);
        if (first && strcmp(first, label) == 0)
            return true;
    }
    return axis == 0;
}

/* Uniform in [0, 1), from Knuth's linear congruential generator. */
static double next_uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (double)(*state >> 11) * 0x1p-53;
}

/* Bytes are likely pixels. Wider integers are likely indices or masks, for which 0 and 1 do. */
static double random_value(rn_type type, uint64_t *state)
{
    double uniform = next_uniform(state);
    if (type == RN_U8 || type == RN_I8)
        return UINT8_MAX * uniform + (type == RN_I8 ? INT8_MIN : 0);
    return type_is_float(type) ? 2 * uniform - 1 : uniform;
}

static rn_status fill_randomly(const input_set *inputs, input *target, uint64_t *state)
{
    const rn_port *port = target->port;
    if ((port->flags & RN_PORT_SEQUENCE) || !type_is_number(port->type))
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' is of a type that gets no random values",
                       port->name);
    if (target->rank < 0)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' declares no shape: give --shapes, or a file",
                       port->name);

    int64_t shape[ARRAY_MAX_RANK];
    for (int i = 0; i < target->rank; i++) {
        shape[i] = target->shape[i];
        if (shape[i] < 0) {
            shape[i] = is_batch(inputs, port, i) ? 1 : GUESSED_EXTENT;
            target->note = "free axes guessed; --shapes sets them";
        }
    }
    RN_TRY(array_new(inputs->arena, port->type, target->rank, shape, &target->array));
    for (size_t i = 0, count = array_count(&target->array); i < count; i++)
        array_set(&target->array, i, NULL, random_value(port->type, state));
    target->source = "random";
    return RN_OK;
}

rn_status inputs_fill_randomly(input_set *inputs)
{
    uint64_t state = 1;
    for (input *item = inputs->items; item < inputs->items + inputs->count; item++) {
        if (!item->source && !(item->port->flags & RN_PORT_OPTIONAL) &&
            !is_state(inputs->asked, item->port->name))
            RN_TRY(fill_randomly(inputs, item, &state));
    }
    return RN_OK;
}

/* ---- Reports ---- */

void inputs_print(const input_set *inputs)
{
    for (const input *item = inputs->items; item < inputs->items + inputs->count; item++) {
        if (!item->source)
            continue;
        printf("input   ");
        print_column(item->port->name, 0);
        print_type(item->array.type, item->array.rank, item->array.shape, NULL);
        printf("  ");
        print_text(item->source);
        if (item->note)
            printf("\n        %s", item->note);
        putchar('\n');
    }
}

void inputs_write_json(const input_set *inputs)
{
    json_open("inputs", '[');
    for (const input *item = inputs->items; item < inputs->items + inputs->count; item++) {
        if (!item->source)
            continue;
        json_open(NULL, '{');
        json_text("name", item->port->name);
        json_type(item->array.type, item->array.rank, item->array.shape);
        json_text("source", item->source);
        json_text("note", item->note);
        json_close('}');
    }
    json_close(']');
}
