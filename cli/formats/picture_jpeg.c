/* picture_jpeg.c: decodes JPEG with libjpeg. */
#include "formats/picture.h"

#if HAVE_JPEG

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "formats/bytes.h"

enum { EXIF_MARKER = JPEG_APP0 + 1, EXIF_PREFIX_SIZE = 6 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
} decoder;

static void on_error(j_common_ptr jpeg)
{
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    rn_set_error("cannot decode the JPEG image: %s", message);
    longjmp(((decoder *)jpeg)->escape, 1);
}

/* After any of these warnings, libjpeg would make up the missing pixels. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(jpeg);
}

/* A row holds RGB, or CMYK in which 255 stands for no ink. */
static void widen_row(const uint8_t *row, int channels, int64_t width, pixel *out)
{
    for (int64_t x = 0; x < width; x++, row += channels) {
        int white = channels == 4 ? row[3] : UINT8_MAX;
        for (int i = 0; i < 3; i++)
            out[x].rgba[i] = (uint16_t)(row[i] * PIXEL_STEP * white / UINT8_MAX);
        out[x].rgba[3] = UINT16_MAX;
    }
}

static rn_bytes find_exif(j_decompress_ptr jpeg)
{
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
        rn_bytes data = {marker->data, marker->data_length};
        if (bytes_have_at(data, 0, "Exif"))
            return bytes_after(data, EXIF_PREFIX_SIZE);
    }
    return (rn_bytes){0};
}

static rn_status decode(rn_arena *arena, j_decompress_ptr jpeg, rn_bytes file, picture *out)
{
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, file.data, file.size);
    jpeg_save_markers(jpeg, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    RN_TRY(picture_new(arena, jpeg->image_width, jpeg->image_height, out));
    if (jpeg->out_color_space != JCS_CMYK)
        jpeg->out_color_space = JCS_RGB;
    jpeg_start_decompress(jpeg);

    uint8_t *row = rn_arena_alloc(arena, jpeg->output_width, (size_t)jpeg->output_components);
    if (!row)
        return RN_ERR_MEMORY;
    for (int64_t y = 0; y < out->height; y++) {
        jpeg_read_scanlines(jpeg, &row, 1);
        widen_row(row, jpeg->output_components, out->width, out->origin + y * out->y_step);
    }
    picture_orient(out, find_exif(jpeg));
    return RN_OK;
}

static rn_status try_decode(rn_arena *arena, decoder *state, rn_bytes file, picture *out)
{
    if (setjmp(state->escape))
        return RN_ERR_FILE;
    return decode(arena, &state->jpeg, file, out);
}

rn_status decode_jpeg(rn_arena *arena, rn_bytes file, picture *out)
{
    decoder state = {0};
    state.jpeg.err = jpeg_std_error(&state.errors);
    state.errors.error_exit = on_error;
    state.errors.emit_message = on_message;
    rn_status status = try_decode(arena, &state, file, out);
    jpeg_destroy_decompress(&state.jpeg);
    return status;
}

#else

rn_status decode_jpeg(rn_arena *arena, rn_bytes file, picture *out)
{
    (void)arena, (void)file, (void)out;
    return rn_fail(RN_ERR_UNSUPPORTED, "it is a JPEG image, and runnel was built without libjpeg");
}

#endif
