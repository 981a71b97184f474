/* frame_loop.c: classifies a stream of NV12 frames, reading each while the device works on the one
 * before. The frames are never copied, and the device resizes and converts them.
 *
 *     cc frame_loop.c $(pkg-config --cflags --libs runnel) -o frame_loop
 *     ffmpeg -i /dev/video0 -s 640x480 -pix_fmt nv12 -f rawvideo - |
 *         ./frame_loop mobilenet.tflite opencl
 */
#include <runnel.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* NV12 has a row of chroma for every two rows of luma. */
enum { WIDTH = 640, HEIGHT = 480, ROWS = HEIGHT * 3 / 2, FRAME_BYTES = ROWS * WIDTH };

static void fail(const char *message)
{
    fprintf(stderr, "frame_loop: %s\n", message);
    exit(EXIT_FAILURE);
}

static void check(rn_status status)
{
    if (status != RN_OK)
        fail(rn_last_error());
}

static rn_session *open_session(const char *path, rn_device *device)
{
    rn_model *model;
    check(rn_model_load(path, NULL, &model));
    if (rn_model_input_count(model) != 1)
        fail("the model must have one input");

    /* The input now takes a frame of any size in place of the model's own tensor. */
    char image[256];
    snprintf(image, sizeof image, "%s=nv12", rn_model_input(model, 0)->name);
    rn_options *options;
    check(rn_options_new(&options));
    check(rn_options_set(options, "image", image));

    rn_session *session;
    check(rn_session_new(model, device, options, &session));
    rn_options_free(options);
    rn_model_free(model);
    return session;
}

/* The address holds only until the unmap. */
static bool read_frame(rn_device *device, void *buffer)
{
    void *pixels;
    check(rn_buffer_map(device, buffer, RN_MAP_WRITE, &pixels));
    bool is_whole = fread(pixels, FRAME_BYTES, 1, stdin) == 1;
    check(rn_buffer_unmap(device, buffer, pixels));
    return is_whole;
}

static void submit_frame(rn_session *session, void *buffer)
{
    rn_tensor frame = RN_TENSOR_INIT;
    frame.type = RN_U8;
    frame.rank = 2;
    frame.shape = (const int64_t[]){ROWS, WIDTH};
    frame.memory = RN_MEMORY_DEVICE;
    frame.handle = buffer;
    check(rn_session_set_input(session, 0, &frame));
    check(rn_session_submit(session));
}

static float score(const rn_tensor *scores, int64_t index)
{
    const void *data = (const char *)scores->handle + scores->offset;
    if (scores->type == RN_U8)
        return ((const uint8_t *)data)[index];
    if (scores->type == RN_I8)
        return ((const int8_t *)data)[index];
    if (scores->type != RN_F32)
        fail("the scores are not float32, uint8 or int8");
    return ((const float *)data)[index];
}

/* Scores are few, so they may as well come back in the session's host memory. */
static long long best_class(rn_session *session)
{
    rn_tensor scores = RN_TENSOR_INIT;
    check(rn_session_output(session, 0, &scores));
    if (scores.rank != 2 || scores.shape[0] != 1)
        fail("the model's output is not a row of scores");
    int64_t best = 0;
    for (int64_t i = 1; i < scores.shape[1]; i++)
        best = score(&scores, i) > score(&scores, best) ? i : best;
    return best;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        fail("usage: frame_loop MODEL DEVICE < NV12_FRAMES");
    rn_device *device;
    check(rn_device_open(argv[2], NULL, &device));
    rn_session *session = open_session(argv[1], device);

    void *buffers[2];
    for (int i = 0; i < 2; i++)
        check(rn_buffer_new_mappable(device, FRAME_BYTES, &buffers[i]));

    bool has_frame = read_frame(device, buffers[0]);
    for (unsigned n = 0; has_frame; n++) {
        submit_frame(session, buffers[n % 2]);
        has_frame = read_frame(device, buffers[(n + 1) % 2]); /* the CPU is free meanwhile */
        check(rn_session_wait(session));
        printf("frame %u: class %lld\n", n, best_class(session));
    }

    rn_session_free(session);
    for (int i = 0; i < 2; i++)
        rn_buffer_free(device, buffers[i]);
    rn_device_free(device);
    return EXIT_SUCCESS;
}
