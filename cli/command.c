/* command.c: reads a command's flags, and describes them. */
#include "command.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "progress.h"

enum { DEFAULT_TOP = 5, DEFAULT_SECONDS = 2, MAX_COUNT = 10000000 };

typedef enum { SWITCH, TEXT, COUNT, DURATION } flag_kind;

typedef struct {
    const char *name;
    char letter;
    unsigned group; /* 0: every command takes it */
    flag_kind kind;
    size_t field; /* its offset in a request */
    const char *syntax, *help;
} flag;

#define FIELD(name) offsetof(request, name)

static const flag flags[] = {
    {"device", 'd', TAKES_MODEL, TEXT, FIELD(device), "NAME",
     "cpu, cuda[:N], metal[:N], opencl[:N], reference, or auto (the default)"},
    {"output", 'o', TAKES_OUTPUT, TEXT, FIELD(output), "FILE.npz", "save the outputs"},
    {"labels", 0, TAKES_CLASSES, TEXT, FIELD(labels), "FILE",
     "the names of the classes, one a line; the default is the model's own"},
    {"top", 0, TAKES_CLASSES, COUNT, FIELD(top), "N", "how many classes to print (5)"},
    {"pcm", 0, TAKES_FRAMES, SWITCH, FIELD(pcm), "", "the standard input has 16-bit samples"},
    {"seconds", 0, TAKES_TIMING, DURATION, FIELD(seconds), "S", "how long to measure (2)"},
    {"runs", 0, TAKES_TIMING, COUNT, FIELD(runs), "N", "measure this many runs instead"},
    {"trace", 0, TAKES_TIMING, TEXT, FIELD(trace), "FILE.json",
     "profile, and write a trace that Perfetto opens"},
    {"dot", 0, TAKES_DRAWING, SWITCH, FIELD(dot), "",
     "draw the plan for Graphviz, coloured by device"},
    {"json", 0, 0, SWITCH, FIELD(json), "", "report in JSON"},
    {"help", 'h', 0, SWITCH, FIELD(help), "", "print this help"},
};

typedef struct {
    char **words;
    int count, next;
} word_reader;

static bool takes(const command *chosen, unsigned group)
{
    return (chosen->takes & group) == group;
}

/* Whether `word` is "--name" or "--name=...". Dashes may stand for the name's underscores. */
static bool spells(const char *word, const char *name)
{
    if (strncmp(word, "--", 2) != 0)
        return false;
    for (word += 2; *name; word++, name++) {
        if (*word != *name && !(*word == '-' && *name == '_'))
            return false;
    }
    return *word == '\0' || *word == '=';
}

static rn_status take_value(word_reader *reader, const char *word, const char **value)
{
    const char *equals = strchr(word, '=');
    if (!equals && reader->next == reader->count)
        return rn_fail(RN_ERR_ARGUMENT, "%s needs a value", word);
    *value = equals ? equals + 1 : reader->words[reader->next++];
    return RN_OK;
}

static rn_status store_value(const flag *option, const char *text, void *field)
{
    char *end;
    double number = strtod(text, &end);
    if (*end || !isfinite(number))
        number = 0;
    const char *wanted = NULL;
    if (option->kind == TEXT) {
        *(const char **)field = text;
    } else if (option->kind == DURATION) {
        *(double *)field = number;
        wanted = number > 0 ? NULL : "a positive number";
    } else if (number >= 1 && number <= MAX_COUNT && number == floor(number)) {
        *(size_t *)field = (size_t)number;
    } else {
        wanted = "a whole number from 1 to ten million";
    }
    if (wanted)
        return rn_fail(RN_ERR_ARGUMENT, "--%s takes %s, not '%s'", option->name, wanted, text);
    return RN_OK;
}

static rn_status take_own_flag(word_reader *reader, const char *word, const flag *option,
                               request *out)
{
    void *field = (char *)out + option->field;
    if (option->kind == SWITCH) {
        *(bool *)field = true;
        return strchr(word, '=') ? rn_fail(RN_ERR_ARGUMENT, "--%s takes no value", option->name)
                                 : RN_OK;
    }
    const char *value;
    RN_TRY(take_value(reader, word, &value));
    return store_value(option, value, field);
}

static rn_status take_setting(word_reader *reader, const char *word, const rn_option_info *option,
                              request *out)
{
    setting *added = &out->settings[out->setting_count++];
    *added = (setting){option->name, "true"};
    if (option->kind == RN_OPTION_SWITCH && !strchr(word, '='))
        return RN_OK;
    return take_value(reader, word, &added->value);
}

static rn_status take_flag(word_reader *reader, const char *word, const command *chosen,
                           request *out)
{
    for (const flag *option = flags; option < flags + RN_COUNT_OF(flags); option++) {
        bool is_short = word[1] == option->letter && word[2] == '\0';
        if (takes(chosen, option->group) && (is_short || spells(word, option->name)))
            return take_own_flag(reader, word, option, out);
    }
    const rn_option_info *option;
    for (size_t i = 0; takes(chosen, TAKES_MODEL) && (option = rn_option_at(i)); i++) {
        if (spells(word, option->name) ||
            (spells(word, "axis") && strcmp(option->name, "axes") == 0))
            return take_setting(reader, word, option, out);
    }
    return rn_fail(RN_ERR_ARGUMENT, "%s has no flag '%s'", chosen->name, word);
}

