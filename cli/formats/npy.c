#include "formats/npy.h"

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "formats/bytes.h"

#define MAGIC "\x93NUMPY"
#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

enum { VERSION_OFFSET = 6, LENGTH_OFFSET = 8, DATA_ALIGNMENT = 64 };

/* The letter in a description such as "<f4"; any other type is saved as 'V', plain bytes. */
static const struct {
    rn_type type;
    char kind;
} kinds[] = {
    {RN_F16, 'f'}, {RN_F32, 'f'}, {RN_F64, 'f'},  {RN_I8, 'i'},  {RN_I16, 'i'},
    {RN_I32, 'i'}, {RN_I64, 'i'}, {RN_U8, 'u'},   {RN_U16, 'u'}, {RN_U32, 'u'},
    {RN_U64, 'u'}, {RN_C64, 'c'}, {RN_BOOL, 'b'},
};

typedef struct {
    rn_type type;
    bool swapped, fortran_order;
    int rank;
    int64_t shape[ARRAY_MAX_RANK];
} layout;

bool npy_recognise(rn_bytes file)
{
    return bytes_have_at(file, 0, MAGIC);
}

static rn_status damaged_header(void)
{
    return rn_fail(RN_ERR_FILE, "the .npy header is damaged");
}

/* The header is a Python dictionary. Returns the text of a key's value, or "". */
static const char *value_of(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? colon + 1 + strspn(colon + 1, " ") : "";
}

static rn_type type_described(char kind, size_t size, rn_type expected)
{
    for (size_t i = 0; i < RN_COUNT_OF(kinds); i++) {
        if (kinds[i].kind == kind && rn_type_size(kinds[i].type) == size)
            return kinds[i].type;
    }
    bool is_anonymous = expected == RN_BF16 || (expected >= RN_F8_E4M3FN && expected <= RN_F8_E8M0);
    if (is_anonymous && (kind == 'V' || kind == 'f') && rn_type_size(expected) == size)
        return expected;
    return RN_TYPE_UNKNOWN;
}

static rn_status parse_type(const char *text, rn_type expected, layout *out)
{
    if (text[0] == '[')
        return rn_fail(RN_ERR_FILE, "the array holds records, not numbers");
    if (strlen(text) < 4 || !strchr("'\"", text[0]) || !strchr("<>|=", text[1]))
        return damaged_header();
    if (text[2] == 'O')
        return rn_fail(RN_ERR_FILE, "the array holds pickled Python objects, not numbers");

    out->swapped = text[1] == (HOST_IS_BIG_ENDIAN ? '<' : '>');
    out->type = type_described(text[2], strtoul(text + 3, NULL, 10), expected);
    if (out->type == RN_TYPE_UNKNOWN)
        return rn_fail(RN_ERR_FILE, "the array's type, '%.*s', is not one that the model can take",
                       (int)strcspn(text + 1, "'\""), text + 1);
    return RN_OK;
}

static rn_status parse_shape(const char *text, layout *out)
{
    if (*text++ != '(')
        return damaged_header();
    for (;;) {
        text += strspn(text, "L, "); /* Python 2 wrote "3L" */
        if (*text == ')')
            return RN_OK;
        char *end;
        errno = 0;
        long long extent = strtoll(text, &end, 10);
        if (end == text || errno || extent < 0)
            return damaged_header();
        if (out->rank == ARRAY_MAX_RANK)
            return rn_fail(RN_ERR_FILE, "the array has more than %d axes", ARRAY_MAX_RANK);
        out->shape[out->rank++] = extent;
        text = end;
    }
}

static rn_status parse_header(const char *header, rn_type expected, layout *out)
{
    const char *order = value_of(header, "fortran_order");
    if (*order != 'T' && *order != 'F')
        return damaged_header();
    out->fortran_order = *order == 'T';
    RN_TRY(parse_type(value_of(header, "descr"), expected, out));
    return parse_shape(value_of(header, "shape"), out);
}

