/* command.h: the commands, and what a command line asks of one. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "base/arena.h"

/* The groups of flags that a command may take. */
enum {
    TAKES_MODEL = 1, /* and inputs, a device and the library's options */
    TAKES_OUTPUT = 2,
    TAKES_CLASSES = 4,
    TAKES_TIMING = 8,
    TAKES_FRAMES = 16, /* raw ones, on the standard input and output */
    TAKES_DRAWING = 32
};

/* One of the library's options. */
typedef struct {
    const char *name, *value;
} setting;

typedef struct {
    bool help, json, dot;
    const char *model, *device;
    const char **inputs;
    size_t input_count;
    setting *settings;
    size_t setting_count;

    const char *output, *labels;
    size_t top;
    bool reads_standard_input, pcm;

    size_t runs; /* 0: as many as fit in `seconds` */
    double seconds;
    const char *trace;
} request;

typedef struct {
    const char *name;
    const char *summary; /* one line */
    const char *details; /* for --help */
    unsigned takes;
    /* What it allocates in `arena` lasts until the process ends. */
    rn_status (*execute)(rn_arena *arena, const request *asked);
} command;

extern const command devices_command, inspect_command, run_command, stream_command, bench_command,
    verify_command;

/* `words` are those after the command's name. A failure is wrong usage. */
rn_status parse_request(rn_arena *arena, const command *chosen, char **words, int count,
                        request *out);

void print_command_help(const command *chosen);

/* The library's options, but for the one named `omitted`, which may be NULL. The caller frees *out
 * whatever the outcome. */
rn_status request_options(const request *asked, const char *omitted, rn_options **out);

bool request_has_setting(const request *asked, const char *name);
bool request_has_switch(const request *asked, const char *name);

#endif
