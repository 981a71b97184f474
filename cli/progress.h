/* progress.h: shows slow work on a terminal. The Python extension uses it too. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>

#include "runnel.h"

/* Whether the standard error is a terminal that can erase a line. */
bool has_terminal(void);

/* Keeps one line of it up to date, and erases that in the end. Needs no context. */
rn_progress show_progress;

#endif