static rn_status check_size(const layout *array, size_t present)
{
    int64_t needed = (int64_t)rn_type_size(array->type);
    for (int i = 0; i < array->rank; i++) {
        if (!rn_checked_mul(needed, array->shape[i], &needed))
            return damaged_header();
    }
    if ((uint64_t)needed > present)
        return rn_fail(RN_ERR_FILE, "the array is truncated: it has %zu of %lld bytes", present,
                       (long long)needed);
    return RN_OK;
}

/* Where Fortran order keeps the element that C order keeps at `index`. */
static size_t fortran_index(const layout *array, size_t index)
{
    size_t result = 0;
    for (int i = array->rank - 1; i >= 0; i--) {
        size_t extent = (size_t)array->shape[i];
        result = result * extent + index % extent;
        index /= extent;
    }
    return result;
}

static void copy_elements(const layout *array, const uint8_t *from, size_t count, uint8_t *to)
{
    size_t size = rn_type_size(array->type);
    size_t number_size = array->type == RN_C64 ? size / 2 : size;
    size_t reversal = array->swapped ? number_size - 1 : 0;
    for (size_t i = 0; i < count; i++, to += size) {
        const uint8_t *element = from + size * (array->fortran_order ? fortran_index(array, i) : i);
        for (size_t byte = 0; byte < size; byte++)
            to[byte] = element[byte ^ reversal];
        if (array->type == RN_BOOL)
            to[0] = to[0] != 0;
    }
}

rn_status npy_read(rn_arena *arena, rn_bytes file, rn_type expected, rn_tensor *out)
{
    if (!npy_recognise(file))
        return rn_fail(RN_ERR_FILE, "not a NumPy array");
    size_t length_size = bytes_little(file, VERSION_OFFSET, 1) == 1 ? 2 : 4;
    uint64_t start = LENGTH_OFFSET + length_size;
    uint64_t length = bytes_little(file, LENGTH_OFFSET, length_size);
    if (!bytes_cover(file, start, length))
        return rn_fail(RN_ERR_FILE, "the .npy header is truncated");
    const char *header = rn_arena_string(arena, file.data + start, (size_t)length);
    if (!header)
        return RN_ERR_MEMORY;

    layout array = {0};
    rn_bytes data = bytes_after(file, start + length);
    RN_TRY(parse_header(header, expected, &array));
    RN_TRY(check_size(&array, data.size));
    RN_TRY(array_new(arena, array.type, array.rank, array.shape, out));
    copy_elements(&array, data.data, array_count(out), out->handle);
    return RN_OK;
}

static char kind_of(rn_type type)
{
    for (size_t i = 0; i < RN_COUNT_OF(kinds); i++) {
        if (kinds[i].type == type)
            return kinds[i].kind;
    }
    return 'V';
}

rn_status npy_header(rn_arena *arena, const rn_tensor *array, rn_bytes *out)
{
    static const char start[] = MAGIC "\1\0\0\0"; /* version 1.0, and room for the length */
    rn_text text = {0};
    rn_text_add_bytes(&text, start, sizeof start - 1);
    rn_text_printf(&text, "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                   HOST_IS_BIG_ENDIAN ? '>' : '<', kind_of(array->type), rn_type_size(array->type));
    for (int i = 0; i < array->rank; i++)
        rn_text_printf(&text, "%lld,", (long long)array->shape[i]);
    rn_text_add(&text, ")}");
    rn_text_printf(&text, "%*s", (int)(DATA_ALIGNMENT - text.length % DATA_ALIGNMENT), "\n");

    uint8_t *header =
        rn_text_status(&text) == RN_OK ? rn_arena_copy(arena, text.data, text.length) : NULL;
    *out = (rn_bytes){header, text.length};
    rn_text_free(&text);
    if (!header)
        return RN_ERR_MEMORY;
    size_t length = out->size - (sizeof start - 1);
    header[LENGTH_OFFSET] = (uint8_t)length;
    header[LENGTH_OFFSET + 1] = (uint8_t)(length >> 8);
    return RN_OK;
}
