#include "expect.h"

#include <string.h>

void expect_status(rn_status got, rn_status wanted, const char *words, const char *file, int line)
{
    if (got == wanted && strstr(rn_last_error(), words))
        return;
    print_error("expected status %d with \"%s\", got %d with \"%s\"\n", wanted, words, got,
                rn_last_error());
    _fail(file, line);
}
