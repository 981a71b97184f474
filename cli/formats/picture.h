/* picture.h: PNG and JPEG images. */
#ifndef CLI_FORMATS_PICTURE_H
#define CLI_FORMATS_PICTURE_H

#include "base/arena.h"

typedef struct {
    uint16_t rgba[4];
} pixel;

enum { PIXEL_STEP = 257 }; /* one step of an 8-bit sample */

/* The pixel in column x of row y is origin[x * x_step + y * y_step]. */
typedef struct {
    pixel *origin;
    int64_t width, height;
    ptrdiff_t x_step, y_step;
} picture;

bool picture_recognise(rn_bytes file);

/* Decodes the image, and turns it upright as its EXIF data says. */
rn_status picture_read(rn_arena *arena, rn_bytes file, picture *out);

/* Bilinear interpolation, with the centres of pixels at whole coordinates. Gives red, green, blue
 * and alpha from 0 to 255. */
void picture_sample(const picture *image, double x, double y, double rgba[4]);

/* ---- For the decoders ---- */

/* Allocates dense rows. */
rn_status picture_new(rn_arena *arena, uint32_t width, uint32_t height, picture *out);

/* `exif` starts with its TIFF header. Damaged data leaves the image as it is. */
void picture_orient(picture *image, rn_bytes exif);

rn_status decode_png(rn_arena *arena, rn_bytes file, picture *out);
rn_status decode_jpeg(rn_arena *arena, rn_bytes file, picture *out);

#endif
