/* file.h: files and folders. */
#ifndef RN_BASE_FILE_H
#define RN_BASE_FILE_H

#include "base/arena.h"
#include "base/text.h"

/* Maps a regular file read-only. An empty file gives a size of 0. */
rn_status rn_file_map(const char *path, rn_bytes *out);
void rn_file_unmap(rn_bytes mapping);

bool rn_file_exists(const char *path);

/* The absolute path of an existing file or folder, with every symbolic link followed. */
rn_status rn_file_resolve(rn_arena *arena, const char *path, char **out);

/* Lets the system drop the pages that lie wholly within `part` of a mapping; they are read from the
 * file again if touched. */
void rn_file_release_pages(rn_bytes part);

/* Writes the concatenation of `parts` so that readers see the whole file or none of it. */
rn_status rn_file_write(const char *path, const rn_bytes *parts, size_t part_count);

/* A second descriptor of the same open file, which child processes do not inherit. */
rn_status rn_descriptor_copy(int fd, int *out);
void rn_descriptor_close(int fd);

/* Creates the folder and its missing parents. */
rn_status rn_folder_create(const char *path);

/* Calls visit with the name of each entry but "." and "..", sorted. A missing folder has none. */
void rn_folder_list(const char *path, void (*visit)(void *context, const char *name),
                    void *context);

/* Adds runnel's cache folder to `path`: `chosen` if not NULL, else $RUNNEL_CACHE_DIR, else the
 * user's own cache. Returns false if there is none. Creates nothing. */
bool rn_cache_folder(const char *chosen, rn_text *path);

#endif
