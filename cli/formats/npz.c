#include "formats/npz.h"

#include <limits.h>

#if HAVE_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

#include "base/text.h"
#include "formats/bytes.h"
#include "formats/npy.h"
#include "formats/save.h"

#define SUFFIX ".npy"

/* The records of a zip file: how each starts, and the size of its fixed part. */
#define LOCAL "PK\3\4"
#define CENTRAL "PK\1\2"
#define END "PK\5\6"
#define END64 "PK\6\6"
#define LOCATOR "PK\6\7"
enum { LOCAL_SIZE = 30, CENTRAL_SIZE = 46, END_SIZE = 22, END64_SIZE = 56, LOCATOR_SIZE = 20 };

enum { STORED = 0, DEFLATED = 8 };
enum { ENCRYPTED = 1, UTF8_NAME = 0x800 };
enum { ZIP64_EXTRA = 1, ZIP64_VERSION = 45 };
enum { BEST_DEFLATE_RATIO = 1032 };

typedef struct {
    rn_bytes name;
    uint64_t flags, method, checksum, size, packed_size, offset;
} entry;

static uint32_t checksum(uint32_t crc, rn_bytes bytes)
{
    uint32_t table[256];
    for (uint32_t i = 0; i < 256; i++) {
        table[i] = i;
        for (int bit = 0; bit < 8; bit++)
            table[i] = table[i] >> 1 ^ (table[i] & 1 ? 0xedb88320u : 0);
    }
    crc = ~crc;
    for (size_t i = 0; i < bytes.size; i++)
        crc = crc >> 8 ^ table[(crc ^ bytes.data[i]) & 0xff];
    return ~crc;
}

/* ---- Reading ---- */

bool npz_recognise(rn_bytes file)
{
    return bytes_have_at(file, 0, LOCAL) || bytes_have_at(file, 0, END) ||
           bytes_have_at(file, 0, END64);
}

static rn_status damaged(void)
{
    return rn_fail(RN_ERR_FILE, "the archive is truncated or damaged");
}

static rn_status find_directory(rn_bytes file, rn_bytes *directory, uint64_t *count)
{
    if (file.size < END_SIZE)
        return damaged();
    size_t end = file.size - END_SIZE;
    while (!bytes_have_at(file, end, END)) { /* a comment may follow it */
        if (end == 0 || file.size - end > END_SIZE + UINT16_MAX)
            return damaged();
        end--;
    }
    *count = bytes_little(file, end + 10, 2);
    *directory = bytes_after(file, bytes_little(file, end + 16, 4));

    if (end >= LOCATOR_SIZE && bytes_have_at(file, end - LOCATOR_SIZE, LOCATOR)) {
        rn_bytes end64 =
            bytes_slice(file, bytes_little(file, end - LOCATOR_SIZE + 8, 8), END64_SIZE);
        if (!bytes_have_at(end64, 0, END64))
            return damaged();
        *count = bytes_little(end64, 32, 8);
        *directory = bytes_after(file, bytes_little(end64, 48, 8));
    }
    return RN_OK;
}

/* A 32-bit field with every bit set has its value among the extras. */
static void widen_fields(rn_bytes extras, entry *member)
{
    while (extras.size > 0 && bytes_little(extras, 0, 2) != ZIP64_EXTRA)
        extras = bytes_after(extras, 4 + bytes_little(extras, 2, 2));

    uint64_t *fields[] = {&member->size, &member->packed_size, &member->offset};
    size_t position = 4;
    for (size_t i = 0; i < RN_COUNT_OF(fields); i++) {
        if (*fields[i] == UINT32_MAX) {
            *fields[i] = bytes_little(extras, position, 8);
            position += 8;
        }
    }
}

static rn_status take_entry(rn_bytes *directory, entry *out)
{
    rn_bytes record = *directory;
    uint64_t name_size = bytes_little(record, 28, 2), extras_size = bytes_little(record, 30, 2);
    uint64_t size = CENTRAL_SIZE + name_size + extras_size + bytes_little(record, 32, 2);
    if (!bytes_have_at(record, 0, CENTRAL) || size > record.size)
        return damaged();
    *out = (entry){.name = bytes_slice(record, CENTRAL_SIZE, name_size),
                   .flags = bytes_little(record, 8, 2),
                   .method = bytes_little(record, 10, 2),
                   .checksum = bytes_little(record, 16, 4),
                   .packed_size = bytes_little(record, 20, 4),
                   .size = bytes_little(record, 24, 4),
                   .offset = bytes_little(record, 42, 4)};
    widen_fields(bytes_slice(record, CENTRAL_SIZE + name_size, extras_size), out);
    *directory = bytes_after(record, size);
    return RN_OK;
}

