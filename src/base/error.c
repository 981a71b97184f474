/* error.c: the per-thread error message. */
#include "base/error.h"

#include <stdio.h>
#include <string.h>

static _Thread_local char message[RN_MESSAGE_BYTES];

const char *rn_last_error(void)
{
    return message;
}

void rn_set_error_v(const char *format, va_list arguments)
{
    char draft[RN_MESSAGE_BYTES]; /* the arguments may point into `message` */
    if (vsnprintf(draft, sizeof draft, format, arguments) < 0)
        draft[0] = '\0';
    memcpy(message, draft, strlen(draft) + 1);
}

void rn_set_error(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    rn_set_error_v(format, arguments);
    va_end(arguments);
}

void rn_prefix_error(const char *format, ...)
{
    /* The cause comes last and matters most, so deep nesting loses context instead. */
    char context[RN_MESSAGE_BYTES / 8];
    if (strlen(message) + sizeof context + 2 > sizeof message)
        return;

    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    if (length >= 0)
        rn_set_error("%s: %s", context, message);
}
