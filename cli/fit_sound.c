/* fit_sound.c: lays out sound to be a model's input. */
#include "inputs.h"

enum { MAX_CHANNELS = 8 };

/* The last free axis, unless that is the batch of a long fixed one; -1 if there is neither. */
static int find_time_axis(const input *target)
{
    int longest = 0, last_free = -1;
    for (int i = 0; i < target->rank; i++) {
        longest = target->shape[i] > target->shape[longest] ? i : longest;
        last_free = target->shape[i] < 0 ? i : last_free;
    }
    if (last_free <= 0 && target->rank > 0 && target->shape[longest] > MAX_CHANNELS)
        return longest;
    return last_free;
}

typedef struct {
    int64_t shape[ARRAY_MAX_RANK];
    int64_t frames, channels;
    bool channels_first;
} layout;

static rn_status find_layout(const sound *clip, const input *target, layout *out)
{
    int time_axis = target->time_axis >= 0 ? target->time_axis : find_time_axis(target);
    bool fits = time_axis >= 0 && type_is_number(target->port->type);
    *out = (layout){.channels = 1};
    for (int i = 0; fits && i < target->rank; i++) {
        int64_t extent = target->shape[i];
        if (i == time_axis) {
            out->shape[i] = out->frames = extent < 0 ? clip->frames : extent;
        } else if (extent < 0 || extent == 1) {
            out->shape[i] = 1;
        } else {
            fits = out->channels == 1 && extent <= MAX_CHANNELS &&
                   (extent == clip->channels || clip->channels == 1);
            out->shape[i] = out->channels = extent;
            out->channels_first = i < time_axis;
        }
    }
    if (!fits)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' does not have the shape of a %d-channel sound",
                       target->port->name, clip->channels);
    return RN_OK;
}

/* Channels are kept if the input has as many, and else mixed. */
static double sample_at(const sound *clip, int64_t frame, int64_t channel, int64_t channels)
{
    if (frame >= clip->frames)
        return 0;
    const float *samples = clip->samples + frame * clip->channels;
    if (channels == clip->channels)
        return samples[channel];
    double sum = 0;
    for (int i = 0; i < clip->channels; i++)
        sum += samples[i];
    return sum / clip->channels;
}

rn_status fit_sound(const input_set *inputs, const sound *clip, input *target)
{
    const rn_port *port = target->port;
    bool is_pcm = !type_is_float(port->type) && port->quantization->count == 0;
    if (is_pcm && port->type != RN_I16)
        return rn_fail(RN_ERR_ARGUMENT, "input '%s' is %s, and sound needs floats or int16",
                       port->name, rn_type_name(port->type));
    layout size;
    RN_TRY(find_layout(clip, target, &size));
    RN_TRY(array_new(inputs->arena, port->type, target->rank, size.shape, &target->array));

    double full_scale = is_pcm ? -INT16_MIN : 1;
    for (int64_t c = 0; c < size.channels; c++) {
        for (int64_t t = 0; t < size.frames; t++) {
            int64_t index = size.channels_first ? c * size.frames + t : t * size.channels + c;
            array_set(&target->array, (size_t)index, port->quantization,
                      full_scale * sample_at(clip, t, c, size.channels));
        }
    }
    target->note = rn_arena_printf(inputs->arena, "%lld frames at %d Hz, not resampled%s%s",
                                   (long long)clip->frames, clip->rate,
                                   size.channels < clip->channels ? ", mixed to mono" : "",
                                   size.frames < clip->frames   ? ", cut short"
                                   : size.frames > clip->frames ? ", padded with silence"
                                                                : "");
    return target->note ? RN_OK : RN_ERR_MEMORY;
}
