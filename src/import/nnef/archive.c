/* archive.c: reads tar archives in memory. The build defines RN_WITH_ZLIB if it links zlib. */
#include "import/nnef/archive.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#ifdef RN_WITH_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

#include "base/file.h"
#include "import/nnef/syntax.h"

/* The fields of a tar header. */
enum {
    BLOCK = 512,
    NAME_LENGTH = 100,
    SIZE_AT = 124,
    SIZE_LENGTH = 12,
    CHECKSUM_AT = 148,
    CHECKSUM_LENGTH = 8,
    KIND_AT = 156,
    MAGIC_AT = 257,
    PREFIX_AT = 345,
    PREFIX_LENGTH = 155,
};

static bool is_gzip(rn_bytes file)
{
    return file.size >= 3 && !memcmp(file.data, "\x1f\x8b\x08", 3);
}

bool rn_nnef_is_archive(rn_bytes file)
{
    return is_gzip(file) || (file.size >= BLOCK && !memcmp(file.data + MAGIC_AT, "ustar", 5));
}

/* ---- The archive's bytes, in order ---- */

typedef struct {
    rn_nnef_files *files;
    rn_builder *b;
    rn_bytes rest;
    int64_t unpacked;
} stream;

static _Noreturn void cut_short(const stream *s)
{
    rn_raise(s->b, RN_ERR_MODEL, "the archive is truncated");
}

static void count_unpacked(stream *s, int64_t size)
{
    rn_check(s->b,
             rn_limit_check_derived(&s->files->reader->model->limits, RN_LIMIT_UNPACKED,
                                    (double)s->unpacked + (double)size, "the archive unpacks to"));
    s->unpacked += size;
}

#ifdef RN_WITH_ZLIB

static void start_inflating(stream *s)
{
    z_stream *z = RN_NEW(s->b, z_stream, 1);
    if (inflateInit2(z, MAX_WBITS + 16) != Z_OK)
        rn_reraise(s->b, rn_out_of_memory());
    s->files->inflater = z;
}

/* Fills `to`, or returns false at the end of the data. */
static bool inflate_into(stream *s, uint8_t *to, size_t size)
{
    z_stream *z = s->files->inflater;
    while (size > 0) {
        z->next_in = s->rest.data;
        z->avail_in = s->rest.size < UINT_MAX ? (uInt)s->rest.size : UINT_MAX;
        z->next_out = to;
        z->avail_out = size < UINT_MAX ? (uInt)size : UINT_MAX;
        int outcome = inflate(z, Z_NO_FLUSH);
        s->rest = (rn_bytes){z->next_in, s->rest.size - (size_t)(z->next_in - s->rest.data)};
        size -= (size_t)(z->next_out - to);
        to = z->next_out;
        if (outcome == Z_STREAM_END && !is_gzip(s->rest))
            break;
        if (outcome == Z_STREAM_END)
            outcome = inflateReset(z);
        if (outcome == Z_BUF_ERROR)
            cut_short(s);
        rn_require(s->b, outcome == Z_OK, "the archive is damaged: %s",
                   z->msg ? z->msg : zError(outcome));
    }
    return size == 0;
}

static void stop_inflating(void *inflater)
{
    inflateEnd(inflater);
}

#else

static void start_inflating(stream *s)
{
    rn_refuse(s->b, "the file is compressed, and runnel was built without zlib; unpack it");
}

static bool inflate_into(stream *s, uint8_t *to, size_t size)
{
    (void)s, (void)to, (void)size;
    return false;
}

static void stop_inflating(void *inflater)
{
    (void)inflater;
}

#endif

/* The next bytes. If they must be inflated, that is into `room`, or without one into the model. */
static const uint8_t *take(stream *s, int64_t size, uint8_t *room)
{
    if (!s->files->inflater) {
        if ((uint64_t)size > s->rest.size)
            cut_short(s);
        const uint8_t *data = s->rest.data;
        s->rest = (rn_bytes){data + size, s->rest.size - (size_t)size};
        return data;
    }
    count_unpacked(s, size);
    room = room ? room : RN_NNEF_KEEP(s->files->reader, uint8_t, size);
    if (!inflate_into(s, room, (size_t)size))
        cut_short(s);
    return room;
}

/* ---- Members ---- */

/* Octal, or after a high bit big-endian. Anything absurd gives -1. */
static int64_t header_number(const uint8_t *field, int length)
{
    bool is_binary = field[0] == 0x80;
    int64_t number = 0;
    for (int i = is_binary; i < length && number >= 0; i++) {
        if (is_binary)
            number = number < RN_MAX_ELEMENTS ? number << 8 | field[i] : -1;
        else if (field[i] != ' ' && field[i] != 0)
            number = field[i] >= '0' && field[i] <= '7' ? number * 8 + (field[i] - '0') : -1;
    }
    return number;
}

static bool has_right_checksum(const uint8_t *header)
{
    int64_t sum = 0;
    for (int i = 0; i < BLOCK; i++)
        sum += i >= CHECKSUM_AT && i < CHECKSUM_AT + CHECKSUM_LENGTH ? ' ' : header[i];
    return sum == header_number(header + CHECKSUM_AT, CHECKSUM_LENGTH);
}

