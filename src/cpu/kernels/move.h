/* move.h: copies, conversions and transposes of matrices. */
#ifndef RN_CPU_KERNELS_MOVE_H
#define RN_CPU_KERNELS_MOVE_H

#include "cpu/kernels/vector.h"

INLINE ptrdiff_t size_of(rn_type type)
{
    return type == RN_I8 || type == RN_U8 ? 1 : type == RN_F32 || type == RN_I32 ? RN_WORD : 2;
}

INLINE void convert_vector(char *to, const char *from, vi zero, rn_type to_type, rn_type from_type)
{
    vi x = size_of(from_type) == RN_WORD ? vi_load(from) : vi_load_narrow(from, from_type);
    if (size_of(from_type) == 1)
        x = to_type == RN_F32 ? (vi)vi_to_float(x - zero) : x - zero;
    if (size_of(to_type) == RN_WORD)
        vi_store(to, x);
    else
        vi_store_narrow(to, x, to_type);
}

/* Copies up to LANES elements, in pieces of constant size. */
INLINE void copy_few(char *to, const char *from, size_t count, size_t size)
{
    UNROLLED
    for (size_t piece = LANES; piece > 0; piece /= 2) {
        if (count & piece) {
            memcpy(to, from, piece * size);
            to += piece * size, from += piece * size;
        }
    }
}

INLINE void convert(const rn_move_job *shared, rn_type from_type, rn_type to_type)
{
    const rn_move_job job = *shared;
    const ptrdiff_t from_size = size_of(from_type), to_size = size_of(to_type);
    const vi zero = vi_splat(job.zero);
    for (ptrdiff_t row = 0; row < (ptrdiff_t)job.rows; row++) {
        const char *from = (const char *)job.from + row * job.from_pitch * from_size;
        char *to = (char *)job.to + row * job.to_pitch * to_size;
        if (job.columns >= LANES) {
            /* The last vector may overlap the one before it. */
            size_t last = job.columns - LANES;
            for (size_t i = 0; i < last; i += LANES)
                convert_vector(to + i * to_size, from + i * from_size, zero, to_type, from_type);
            convert_vector(to + last * to_size, from + last * from_size, zero, to_type, from_type);
        } else if (from_type == to_type) {
            copy_few(to, from, job.columns, to_size);
        } else {
            char before[sizeof(vi)] = {0}, after[sizeof(vi)];
            copy_few(before, from, job.columns, from_size);
            convert_vector(after, before, zero, to_type, from_type);
            copy_few(to, after, job.columns, to_size);
        }
    }
}

/* Between the two types of byte, which wrap alike. */
static void convert_bytes(const rn_move_job *shared)
{
    typedef uint8_t bytes __attribute__((vector_size(sizeof(vi))));
    const rn_move_job job = *shared;
    const uint8_t zero = (uint8_t)job.zero;
    for (ptrdiff_t row = 0; row < (ptrdiff_t)job.rows; row++) {
        const uint8_t *from = (const uint8_t *)job.from + row * job.from_pitch;
        uint8_t *to = (uint8_t *)job.to + row * job.to_pitch;
        for (size_t i = 0; i < job.columns && job.columns < sizeof(vi); i++)
            to[i] = (uint8_t)(from[i] - zero);
        for (size_t i = 0; i < job.columns && job.columns >= sizeof(vi); i += sizeof(vi)) {
            size_t at = least(i, job.columns - sizeof(vi));
            vi_store(to + at, (vi)((bytes)vi_load(from + at) - zero));
        }
    }
}

/* clang-format off */
#define FOR_EACH_CONVERSION(X) \
    X(RN_F32, RN_F32) X(RN_F16, RN_F32) X(RN_F32, RN_F16) \
    X(RN_I8, RN_I32) X(RN_U8, RN_I32) X(RN_I16, RN_I32) X(RN_U16, RN_I32) \
    X(RN_I32, RN_U8) X(RN_I32, RN_U16) \
    X(RN_I8, RN_I16) X(RN_U8, RN_I16) X(RN_I8, RN_F32) X(RN_U8, RN_F32)
/* clang-format on */

#define DEFINE_CONVERSION(from, to)                              \
    static void convert_##from##_to_##to(const rn_move_job *job) \
    {                                                            \
        convert(job, from, to);                                  \
    }