static rn_status take_operand(const char *word, const command *chosen, request *out)
{
    if (!takes(chosen, TAKES_MODEL))
        return rn_fail(RN_ERR_ARGUMENT, "%s takes no argument, but got '%s'", chosen->name, word);
    if (out->model && takes(chosen, TAKES_FRAMES) && strcmp(word, "-") == 0)
        out->reads_standard_input = true;
    else if (out->model)
        out->inputs[out->input_count++] = word;
    else
        out->model = word;
    return RN_OK;
}

static bool ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

static rn_status check_request(const command *chosen, const request *asked)
{
    if (takes(chosen, TAKES_MODEL) && !asked->model)
        return rn_fail(RN_ERR_ARGUMENT, "%s needs a model", chosen->name);
    if (takes(chosen, TAKES_FRAMES) && !request_has_setting(asked, "axes"))
        return rn_fail(RN_ERR_ARGUMENT, "%s needs --axis NAME:AXIS", chosen->name);
    bool is_raw = asked->output && takes(chosen, TAKES_FRAMES) && strcmp(asked->output, "-") == 0;
    if (asked->output && !is_raw && !ends_with(asked->output, ".npz"))
        return rn_fail(RN_ERR_ARGUMENT, "--output takes a .npz file, not '%s'", asked->output);
    rn_options *options;
    rn_status status = request_options(asked, NULL, &options);
    rn_options_free(options);
    return status;
}

rn_status parse_request(rn_arena *arena, const command *chosen, char **words, int count,
                        request *out)
{
    *out = (request){.inputs = RN_ARENA_NEW(arena, const char *, (size_t)count),
                     .settings = RN_ARENA_NEW(arena, setting, (size_t)count),
                     .top = DEFAULT_TOP,
                     .seconds = DEFAULT_SECONDS};
    if (!out->inputs || !out->settings)
        return RN_ERR_MEMORY;

    word_reader reader = {words, count};
    bool flags_ended = false;
    while (reader.next < count && !out->help) {
        const char *word = words[reader.next++];
        if (flags_ended || word[0] != '-' || word[1] == '\0')
            RN_TRY(take_operand(word, chosen, out));
        else if (strcmp(word, "--") == 0)
            flags_ended = true;
        else
            RN_TRY(take_flag(&reader, word, chosen, out));
    }
    if (out->trace) /* its flag has left room for this */
        out->settings[out->setting_count++] = (setting){"profile", "true"};
    return out->help ? RN_OK : check_request(chosen, out);
}

/* Tuning can take many minutes, which a log should explain. */
static void log_tuning(void *context, const char *activity, size_t done, size_t total)
{
    (void)context;
    if (activity && strncmp(activity, "tuning", strlen("tuning")) == 0)
        fprintf(stderr, "%s: %zu of %zu\n", activity, done, total);
}

rn_status request_options(const request *asked, const char *omitted, rn_options **out)
{
    RN_TRY(rn_options_new(out));
    for (size_t i = 0; i < asked->setting_count; i++) {
        if (!omitted || strcmp(asked->settings[i].name, omitted) != 0)
            RN_TRY(rn_options_set(*out, asked->settings[i].name, asked->settings[i].value));
    }
    return rn_options_set_progress(*out, has_terminal() ? show_progress : log_tuning, NULL);
}

bool request_has_setting(const request *asked, const char *name)
{
    for (size_t i = 0; i < asked->setting_count; i++)
        if (strcmp(asked->settings[i].name, name) == 0)
            return true;
    return false;
}

bool request_has_switch(const request *asked, const char *name)
{
    bool on = false;
    for (size_t i = 0; i < asked->setting_count; i++) {
        const char *value = asked->settings[i].value;
        if (strcmp(asked->settings[i].name, name) == 0)
            on = strcmp(value, "true") == 0 || strcmp(value, "1") == 0;
    }
    return on;
}

static void print_flag(char letter, const char *name, const char *syntax, const char *help)
{
    enum { HELP_COLUMN = 30 };
    int width = letter ? printf("  -%c, --", letter) : printf("      --");
    for (; *name; name++, width++)
        putchar(*name == '_' ? '-' : *name);
    width += printf(" %s", syntax);
    if (width >= HELP_COLUMN)
        printf("\n%*s%s\n", HELP_COLUMN, "", help);
    else
        printf("%*s%s\n", HELP_COLUMN - width, "", help);
}

void print_command_help(const command *chosen)
{
    printf("usage: runnel %s%s [FLAG...]\n\n%s\n", chosen->name,
           takes(chosen, TAKES_MODEL) ? " MODEL [INPUT...]" : "", chosen->details);
    if (takes(chosen, TAKES_MODEL))
        puts("\nAn INPUT is a .npz file of arrays by name, or [NAME=]FILE with a .npy array, a PNG "
             "or\n"
             "JPEG image, or sound. Files without a name go to the remaining inputs in order.");

    puts("\nflags:");
    for (const flag *option = flags; option < flags + RN_COUNT_OF(flags); option++) {
        if (takes(chosen, option->group))
            print_flag(option->letter, option->name, option->syntax, option->help);
    }
    if (!takes(chosen, TAKES_MODEL))
        return;
    puts("\nthe library's options (repeat a flag to give a list):");
    const rn_option_info *option;
    for (size_t i = 0; (option = rn_option_at(i)); i++)
        print_flag(0, option->name, option->kind == RN_OPTION_SWITCH ? "" : option->syntax,
                   option->help);
}
