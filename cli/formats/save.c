#define _XOPEN_SOURCE 700    // NOLINT(bugprone-reserved-identifier)
#define _FILE_OFFSET_BITS 64 // NOLINT(bugprone-reserved-identifier)
#include "formats/save.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"

static rn_status write_through(const char *path, const rn_bytes *parts, size_t part_count)
{
    FILE *file = fopen(path, "wb");
    bool whole = file;
    for (const rn_bytes *part = parts; whole && part < parts + part_count; part++)
        whole = part->size == 0 || fwrite(part->data, part->size, 1, file) == 1;
    if (file && fclose(file) == 0 && whole)
        return RN_OK;
    return rn_fail(RN_ERR_FILE, "cannot write '%s': %s", path, strerror(errno));
}

/* A signal that ended the process midway would leave the draft behind, so signals wait. That of a
 * limit on file sizes gives way to the error. */
static rn_status replace(const char *path, const rn_bytes *parts, size_t part_count)
{
    sigset_t all, previous;
    sigfillset(&all);
    signal(SIGXFSZ, SIG_IGN);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    rn_status status = rn_file_write(path, parts, part_count);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return status;
}

rn_status save_file(const char *path, const rn_bytes *parts, size_t part_count)
{
    struct stat facts;
    if (stat(path, &facts) != 0)
        return replace(path, parts, part_count);
    if (!S_ISREG(facts.st_mode))
        return write_through(path, parts, part_count);
    char *target = realpath(path, NULL);
    rn_status status = replace(target ? target : path, parts, part_count);
    if (status == RN_OK) /* a file system may have no modes */
        (void)chmod(path, facts.st_mode & (S_IRWXU | S_IRWXG | S_IRWXO));
    free(target);
    return status;
}