#define CONVERSION_ENTRY(from, to) [from][to] = convert_##from##_to_##to,

FOR_EACH_CONVERSION(DEFINE_CONVERSION)

INLINE void transpose_square(const rn_move_job *job, ptrdiff_t row, ptrdiff_t column)
{
    const ptrdiff_t from_pitch = job->from_pitch, to_pitch = job->to_pitch;
    const int32_t *from = (const int32_t *)job->from + row * from_pitch + column;
    int32_t *to = (int32_t *)job->to + column * to_pitch + row;
    vi square[LANES];
    UNROLLED
    for (int i = 0; i < LANES; i++)
        square[i] = vi_load(from + i * from_pitch);
    vi_transpose(square);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        vi_store(to + i * to_pitch, square[i]);
}

/* Alternates two elements of each of two vectors of four, from element `i` on. */
#ifdef __clang__
#define ZIP(a, b, i) __builtin_shufflevector(a, b, i, (i) + 4, (i) + 1, (i) + 5)
#else
#define ZIP(a, b, i) __builtin_shuffle(a, b, (quad){i, (i) + 4, (i) + 1, (i) + 5})
#endif

/* Interleaves three or four planes into dense pixels, as an image's colours are, and returns how
 * many pixels it did. With three, each store spills a word that a later one overwrites. */
static size_t interleave_planes(rn_move_job job)
{
    typedef int32_t quad __attribute__((vector_size(4 * RN_WORD)));
    size_t pixel = 0;
    for (; pixel + 4 < job.columns; pixel += 4) {
        quad planes[4];
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            memcpy(&planes[i],
                   (const int32_t *)job.from + (ptrdiff_t)least(i, job.rows - 1) * job.from_pitch +
                       pixel,
                   sizeof(quad));
        const quad a = planes[0], b = planes[1], c = planes[2], d = planes[3];
        const quad pairs[4] = {ZIP(a, c, 0), ZIP(b, d, 0), ZIP(a, c, 2), ZIP(b, d, 2)};
        const quad pixels[4] = {ZIP(pairs[0], pairs[1], 0), ZIP(pairs[0], pairs[1], 2),
                                ZIP(pairs[2], pairs[3], 0), ZIP(pairs[2], pairs[3], 2)};
        UNROLLED
        for (size_t i = 0; i < 4; i++)
            memcpy((int32_t *)job.to + (pixel + i) * job.rows, &pixels[i], sizeof(quad));
    }
    return pixel;
}

/* Copies words one by one, with the longer side in the inner loop. */
static void transpose_thin(rn_move_job job)
{
    if ((job.rows == 3 || job.rows == 4) && job.to_pitch == (ptrdiff_t)job.rows) {
        size_t done = interleave_planes(job);
        job.to = (int32_t *)job.to + done * job.rows, job.from = (const int32_t *)job.from + done;
        job.columns -= done;
    }
    bool tall = job.rows > job.columns;
    ptrdiff_t from_step = tall ? job.from_pitch : 1, to_step = tall ? 1 : job.to_pitch;
    ptrdiff_t lines = tall ? job.columns : job.rows, length = tall ? job.rows : job.columns;
    for (ptrdiff_t line = 0; line < lines; line++) {
        const int32_t *from = (const int32_t *)job.from + line * (tall ? 1 : job.from_pitch);
        int32_t *to = (int32_t *)job.to + line * (tall ? job.to_pitch : 1);
        for (ptrdiff_t i = 0; i < length; i++)
            memcpy(to + i * to_step, from + i * from_step, RN_WORD);
    }
}

static void transpose(const rn_move_job *job)
{
    if (job->rows < LANES || job->columns < LANES) {
        transpose_thin(*job);
        return;
    }
    /* A band of rows fills whole cache lines of the result. Squares overlap at the edges. */
    enum { BAND = 32 };
    for (size_t band = 0; band < job->rows; band += BAND)
        for (size_t column = 0; column < job->columns; column += LANES)
            for (size_t row = band; row < least(band + BAND, job->rows); row += LANES)
                transpose_square(job, least(row, job->rows - LANES),
                                 least(column, job->columns - LANES));
}

#endif