#if HAVE_ZLIB
/* zlib counts in unsigned ints, so it is given a large member in pieces. */
static uInt next_piece(const uint8_t *next, const uint8_t *end)
{
    return (uInt)rn_min_i64(end - next, INT_MAX);
}

static rn_status inflate_member(rn_arena *arena, rn_bytes packed, uint64_t size, rn_bytes *out)
{
    if (size / BEST_DEFLATE_RATIO > packed.size || size > PTRDIFF_MAX)
        return damaged();
    uint8_t *data = rn_arena_alloc(arena, (size_t)size, 1);
    z_stream stream = {.next_in = packed.data, .next_out = data};
    if (!data || inflateInit2(&stream, -MAX_WBITS) != Z_OK)
        return rn_out_of_memory();

    int result = Z_OK;
    while (result == Z_OK) {
        stream.avail_in = next_piece(stream.next_in, packed.data + packed.size);
        stream.avail_out = next_piece(stream.next_out, data + size);
        result = inflate(&stream, Z_NO_FLUSH);
    }
    *out = (rn_bytes){data, (size_t)(stream.next_out - data)};
    inflateEnd(&stream);
    return result == Z_STREAM_END ? RN_OK : damaged();
}
#endif

static rn_status expand(rn_arena *arena, const entry *member, rn_bytes *contents)
{
#if HAVE_ZLIB
    if (member->method == DEFLATED)
        return inflate_member(arena, *contents, member->size, contents);
#else
    (void)arena, (void)contents;
    if (member->method == DEFLATED)
        return rn_fail(RN_ERR_UNSUPPORTED, "it is compressed, and runnel was built without zlib");
#endif
    if (member->method != STORED)
        return rn_fail(RN_ERR_UNSUPPORTED, "it is compressed by zip method %d, not by deflate",
                       (int)member->method);
    return RN_OK;
}

static rn_status unpack(rn_arena *arena, rn_bytes file, const entry *member, rn_bytes *out)
{
    if (member->flags & ENCRYPTED)
        return rn_fail(RN_ERR_UNSUPPORTED, "it is encrypted");
    rn_bytes local = bytes_after(file, member->offset);
    uint64_t start = LOCAL_SIZE + bytes_little(local, 26, 2) + bytes_little(local, 28, 2);
    if (!bytes_have_at(local, 0, LOCAL) || !bytes_cover(local, start, member->packed_size))
        return damaged();

    *out = bytes_slice(local, start, member->packed_size);
    RN_TRY(expand(arena, member, out));
    if (out->size != member->size || checksum(0, *out) != member->checksum)
        return rn_fail(RN_ERR_FILE, "it is damaged: its checksum is wrong");
    return RN_OK;
}

static const char *array_name(rn_arena *arena, rn_bytes name)
{
    size_t stem = name.size - strlen(SUFFIX);
    return rn_arena_string(arena, name.data, bytes_have_at(name, stem, SUFFIX) ? stem : name.size);
}

rn_status npz_read(rn_arena *arena, rn_bytes file, npz_visitor *visit, void *context)
{
    rn_bytes directory;
    uint64_t count;
    RN_TRY(find_directory(file, &directory, &count));
    for (uint64_t i = 0; i < count; i++) {
        entry member;
        RN_TRY(take_entry(&directory, &member));
        const char *name = array_name(arena, member.name);
        if (!name)
            return RN_ERR_MEMORY;

        rn_bytes npy;
        rn_status status = unpack(arena, file, &member, &npy);
        if (status == RN_OK)
            status = visit(context, name, npy);
        if (status != RN_OK)
            return rn_fail_within(status, "array '%s'", name);
    }
    return RN_OK;
}

/* ---- Writing ---- */

/* Archives are stored uncompressed, and always as zip64, which serves every size. */

static void put(rn_text *text, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++, value >>= 8)
        rn_text_add_bytes(text, &(uint8_t){(uint8_t)value}, 1);
}

