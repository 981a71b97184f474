/* sound.h: sound files, in any format that libsndfile reads. */
#ifndef CLI_FORMATS_SOUND_H
#define CLI_FORMATS_SOUND_H

#include "base/arena.h"

typedef struct {
    const float *samples; /* frame by frame; full scale is 1 */
    int64_t frames;
    int channels, rate;
} sound;

/* `contents` are those of the file. Leaves out->samples NULL if the file is not sound at all. */
rn_status sound_read(rn_arena *arena, const char *path, rn_bytes contents, sound *out);

#endif
