/* cache.c: a file is named after its key, and holds a checksum of key and content, then the
 * content.
 */
#include "gpu/cache.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"

static rn_hash checksum(rn_hash key, rn_bytes content)
{
    rn_hash_add(&key, content.data, content.size);
    return key;
}

static bool entry_path(const char *folder, rn_hash key, rn_text *path)
{
    rn_text_printf(path, "%s/%016" PRIx64 "%016" PRIx64, folder, key.high, key.low);
    return !path->failed;
}

static bool find_content(rn_hash key, rn_bytes file, rn_bytes *content)
{
    rn_hash stored;
    if (file.size <= sizeof stored)
        return false;
    memcpy(&stored, file.data, sizeof stored);
    *content = (rn_bytes){file.data + sizeof stored, file.size - sizeof stored};
    return rn_hash_equal(stored, checksum(key, *content));
}

bool rn_cache_open(const char *folder, rn_hash key, rn_cache_entry *out)
{
    rn_text path = {0};
    bool mapped = entry_path(folder, key, &path) && rn_file_map(path.data, &out->mapping) == RN_OK;
    rn_text_free(&path);
    if (!mapped)
        return false;
    if (find_content(key, out->mapping, &out->content))
        return true;
    rn_cache_close(out);
    return false;
}

void rn_cache_close(rn_cache_entry *entry)
{
    rn_file_unmap(entry->mapping);
}

void rn_cache_store(const char *folder, rn_hash key, rn_bytes content)
{
    rn_hash sum = checksum(key, content);
    const rn_bytes parts[] = {{(const uint8_t *)&sum, sizeof sum}, content};
    rn_text path = {0};
    if (entry_path(folder, key, &path) && rn_folder_create(folder) == RN_OK)
        (void)rn_file_write(path.data, parts, RN_COUNT_OF(parts));
    rn_text_free(&path);
}
