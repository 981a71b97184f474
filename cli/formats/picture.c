#include "formats/picture.h"

#include <math.h>

#include "formats/bytes.h"

enum { MAX_PIXELS = 1 << 27 };

static bool is_png(rn_bytes file)
{
    return bytes_have_at(file, 0, "\x89PNG");
}

bool picture_recognise(rn_bytes file)
{
    return is_png(file) || bytes_have_at(file, 0, "\xff\xd8\xff");
}

rn_status picture_read(rn_arena *arena, rn_bytes file, picture *out)
{
    return is_png(file) ? decode_png(arena, file, out) : decode_jpeg(arena, file, out);
}

rn_status picture_new(rn_arena *arena, uint32_t width, uint32_t height, picture *out)
{
    if ((uint64_t)width * height > MAX_PIXELS)
        return rn_fail(RN_ERR_UNSUPPORTED, "the image has %ux%u pixels, and the limit is %d in all",
                       width, height, MAX_PIXELS);
    pixel *pixels = RN_ARENA_NEW(arena, pixel, (size_t)width * height);
    *out = (picture){pixels, width, height, 1, (ptrdiff_t)width};
    return pixels ? RN_OK : RN_ERR_MEMORY;
}

/* From 1 to 8, as in the EXIF standard. */
static int orientation_of(rn_bytes exif)
{
    enum { ORIENTATION_TAG = 0x112, ENTRY_SIZE = 12, VALUE_OFFSET = 8 };
    bool big_endian = bytes_have_at(exif, 0, "MM");
    rn_bytes directory = bytes_after(exif, bytes_number(exif, 4, 4, big_endian));
    uint64_t count = bytes_number(directory, 0, 2, big_endian);
    for (uint64_t i = 0; i < count; i++) {
        rn_bytes entry = bytes_slice(directory, 2 + i * ENTRY_SIZE, ENTRY_SIZE);
        uint64_t value = bytes_number(entry, VALUE_OFFSET, 2, big_endian);
        if (bytes_number(entry, 0, 2, big_endian) == ORIENTATION_TAG && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}

void picture_orient(picture *image, rn_bytes exif)
{
    int orientation = orientation_of(exif);
    if (orientation > 4)
        *image =
            (picture){image->origin, image->height, image->width, image->y_step, image->x_step};

    /* Within each half, the orientations mirror nothing, x, both and y. */
    int mirroring = (orientation - 1) % 4;
    if (mirroring == 1 || mirroring == 2) {
        image->origin += (image->width - 1) * image->x_step;
        image->x_step = -image->x_step;
    }
    if (mirroring >= 2) {
        image->origin += (image->height - 1) * image->y_step;
        image->y_step = -image->y_step;
    }
}

static const uint16_t *clamped_pixel(const picture *image, int64_t x, int64_t y)
{
    x = rn_clamp_i64(x, 0, image->width - 1);
    y = rn_clamp_i64(y, 0, image->height - 1);
    return image->origin[x * image->x_step + y * image->y_step].rgba;
}

static double blend(double a, double b, double share_of_b)
{
    return a + (b - a) * share_of_b;
}

void picture_sample(const picture *image, double x, double y, double rgba[4])
{
    int64_t left = (int64_t)floor(x), top = (int64_t)floor(y);
    const uint16_t *a = clamped_pixel(image, left, top), *b = clamped_pixel(image, left + 1, top);
    const uint16_t *c = clamped_pixel(image, left, top + 1);
    const uint16_t *d = clamped_pixel(image, left + 1, top + 1);
    double across = x - (double)left, down = y - (double)top;
    for (int i = 0; i < 4; i++)
        rgba[i] = blend(blend(a[i], b[i], across), blend(c[i], d[i], across), down) / PIXEL_STEP;
}
