/* error.h: a failure is described where it is found; callers pass its status up. */
#ifndef RN_BASE_ERROR_H
#define RN_BASE_ERROR_H

#include <stdarg.h>

#include "base/common.h"
#include "runnel.h"

/* Room for a list of every unknown operator in a model; anything longer is cut. */
#define RN_MESSAGE_BYTES 4096

/* Set this thread's message. The arguments may include rn_last_error(). */
void rn_set_error(const char *format, ...) RN_PRINTF(1, 2);
void rn_set_error_v(const char *format, va_list arguments) RN_PRINTF(1, 0);

/* Puts "<context>: " before this thread's message. */
void rn_prefix_error(const char *format, ...) RN_PRINTF(1, 2);

/* Each records the message and yields `status`. They are macros so that static analysis sees it. */
#define rn_fail(status, ...) (rn_set_error(__VA_ARGS__), (status))
#define rn_fail_within(status, ...) (rn_prefix_error(__VA_ARGS__), (status))
#define rn_out_of_memory() rn_fail(RN_ERR_MEMORY, "out of memory")

#define RN_TRY(call)                \
    do {                            \
        rn_status rn_try_ = (call); \
        if (rn_try_ != RN_OK)       \
            return rn_try_;         \
    } while (0)

#endif
