/* classify.c: prints the best class of an image, by a model that takes float32 [1,H,W,3] in [-1,1].
 *
 *     cc classify.c $(pkg-config --cflags --libs runnel) -o classify
 *     convert cat.png -resize '224x224!' -depth 8 rgb:- | ./classify mobilenet.tflite
 */
#include <runnel.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char *message)
{
    fprintf(stderr, "classify: %s\n", message);
    exit(EXIT_FAILURE);
}

/* Every failure leaves a message that names its cause. */
static void check(rn_status status)
{
    if (status != RN_OK)
        fail(rn_last_error());
}

static float *read_pixels(size_t count)
{
    float *pixels = calloc(count, sizeof *pixels);
    if (!pixels)
        fail("out of memory");
    for (size_t i = 0; i < count; i++) {
        int byte = getchar();
        if (byte == EOF)
            fail("the image is smaller than the model's input");
        pixels[i] = (float)byte / 127.5f - 1;
    }
    return pixels;
}

static void print_best_class(const rn_tensor *output)
{
    if (output->type != RN_F32 || output->rank != 2 || output->shape[0] < 1 || output->shape[1] < 1)
        fail("the model's output is not a row of float32 scores");
    const float *scores = (const float *)((const char *)output->handle + output->offset);
    int64_t best = 0;
    for (int64_t i = 1; i < output->shape[1]; i++)
        best = scores[i] > scores[best] ? i : best;
    printf("class %lld, score %.3f\n", (long long)best, scores[best]);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        fail("usage: classify MODEL < RGB_BYTES");

    /* NULL stands for the default options, and for the best device. */
    rn_model *model;
    rn_session *session;
    check(rn_model_load(argv[1], NULL, &model));
    check(rn_session_new(model, NULL, NULL, &session));

    const rn_port *port = rn_model_input(model, 0);
    if (!port || port->rank != 4 || port->shape[1] < 1 || port->shape[2] < 1)
        fail("the model does not take an image of a fixed size");
    const int64_t shape[] = {1, port->shape[1], port->shape[2], 3};

    /* A tensor only describes memory: the session reads these pixels during the run. */
    rn_tensor image = RN_TENSOR_INIT;
    image.type = RN_F32;
    image.rank = 4;
    image.shape = shape;
    image.handle = read_pixels((size_t)shape[1] * (size_t)shape[2] * 3);
    check(rn_session_set_input(session, 0, &image));
    check(rn_session_run(session));

    /* An output belongs to the session, and lasts until its next run. */
    rn_tensor output = RN_TENSOR_INIT;
    check(rn_session_output(session, 0, &output));
    print_best_class(&output);

    rn_session_free(session);
    rn_model_free(model);
    free(image.handle);
    return EXIT_SUCCESS;
}