static void put_entry(rn_text *text, const entry *member, bool central)
{
    enum { FIRST_OF_1980 = 1 << 5 | 1 };
    size_t wide_size = central ? 24 : 16;
    rn_text_add(text, central ? CENTRAL : LOCAL);
    if (central)
        put(text, ZIP64_VERSION, 2); /* made by */
    put(text, ZIP64_VERSION, 2);
    put(text, UTF8_NAME, 2);
    put(text, STORED, 2);
    put(text, 0, 2); /* time */
    put(text, FIRST_OF_1980, 2);
    put(text, member->checksum, 4);
    put(text, UINT64_MAX, 8); /* both sizes are among the extras */
    put(text, member->name.size, 2);
    put(text, 4 + wide_size, 2);
    if (central) {
        put(text, 0, 10);         /* comment, disk and attributes */
        put(text, UINT32_MAX, 4); /* and so is the offset */
    }
    rn_text_add_bytes(text, member->name.data, member->name.size);
    put(text, ZIP64_EXTRA, 2);
    put(text, wide_size, 2);
    put(text, member->size, 8);
    put(text, member->size, 8);
    if (central)
        put(text, member->offset, 8);
}

static void put_end(rn_text *directory, uint64_t offset, size_t count)
{
    uint64_t size = directory->length;
    rn_text_add(directory, END64);
    put(directory, END64_SIZE - 12, 8); /* what follows this field */
    put(directory, ZIP64_VERSION, 2);
    put(directory, ZIP64_VERSION, 2);
    put(directory, 0, 8); /* disks */
    put(directory, count, 8);
    put(directory, count, 8);
    put(directory, size, 8);
    put(directory, offset, 8);

    rn_text_add(directory, LOCATOR);
    put(directory, 0, 4);
    put(directory, offset + size, 8);
    put(directory, 1, 4); /* disks */

    rn_text_add(directory, END);
    put(directory, 0, 4);
    put(directory, UINT32_MAX, 4); /* the counts, */
    put(directory, UINT64_MAX, 8); /* the size and the offset are above */
    put(directory, 0, 2);
}

typedef struct {
    rn_arena *arena;
    rn_text local, directory;
    rn_bytes *parts;
    size_t part_count;
    uint64_t size; /* of the parts */
} archive;

static void add_part(archive *zip, rn_bytes part)
{
    zip->parts[zip->part_count++] = part;
    zip->size += part.size;
}

static rn_status add_member(archive *zip, const npz_member *member)
{
    rn_bytes header, data = array_bytes(&member->array);
    RN_TRY(npy_header(zip->arena, &member->array, &header));
    const char *name = rn_arena_printf(zip->arena, "%s" SUFFIX, member->name);
    if (!name)
        return RN_ERR_MEMORY;
    if (strlen(name) > UINT16_MAX)
        return rn_fail(RN_ERR_FILE, "the name '%.40s...' is too long for an archive", name);

    entry record = {.name = {(const uint8_t *)name, strlen(name)},
                    .checksum = checksum(checksum(0, header), data),
                    .size = header.size + data.size,
                    .offset = zip->size};
    put_entry(&zip->directory, &record, true);
    rn_text_clear(&zip->local);
    put_entry(&zip->local, &record, false);
    RN_TRY(rn_text_status(&zip->local));
    const uint8_t *local = rn_arena_copy(zip->arena, zip->local.data, zip->local.length);
    if (!local)
        return RN_ERR_MEMORY;

    add_part(zip, (rn_bytes){local, zip->local.length});
    add_part(zip, header);
    add_part(zip, data);
    return RN_OK;
}

static rn_status write_archive(archive *zip, const char *path, const npz_member *members,
                               size_t count)
{
    zip->parts = RN_ARENA_NEW(zip->arena, rn_bytes, 3 * count + 1);
    if (!zip->parts)
        return RN_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        RN_TRY(add_member(zip, &members[i]));
    put_end(&zip->directory, zip->size, count);
    RN_TRY(rn_text_status(&zip->directory));
    add_part(zip, (rn_bytes){(const uint8_t *)zip->directory.data, zip->directory.length});
    return save_file(path, zip->parts, zip->part_count);
}

rn_status npz_write(rn_arena *arena, const char *path, const npz_member *members, size_t count)
{
    archive zip = {.arena = arena};
    rn_status status = write_archive(&zip, path, members, count);
    rn_text_free(&zip.local);
    rn_text_free(&zip.directory);
    return status;
}
