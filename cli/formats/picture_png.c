/* picture_png.c: decodes PNG with libpng. */
#include "formats/picture.h"

#if HAVE_PNG

#include <png.h>

#include "formats/bytes.h"

static void on_error(png_structp png, const char *message)
{
    rn_set_error("the PNG image is damaged: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message)
{
    (void)png, (void)message; /* these concern chunks that we do not use */
}

static void on_read(png_structp png, png_bytep data, size_t size)
{
    rn_bytes *rest = png_get_io_ptr(png);
    if (size > rest->size)
        png_error(png, "it is truncated");
    memcpy(data, rest->data, size);
    *rest = bytes_after(*rest, size);
}

static rn_status decode(rn_arena *arena, png_structp png, png_infop info, picture *out)
{
    png_read_info(png, info);
    RN_TRY(
        picture_new(arena, png_get_image_width(png, info), png_get_image_height(png, info), out));

    png_set_expand_16(png); /* palettes and short samples too */
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, UINT16_MAX, PNG_FILLER_AFTER);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
        png_set_swap(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);

    for (int pass = 0; pass < passes; pass++) {
        for (int64_t y = 0; y < out->height; y++)
            png_read_row(png, (png_bytep)(out->origin + y * out->y_step), NULL);
    }
    png_read_end(png, info);

    png_uint_32 size;
    png_bytep exif;
    if (png_get_eXIf_1(png, info, &size, &exif))
        picture_orient(out, (rn_bytes){exif, size});
    return RN_OK;
}

static rn_status try_decode(rn_arena *arena, png_structp png, png_infop info, picture *out)
{
    if (setjmp(png_jmpbuf(png)))
        return RN_ERR_FILE;
    return decode(arena, png, info, out);
}

rn_status decode_png(rn_arena *arena, rn_bytes file, picture *out)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &file, on_read);
    rn_status status = info ? try_decode(arena, png, info, out) : rn_out_of_memory();
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

#else

rn_status decode_png(rn_arena *arena, rn_bytes file, picture *out)
{
    (void)arena, (void)file, (void)out;
    return rn_fail(RN_ERR_UNSUPPORTED, "it is a PNG image, and runnel was built without libpng");
}

#endif
