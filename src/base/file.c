/* file.c: files and folders on POSIX systems. */
#define _DEFAULT_SOURCE      // NOLINT(bugprone-reserved-identifier)
#define _DARWIN_C_SOURCE     // NOLINT(bugprone-reserved-identifier)
#define _FILE_OFFSET_BITS 64 // NOLINT(bugprone-reserved-identifier)
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define HOME_CACHES "Library/Caches"
#else
#define HOME_CACHES ".cache"
#endif

static rn_status fail_with_errno(const char *verb, const char *path)
{
    rn_status status = errno == ENOMEM ? RN_ERR_MEMORY : RN_ERR_FILE;
    return rn_fail(status, "cannot %s '%s': %s", verb, path, strerror(errno));
}

static rn_status map_open_file(int file, const char *path, rn_bytes *out)
{
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return fail_with_errno("read", path);
    if (!S_ISREG(facts.st_mode))
        return rn_fail(RN_ERR_FILE, "cannot read '%s': it is %s", path,
                       S_ISDIR(facts.st_mode) ? "a folder" : "not a regular file");
    if ((uint64_t)facts.st_size > SIZE_MAX / 2)
        return rn_fail(RN_ERR_FILE, "cannot map '%s': too large for this address space", path);
    if (facts.st_size == 0)
        return RN_OK;

    void *data = mmap(NULL, (size_t)facts.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED)
        return fail_with_errno("map", path);
    *out = (rn_bytes){data, (size_t)facts.st_size};
    return RN_OK;
}

rn_status rn_file_map(const char *path, rn_bytes *out)
{
    *out = (rn_bytes){0};
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a named pipe must not block us */
    if (file < 0)
        return fail_with_errno("open", path);
    rn_status status = map_open_file(file, path, out);
    close(file);
    return status;
}

void rn_file_unmap(rn_bytes mapping)
{
    if (mapping.size > 0)
        munmap((void *)mapping.data, mapping.size);
}

bool rn_file_exists(const char *path)
{
    return access(path, F_OK) == 0;
}

rn_status rn_file_resolve(rn_arena *arena, const char *path, char **out)
{
    char *real = realpath(path, NULL);
    if (!real)
        return fail_with_errno("open", path);
    *out = rn_arena_string(arena, real, strlen(real));
    free(real);
    return *out ? RN_OK : RN_ERR_MEMORY;
}

void rn_file_release_pages(rn_bytes part)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t lead = -(uintptr_t)part.data % page;
    if (part.size >= lead + page)
        madvise((void *)(part.data + lead), (part.size - lead) / page * page, MADV_DONTNEED);
}

static bool write_all(int file, rn_bytes part)
{
    while (part.size > 0) {
        ssize_t written = write(file, part.data, part.size);
        if (written < 0 && errno == EINTR)
            continue;
        if (written <= 0)
            return false;
        part.data += written;
        part.size -= (size_t)written;
    }
    return true;
}

static rn_status write_and_rename(const char *draft, const char *path, const rn_bytes *parts,
                                  size_t part_count)
{
    int file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0)
        return fail_with_errno("write", path);
    bool whole = true;
    for (size_t i = 0; whole && i < part_count; i++)
        whole = write_all(file, parts[i]);
    if (close(file) == 0 && whole && rename(draft, path) == 0)
        return RN_OK;
    rn_status status = fail_with_errno("write", path);
    unlink(draft);
    return status;
}

rn_status rn_file_write(const char *path, const rn_bytes *parts, size_t part_count)
{
    static atomic_uint drafts;
    rn_text draft = {0};
    rn_text_printf(&draft, "%s.%ld.%u.part", path, (long)getpid(), atomic_fetch_add(&drafts, 1));
    rn_status status = rn_text_status(&draft);
    if (status == RN_OK)
        status = write_and_rename(rn_text_string(&draft), path, parts, part_count);
    rn_text_free(&draft);
    return status;
}

rn_status rn_descriptor_copy(int fd, int *out)
{
    *out = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (*out < 0)
        return rn_fail(RN_ERR_FILE, "cannot duplicate file descriptor %d: %s", fd, strerror(errno));
    return RN_OK;
}

void rn_descriptor_close(int fd)
{
    close(fd);
}

rn_status rn_folder_create(const char *path)
{
    char *prefix = strdup(path);
    if (!prefix)
        return rn_out_of_memory();
    for (char *slash = strchr(prefix, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(prefix, 0777); /* if this matters, the last call fails too */
        *slash = '/';
    }
    free(prefix);
    return mkdir(path, 0777) == 0 || errno == EEXIST ? RN_OK : fail_with_errno("create", path);
}

void rn_folder_list(const char *path, void (*visit)(void *context, const char *name), void *context)
{
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    if (count < 0)
        return;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            visit(context, name);
        free(entries[i]);
    }
    free(entries);
}

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool rn_cache_folder(const char *chosen, rn_text *path)
{
    if (!chosen)
        chosen = setting("RUNNEL_CACHE_DIR");
    if (chosen)
        rn_text_add(path, chosen);
    else if (setting("XDG_CACHE_HOME"))
        rn_text_printf(path, "%s/runnel", setting("XDG_CACHE_HOME"));
    else if (setting("HOME"))
        rn_text_printf(path, "%s/" HOME_CACHES "/runnel", setting("HOME"));
    else
        return false;
    return !path->failed;
}
