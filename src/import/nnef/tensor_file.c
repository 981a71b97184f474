/* tensor_file.c: checks a tensor file's header against its data. */
#include "import/nnef/tensor_file.h"

#include <inttypes.h>

/* The header's 32-bit words. */
enum { MAGIC, DATA_BYTES, RANK, EXTENTS, BITS = EXTENTS + 8, CODE, IS_SIGNED, HEADER_WORDS = 32 };
enum { HEADER_BYTES = 4 * HEADER_WORDS, MOST_EXTENTS = BITS - EXTENTS };

/* The high half of a code names a vendor. */
enum {
    FLOAT,
    UNSIGNED,
    QUANTIZED_UNSIGNED,
    QUANTIZED_SIGNED,
    SIGNED,
    LOGICAL,
    TRACT = ('T' << 8 | 'R') << 16,
    TRACT_Q4_PAIRS = TRACT | 0x2040,
    TRACT_Q4_HALVES = TRACT | 0x3040,
};

static uint32_t word(rn_bytes file, int index)
{
    const uint8_t *at = file.data + 4 * (size_t)index;
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

rn_type rn_nnef_integer_type(int64_t bits, bool is_signed)
{
    if (is_signed)
        return bits <= 8 ? RN_I8 : bits <= 16 ? RN_I16 : bits <= 32 ? RN_I32 : RN_I64;
    return bits <= 8 ? RN_U8 : bits <= 16 ? RN_U16 : bits <= 32 ? RN_U32 : RN_U64;
}

static rn_type element_type(rn_builder *b, rn_bytes file)
{
    uint32_t code = word(file, CODE), bits = word(file, BITS);
    if (code == FLOAT && (bits == 16 || bits == 32 || bits == 64))
        return bits == 16 ? RN_F16 : bits == 32 ? RN_F32 : RN_F64;
    if (code == LOGICAL && (bits == 1 || bits == 8))
        return RN_BOOL;
    if (code < UNSIGNED || code > SIGNED || bits < 1 || bits > 64)
        rn_refuse(b, "elements of type 0x%" PRIx32 " with %" PRIu32 " bits are not supported", code,
                  bits);
    /* At first the standard had one integer code, with a flag. */
    return rn_nnef_integer_type(bits, code >= QUANTIZED_SIGNED ||
                                          (code == UNSIGNED && word(file, IS_SIGNED)));
}

/* Such elements lie back to back, each from its highest bit on. */
static const void *widen(rn_nnef_reader *reader, const rn_source_tensor *packed, int bits)
{
    int64_t count = rn_shape_count(&packed->shape);
    void *wide = rn_nnef_kept(
        reader, rn_arena_alloc(&reader->model->arena, (size_t)count, rn_type_size(packed->type)));
    const uint8_t *bytes = packed->data;
    for (int64_t i = 0, at = 0; i < count; i++) {
        uint64_t number = 0;
        for (int k = 0; k < bits; k++, at++) {
            uint64_t bit = bytes[at / 8] >> (7 - at % 8) & 1;
            number = k == 0 && rn_type_is_signed(packed->type) ? -bit : number << 1 | bit;
        }
        rn_store_int(packed->type, wide, i, (int64_t)number);
    }
    return wide;
}

static rn_shape read_shape(rn_builder *b, rn_bytes file)
{
    rn_require(b, word(file, RANK) <= MOST_EXTENTS, "it has %" PRIu32 " axes", word(file, RANK));
    int rank = (int)word(file, RANK);
    int64_t extents[MOST_EXTENTS];
    for (int i = 0; i < rank; i++)
        extents[i] = word(file, EXTENTS + i);
    return rn_check_shape(b, extents, rank);
}

rn_nnef_tensor_file rn_nnef_read_tensor(rn_nnef_reader *reader, rn_bytes file)
{
    rn_builder *b = reader->b;
    rn_require(b, file.size >= HEADER_BYTES && (word(file, MAGIC) & 0xffffff) == 0x01ef4e,
               "this is no NNEF tensor file");
    rn_nnef_tensor_file t = {.shape = read_shape(b, file)};
    int64_t count = rn_shape_count(&t.shape), bits = word(file, BITS), size;
    uint32_t code = word(file, CODE);
    if (code == TRACT_Q4_PAIRS || code == TRACT_Q4_HALVES) {
        rn_require(b,
                   t.shape.rank >= 2 &&
                       rn_shape_product(&t.shape, 1, t.shape.rank) % RN_NNEF_Q4_WEIGHTS == 0,
                   "the rows of %s are not whole blocks", rn_shape_text(&t.shape).text);
        t.packing = code == TRACT_Q4_PAIRS ? RN_NNEF_Q4_PAIRS : RN_NNEF_Q4_HALVES;
        size = count / RN_NNEF_Q4_WEIGHTS * RN_NNEF_Q4_BYTES;
        t.tensor = (rn_source_tensor){RN_U8, RN_SHAPE(size)};
    } else {
        t.tensor = (rn_source_tensor){element_type(b, file), t.shape};
        size = rn_ceil_div(count * bits, 8);
    }
    /* Beyond 4 GiB the header's own figure has wrapped. */
    rn_require(
        b, (uint64_t)size == file.size - HEADER_BYTES && (uint32_t)size == word(file, DATA_BYTES),
        "the shape %s needs %" PRId64 " bytes, but the file has %zu and declares %" PRIu32,
        rn_shape_text(&t.shape).text, size, file.size - HEADER_BYTES, word(file, DATA_BYTES));

    t.tensor.data = file.data + HEADER_BYTES;
    bool is_ready = bits == 8 * (int64_t)rn_type_size(t.tensor.type) && t.tensor.type != RN_BOOL;
    if (t.packing == RN_NNEF_PLAIN && !is_ready)
        t.tensor.data = widen(reader, &t.tensor, (int)bits);
    return t;
}
