/* Runs an audio effect live: mono float32 samples from the standard input to the standard output.
 *
 *     sox in.wav -t f32 -c 1 - | stream effect.onnx input:2 | play -t f32 -c 1 -r 44100 -
 *
 * The model takes and gives whole sequences [1, 1, time]. */
#include <runnel.h>
#include <stdio.h>
#include <stdlib.h>

#define BLOCK 256
#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)

static void check(rn_status status)
{
    if (status != RN_OK) {
        fprintf(stderr, "%s\n", rn_last_error());
        exit(EXIT_FAILURE);
    }
}

static rn_stream *open_stream(const char *path, const char *axis)
{
    rn_options *options;
    check(rn_options_new(&options));
    check(rn_options_set(options, "axes", axis));
    check(rn_options_set(options, "pulse", TEXT(BLOCK)));
    check(rn_options_set(options, "threads", "1")); /* so that an audio thread may call it */

    rn_device *device;
    rn_model *model;
    rn_stream *stream;
    check(rn_device_open("cpu", NULL, &device));
    check(rn_model_load(path, NULL, &model));
    check(rn_stream_new(model, device, options, &stream));
    rn_model_free(model); /* the stream keeps what it needs */
    rn_device_free(device);
    rn_options_free(options);
    return stream;
}

static void write_what_is_ready(rn_stream *stream)
{
    float samples[BLOCK];
    const int64_t shape[] = {1, 1, BLOCK};
    rn_tensor room = {sizeof room, RN_F32, 3, shape, .handle = samples};
    for (int64_t count = 1; count > 0;) {
        check(rn_stream_pull(stream, 0, 0, &room, &count));
        fwrite(samples, sizeof *samples, (size_t)count, stdout);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL INPUT:AXIS\n", argv[0]);
        return 2;
    }
    rn_stream *stream = open_stream(argv[1], argv[2]);
    fprintf(stderr, "latency: %lld samples\n", (long long)rn_stream_describe(stream)->latency);

    float samples[BLOCK];
    for (size_t count; (count = fread(samples, sizeof *samples, BLOCK, stdin)) > 0;) {
        const int64_t shape[] = {1, 1, (int64_t)count};
        rn_tensor block = {sizeof block, RN_F32, 3, shape, .handle = samples};
        check(rn_stream_push(stream, 0, 0, &block));
        write_what_is_ready(stream);
    }
    check(rn_stream_flush(stream, 0));
    write_what_is_ready(stream);
    rn_stream_free(stream);
    return EXIT_SUCCESS;
}
