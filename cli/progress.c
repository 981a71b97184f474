#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ERASE_LINE "\r\x1b[K"

bool has_terminal(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
}

void show_progress(void *context, const char *activity, size_t done, size_t total)
{
    (void)context;
    if (activity)
        fprintf(stderr, ERASE_LINE "runnel: %s, %zu of %zu", activity, done, total);
    else
        fputs(ERASE_LINE, stderr);
}
