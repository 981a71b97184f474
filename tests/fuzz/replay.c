/* replay.c: gives files to their targets without libFuzzer. A file's name starts with "TARGET-". */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "targets.h"

int main(int count, char **arguments)
{
    for (int i = 1; i < count; i++) {
        const char *slash = strrchr(arguments[i], '/'),
                   *file_name = slash ? slash + 1 : arguments[i];
        char name[32];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(file_name, "-"), file_name);
        fprintf(stderr, "%s\n", file_name);
        rn_bytes file;
        if (rn_file_map(arguments[i], &file) != RN_OK) {
            fprintf(stderr, "%s\n", rn_last_error());
            return 1;
        }
        fuzz_target_named(name)->take(name, file);
        rn_file_unmap(file);
    }
    return 0;
}
