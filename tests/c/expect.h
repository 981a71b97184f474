/* expect.h: cmocka, and assertions about statuses. */
#ifndef RN_TESTS_C_EXPECT_H
#define RN_TESTS_C_EXPECT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "runnel.h"

#define expect_ok(call) expect_status(call, RN_OK, "", __FILE__, __LINE__)

/* The call fails with `status`, and the message contains `words`. */
#define expect_failure(call, status, words) expect_status(call, status, words, __FILE__, __LINE__)

void expect_status(rn_status got, rn_status wanted, const char *words, const char *file, int line);

#endif