static char *made(rn_builder *b, char *text)
{
    if (!text)
        rn_reraise(b, RN_ERR_MEMORY);
    return text;
}

static char *header_path(rn_builder *b, const char *header)
{
    bool has_prefix = !memcmp(header + MAGIC_AT, "ustar", 6) && header[PREFIX_AT];
    return made(b, rn_arena_printf(&b->graph->arena, "%.*s%s%.*s", has_prefix ? PREFIX_LENGTH : 0,
                                   header + PREFIX_AT, has_prefix ? "/" : "", NAME_LENGTH, header));
}

/* The next member's path, from GNU's extension or among POSIX's "LENGTH key=value\n". Or NULL. */
static char *long_path(rn_builder *b, uint8_t kind, rn_bytes content)
{
    char *text = made(b, rn_arena_string(&b->graph->arena, content.data, content.size));
    if (kind == 'L')
        return text;
    text = strstr(text, " path=");
    if (!text)
        return NULL;
    text[strcspn(text, "\n")] = 0;
    return text + strlen(" path=");
}

static void remember(rn_nnef_files *files, const char *path, rn_bytes content)
{
    rn_bytes *member = RN_NEW(files->reader->b, rn_bytes, 1);
    *member = content;
    rn_check(files->reader->b, rn_table_put(&files->members, path, strlen(path), member));
}

/* The graph nearest to the top is the model's. */
static void add_member(rn_nnef_files *files, const char *path, rn_bytes content)
{
    rn_builder *b = files->reader->b;
    while (*path == '/' || !strncmp(path, "./", 2))
        path++;
    remember(files, path, content);
    const char *slash = strrchr(path, '/');
    size_t folder = slash ? (size_t)(slash + 1 - path) : 0;
    if (!strcmp(path + folder, RN_NNEF_GRAPH_FILE) &&
        (!files->root || folder <= strlen(files->root))) {
        files->root = made(b, rn_arena_string(&b->graph->arena, path, folder));
        files->graph = content;
    }
}

static void read_members(stream *s)
{
    uint8_t header_room[BLOCK], padding[BLOCK];
    const char *path = NULL;
    for (;;) {
        const uint8_t *header = take(s, BLOCK, header_room);
        if (!header[0] && header_number(header + CHECKSUM_AT, CHECKSUM_LENGTH) == 0)
            break;
        int64_t size = header_number(header + SIZE_AT, SIZE_LENGTH);
        rn_require(s->b, size >= 0 && has_right_checksum(header),
                   "this is no tar archive of an NNEF model, or a damaged one");
        rn_bytes content = {take(s, size, NULL), (size_t)size};
        take(s, rn_round_up(size, BLOCK) - size, padding);

        uint8_t kind = header[KIND_AT];
        if (kind == '0' || kind == 0)
            add_member(s->files, path ? path : header_path(s->b, (const char *)header), content);
        path = kind == 'L' || kind == 'x' ? long_path(s->b, kind, content) : NULL;
    }
    /* The checksum of all the data is at the very end. */
    while (s->files->inflater && inflate_into(s, padding, BLOCK))
        count_unpacked(s, BLOCK);
}

void rn_nnef_open_files(rn_nnef_files *files, rn_bytes file)
{
    files->is_archive = rn_nnef_is_archive(file);
    if (!files->is_archive) {
        files->root = "";
        files->graph = file;
        return;
    }
    stream s = {files, files->reader->b, file};
    if (is_gzip(file))
        start_inflating(&s);
    read_members(&s);
    rn_require(s.b, files->root, "the archive has no " RN_NNEF_GRAPH_FILE);
}

void rn_nnef_close_files(rn_nnef_files *files)
{
    if (files->inflater)
        stop_inflating(files->inflater);
    rn_table_free(&files->members);
}

/* ---- Files by name ---- */

static const rn_bytes *find_member(rn_nnef_files *files, const char *name)
{
    rn_builder *b = files->reader->b;
    const char *path = made(b, rn_arena_printf(&b->graph->arena, "%s%s", files->root, name));
    return rn_table_get(&files->members, path, strlen(path));
}

bool rn_nnef_has_file(rn_nnef_files *files, const char *name)
{
    const char *graph = files->reader->model->path;
    if (files->is_archive || !graph)
        return find_member(files, name);
    rn_builder *b = files->reader->b;
    const char *slash = strrchr(graph, '/');
    int folder = slash ? (int)(slash + 1 - graph) : 0;
    return rn_file_exists(
        made(b, rn_arena_printf(&b->graph->arena, "%.*s%s", folder, graph, name)));
}

rn_bytes rn_nnef_file(rn_nnef_files *files, const char *name)
{
    rn_builder *b = files->reader->b;
    const rn_bytes *member = find_member(files, name);
    if (member)
        return *member;
    rn_require(b, !files->is_archive, "the archive has no file '%s'", name);
    rn_bytes content;
    rn_check(b, rn_model_map_sibling(files->reader->model, name, &content));
    remember(files, made(b, rn_arena_string(&b->graph->arena, name, strlen(name))), content);
    return content;
}
