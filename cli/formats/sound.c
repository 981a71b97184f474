#include "formats/sound.h"

#if HAVE_SNDFILE

#include <sndfile.h>

#include "formats/bytes.h"

enum { MAX_SAMPLES = 1 << 29 };

static rn_status damaged(SNDFILE *file)
{
    return rn_fail(RN_ERR_FILE, "the sound is truncated or damaged (%s)", sf_strerror(file));
}

static rn_status read_samples(rn_arena *arena, SNDFILE *file, const SF_INFO *info, sound *out)
{
    if (info->frames > MAX_SAMPLES / info->channels)
        return rn_fail(RN_ERR_UNSUPPORTED, "the sound has more than %d samples, or no known length",
                       MAX_SAMPLES);
    float *samples = RN_ARENA_NEW(arena, float, (size_t)(info->frames * info->channels));
    if (!samples)
        return RN_ERR_MEMORY;
    *out = (sound){samples, sf_readf_float(file, samples, info->frames), info->channels,
                   info->samplerate};
    return sf_error(file) == SF_ERR_NO_ERROR ? RN_OK : damaged(file);
}

/* libsndfile would read what there is. Some writers count the header in the size, and those that
 * write to a pipe put 2 GiB or more. */
static bool is_cut_wav(rn_bytes contents)
{
    enum { LARGEST_HEADER = 128, UNKNOWN_SIZE = 0x7F000000 };
    uint64_t declared = bytes_little(contents, 4, 4);
    return bytes_have_at(contents, 0, "RIFF") && bytes_have_at(contents, 8, "WAVE") &&
           declared < UNKNOWN_SIZE && declared > contents.size + LARGEST_HEADER;
}

rn_status sound_read(rn_arena *arena, const char *path, rn_bytes contents, sound *out)
{
    *out = (sound){0};
    if (is_cut_wav(contents))
        return rn_fail(RN_ERR_FILE, "the sound is truncated: it is shorter than its header says");
    SF_INFO info = {0};
    SNDFILE *file = sf_open(path, SFM_READ, &info);
    if (!file)
        return sf_error(NULL) == SF_ERR_UNRECOGNISED_FORMAT ? RN_OK : damaged(NULL);
    rn_status status = read_samples(arena, file, &info, out);
    sf_close(file);
    return status;
}

#else

rn_status sound_read(rn_arena *arena, const char *path, rn_bytes contents, sound *out)
{
    (void)arena, (void)path, (void)contents, (void)out;
    return rn_fail(RN_ERR_UNSUPPORTED, "it is not a .npy, .npz, PNG or JPEG file, and runnel was "
                                       "built without libsndfile, which reads sound");
}

#endif
