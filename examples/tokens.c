/* tokens.c: continues a list of token numbers greedily, by a language model with a KV cache.
 *
 *     cc tokens.c $(pkg-config --cflags --libs runnel) -o tokens
 *     ./tokens smollm2/model.onnx 20 504 3575 282 4649 314
 *
 * The model takes int64 input_ids, attention_mask and perhaps position_ids, and has float32 logits.
 * Turning text into numbers and back is a tokenizer's job. */
#include <runnel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CAPACITY = 2048 };

static int64_t tokens[CAPACITY + 1], mask[CAPACITY], positions[CAPACITY];

static void fail(const char *message)
{
    fprintf(stderr, "tokens: %s\n", message);
    exit(EXIT_FAILURE);
}

static void check(rn_status status)
{
    if (status != RN_OK)
        fail(rn_last_error());
}

/* Each present.X is fed back to past_key_values.X, which starts empty and stays on the device. */
static rn_session *open_session(rn_model *model)
{
    static const char past[] = "past_key_values";
    char text[256];
    rn_options *options;
    check(rn_options_new(&options));
    const rn_port *port;
    for (size_t i = 0; (port = rn_model_input(model, i)); i++) {
        if (strncmp(port->name, past, strlen(past)) != 0)
            continue;
        snprintf(text, sizeof text, "present%s=%s", port->name + strlen(past), port->name);
        check(rn_options_set(options, "state", text));
    }
    snprintf(text, sizeof text, "%d", CAPACITY);
    check(rn_options_set(options, "capacity", text));

    rn_session *session;
    check(rn_session_new(model, NULL, options, &session));
    rn_options_free(options);
    return session;
}

/* Sets an input of shape [1, count], if the model has it. */
static void set_row(rn_model *model, rn_session *session, const char *name, int64_t *numbers,
                    int64_t count)
{
    size_t index;
    if (rn_model_find_input(model, name, &index) != RN_OK)
        return;
    const int64_t shape[] = {1, count};
    rn_tensor row = RN_TENSOR_INIT;
    row.type = RN_I64;
    row.rank = 2;
    row.shape = shape;
    row.handle = numbers;
    check(rn_session_set_input(session, index, &row));
}

static int64_t best_token(const rn_tensor *logits)
{
    if (logits->type != RN_F32 || logits->rank != 3 || logits->shape[1] < 1)
        fail("the logits are not float32 [1, tokens, vocabulary]");
    int64_t count = logits->shape[2], best = 0;
    const float *all = (const float *)((const char *)logits->handle + logits->offset);
    const float *last = all + (logits->shape[1] - 1) * count;
    for (int64_t i = 1; i < count; i++)
        best = last[i] > last[best] ? i : best;
    return best;
}

int main(int argc, char **argv)
{
    if (argc < 4)
        fail("usage: tokens MODEL COUNT TOKEN...");
    int64_t length = argc - 3, count = strtoll(argv[2], NULL, 10);
    if (count < 1 || count > CAPACITY + 1 - length)
        fail("that many tokens do not fit the cache");
    for (int i = 0; i < CAPACITY; i++) {
        tokens[i] = i < length ? strtoll(argv[3 + i], NULL, 10) : 0;
        mask[i] = 1;
        positions[i] = i;
    }

    rn_model *model;
    size_t logits_index;
    check(rn_model_load(argv[1], NULL, &model));
    check(rn_model_find_output(model, "logits", &logits_index));
    rn_session *session = open_session(model);

    /* The first run takes the whole prompt. The others take one token each, and share one plan. */
    for (int64_t past = 0; count > 0; count--, past = length++) {
        set_row(model, session, "input_ids", tokens + past, length - past);
        set_row(model, session, "position_ids", positions + past, length - past);
        set_row(model, session, "attention_mask", mask, length);
        check(rn_session_run(session));
        rn_tensor logits = RN_TENSOR_INIT;
        check(rn_session_output(session, logits_index, &logits));
        tokens[length] = best_token(&logits);
        printf("%lld\n", (long long)tokens[length]);
    }

    rn_session_free(session);
    rn_model_free(model);
    return EXIT_SUCCESS;
}
