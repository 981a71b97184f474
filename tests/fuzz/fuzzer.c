/* fuzzer.c: libFuzzer's entry points. The argument --target=NAME chooses the target.
 *
 * Changing bytes at random mostly makes files that the parser refuses at once. So most mutations
 * here keep the format intact, and put an awkward number in the place of one of its numbers. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "targets.h"

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

enum { LONGEST_VARINT = 10, DEEPEST_MESSAGE = 16, WIRE_VARINT = 0, WIRE_BYTES = 2 };

static const fuzz_target *target;

int LLVMFuzzerInitialize(int *count, char ***arguments)
{
    static const char flag[] = "--target=";
    const char *name = "";
    for (int i = 1; i < *count; i++)
        if (strncmp((*arguments)[i], flag, strlen(flag)) == 0)
            name = (*arguments)[i] + strlen(flag);
    target = fuzz_target_named(name);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->take(target->name, (rn_bytes){data, size});
    return 0;
}

/* ---- Edits ---- */

typedef struct {
    uint8_t *data;
    size_t size, room;
    uint64_t random;
} draft;

static size_t below(draft *d, size_t end)
{
    d->random = d->random * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(d->random >> 33) % end;
}

/* Small, or next to a power of two, and of either sign. */
static uint64_t awkward_number(draft *d)
{
    static const int powers[] = {4, 5, 6, 8, 12, 16, 20, 30, 31, 31, 32, 40, 62, 63, 63};
    uint64_t power = (uint64_t)1 << powers[below(d, RN_COUNT_OF(powers))];
    uint64_t number = below(d, 3) ? below(d, below(d, 3) ? 4 : 14) : power - 1 + below(d, 3);
    return below(d, 5) ? number : -number;
}

/* Does nothing if there is no room. `bytes` may be in the draft, if they end before `end`. */
static void replace(draft *d, size_t start, size_t end, const void *bytes, size_t size)
{
    if (d->size - (end - start) + size > d->room)
        return;
    memmove(d->data + start + size, d->data + end, d->size - end);
    memmove(d->data + start, bytes, size);
    d->size += size - (end - start);
}

/* Of 4 or 8 bytes, at a multiple of that from `start`. */
static void change_word(draft *d, size_t start, size_t end)
{
    static const uint32_t floats[] = {0x7f800000, 0xff800000, 0x7fc00000,
                                      0x7f7fffff, 0xbf800000, 1};
    size_t width = below(d, 2) ? 4 : 8;
    uint64_t number = below(d, 8) ? awkward_number(d) : floats[below(d, RN_COUNT_OF(floats))];
    if (end - start >= width)
        memcpy(d->data + start + width * below(d, (end - start) / width), &number, width);
}

static void change_decimal(draft *d)
{
    size_t start = below(d, d->size), end;
    while (start < d->size &&
           !(isdigit(d->data[start]) && start > 0 && !isalnum(d->data[start - 1])))
        start++;
    for (end = start; end < d->size && isdigit(d->data[end]);)
        end++;
    char text[32];
    int length = snprintf(text, sizeof text, "%lld", (long long)awkward_number(d));
    if (end > start)
        replace(d, start, end, text, (size_t)length);
}

/* ---- Protocol buffers ---- */

typedef struct {
    size_t start, number, content, end; /* `number` is where its value or length is */
    int wire;
} field;

static bool read_varint(const draft *d, size_t *at, size_t end, uint64_t *number)
{
    *number = 0;
    for (int shift = 0; *at < end && shift < 64; shift += 7) {
        *number |= (uint64_t)(d->data[*at] & 0x7f) << shift;
        if (d->data[(*at)++] < 0x80)
            return true;
    }
    return false;
}

static void replace_varint(draft *d, size_t start, size_t end, uint64_t number)
{
    uint8_t bytes[LONGEST_VARINT];
    size_t size = 0;
    for (; number >= 0x80; number >>= 7)
        bytes[size++] = (uint8_t)(number | 0x80);
    bytes[size++] = (uint8_t)number;
    replace(d, start, end, bytes, size);
}

static bool read_field(const draft *d, size_t at, size_t end, field *out)
{
    uint64_t tag, length = 0;
    out->start = at;
    if (!read_varint(d, &at, end, &tag) || tag < 8)
        return false;
    out->wire = tag & 7;
    out->number = at;
    if (out->wire == 1 || out->wire == 5)
        length = out->wire == 1 ? 8 : 4;
    else if (out->wire > WIRE_BYTES || !read_varint(d, &at, end, &length))
        return false;
    length = out->wire == WIRE_VARINT ? 0 : length;
    out->content = at;
    out->end = at + length;
    return length <= end - at;
}

/* False unless the bytes are a message. Longer fields, which have more in them, are likelier. */
static bool pick_field(draft *d, size_t at, size_t end, field *picked)
{
    size_t total = 0;
    for (field next; at < end; at = next.end) {
        if (!read_field(d, at, end, &next))
            return false;
        size_t weight = (size_t)rn_clamp_i64((int64_t)(next.end - next.start), 8, 128);
        if (below(d, total += weight) < weight)
            *picked = next;
    }
    return total > 0;
}

static void change_content(draft *d, size_t start, size_t end, int depth)
{
    field f = {0};
    if (depth == DEEPEST_MESSAGE || !pick_field(d, start, end, &f)) {
        size_t at = start + below(d, end - start + 1); /* perhaps in packed varints */
        if (below(d, 3) == 0)
            replace_varint(d, at, at + (at < end), awkward_number(d));
        else
            change_word(d, start, end);
    } else if (below(d, 12) == 0) {
        bool repeats = below(d, 2);
        replace(d, repeats ? f.end : f.start, f.end, d->data + f.start,
                repeats * (f.end - f.start));
    } else if (f.wire == WIRE_VARINT) {
        replace_varint(d, f.number, f.end, awkward_number(d));
    } else if (f.wire != WIRE_BYTES) {
        change_word(d, f.content, f.end);
    } else {
        size_t before = d->size;
        change_content(d, f.content, f.end, depth + 1);
        replace_varint(d, f.number, f.content, f.end - f.content + d->size - before);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    enum { WINDOW = 8 };
    size_t fixed = target->fixed_bytes ? target->fixed_bytes((rn_bytes){data, size}) : 0;
    draft d = {data + fixed, size - fixed, room - fixed, seed};
    size_t way = below(&d, 8);
    if (d.room == 0)
        return size;
    if (way == 0 || d.size < WINDOW)
        return fixed + LLVMFuzzerMutate(d.data, d.size, d.room);

    if (way <= 2)
        LLVMFuzzerMutate(d.data + below(&d, d.size - WINDOW + 1), WINDOW, WINDOW);
    else if (target->encoding == FUZZ_PROTOBUF)
        change_content(&d, 0, d.size, 0);
    else if (target->encoding == FUZZ_TEXT)
        change_decimal(&d);
    else
        change_word(&d, 0, d.size);
    return fixed + d.size;
}
