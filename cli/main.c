/* main.c: the runnel command. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"
#include "print.h"

enum { EXIT_USAGE = 2 };

static const command *const commands[] = {&devices_command, &inspect_command, &run_command,
                                          &stream_command,  &bench_command,   &verify_command};

static void print_overview(FILE *stream)
{
    fputs("usage: runnel COMMAND [ARGUMENT...]\n\n"
          "Runs ONNX, TFLite, TensorFlow and NNEF models on the CPU, CUDA, OpenCL and "
          "Metal.\n\ncommands:\n",
          stream);
    for (size_t i = 0; i < RN_COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\n'runnel COMMAND --help' describes one; 'runnel --version' prints the version.\n",
          stream);
}

static int report_error(int exit_status)
{
    fflush(stdout);
    fputs("runnel: ", stderr);
    print_escaped(stderr, bytes_of(rn_last_error()));
    fputs(exit_status == EXIT_USAGE ? " (see --help)\n" : "\n", stderr);
    return exit_status;
}

static int execute(rn_arena *arena, const command *chosen, char **words, int count)
{
    request asked;
    if (parse_request(arena, chosen, words, count, &asked) != RN_OK)
        return report_error(EXIT_USAGE);
    if (asked.help)
        print_command_help(chosen);
    else if (chosen->execute(arena, &asked) != RN_OK)
        return report_error(EXIT_FAILURE);
    return EXIT_SUCCESS;
}

static int dispatch(rn_arena *arena, const char *name, char **words, int count)
{
    for (size_t i = 0; i < RN_COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return execute(arena, commands[i], words, count);
    }
    if (strcmp(name, "--version") == 0) {
        printf("runnel %s\n", rn_version());
    } else if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0) {
        print_overview(stdout);
    } else {
        rn_set_error("there is no command '%s'", name);
        return report_error(EXIT_USAGE);
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    rn_arena arena = {0};
    int status = dispatch(&arena, argv[1], argv + 2, argc - 2);
    rn_arena_free(&arena);
    if (status == EXIT_SUCCESS && (fflush(stdout) != 0 || ferror(stdout))) {
        rn_set_error("cannot write the report: %s", strerror(errno));
        return report_error(EXIT_FAILURE);
    }
    return status;
}
