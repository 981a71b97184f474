/* inputs.h: makes a model's inputs from files, or from random numbers. */
#ifndef CLI_INPUTS_H
#define CLI_INPUTS_H

#include "command.h"
#include "formats/array.h"
#include "formats/picture.h"
#include "formats/sound.h"

typedef struct {
    const rn_port *port;
    int rank;                      /* as declared, or as --shapes says; -1 if unknown */
    int64_t shape[ARRAY_MAX_RANK]; /* likewise; -1 for a free axis */
    int time_axis;                 /* as --axis says, or -1 */

    const char *source; /* a path, or "random"; NULL until the input has a value */
    const char *note;   /* NULL, or how the source was converted */
    rn_tensor array;
} input;

typedef struct {
    rn_arena *arena;
    const request *asked;
    const rn_model *model;
    input *items;
    size_t count;
} input_set;

/* Reads the files that the request names. */
rn_status inputs_read(rn_arena *arena, const request *asked, const rn_model *model, input_set *out);

/* Gives seeded random values to each input that needs a value and has none. */
rn_status inputs_fill_randomly(input_set *inputs);

void inputs_print(const input_set *inputs);
void inputs_write_json(const input_set *inputs);

/* ---- fit_image.c and fit_sound.c: each sets the target's array and note ---- */

rn_status fit_image(const input_set *inputs, const picture *image, input *target);
rn_status fit_sound(const input_set *inputs, const sound *clip, input *target);

#endif
