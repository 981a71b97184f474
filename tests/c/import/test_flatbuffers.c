/* test_flatbuffers.c: the FlexBuffers reader, and TFLite files that are cut short or damaged. Each
 * damaged copy lies in a block of its own size, where the sanitizers see any stray read. */
#include <stdlib.h>
#include <string.h>

#include "api/sessions.h"
#include "import/flexbuffer.h"
#include "import/tflite/tflite.h"

/* Calls `check` with every proper prefix of `bytes`, and every copy in which one bit differs. */
static void damage(rn_bytes bytes, void (*check)(rn_bytes damaged, bool truncated))
{
    enum { TRUNCATE = 8 };
    for (size_t at = 1; at < bytes.size; at++) {
        for (int bit = 0; bit <= TRUNCATE; bit++) {
            size_t size = bit == TRUNCATE ? at : bytes.size;
            uint8_t *copy = malloc(size);
            memcpy(copy, bytes.data, size);
            if (bit != TRUNCATE)
                copy[at] ^= (uint8_t)(1 << bit);
            check((rn_bytes){copy, size}, bit == TRUNCATE);
            free(copy);
        }
    }
}

/* ---- FlexBuffers ---- */

/* {count: -300, ratio: 0.5, flag: true, list: [1, 2, 3], far: an indirect 0.1, pair: (7, 8)} */
static const uint8_t flex_map[] = {
    99,  111, 117, 110, 116, 0,  114, 97, 116, 105, 111, 0,   102, 108, 97, 103, 0,
    108, 105, 115, 116, 0,   3,  1,   2,  3,   102, 97,  114, 0,   0,   0,  154, 153,
    153, 153, 153, 153, 185, 63, 112, 97, 105, 114, 0,   7,   8,   6,   48, 23,  38,
    34,  12,  47,  0,   0,   8,  0,   0,  0,   1,   0,   0,   0,   6,   0,  0,   0,
    212, 254, 255, 255, 40,  0,  0,   0,  1,   0,   0,   0,   57,  0,   0,  0,   39,
    0,   0,   0,   0,   0,   0,  63,  6,  35,  106, 44,  64,  14,  30,  38, 1,
};

static bool reads_as_written(rn_flat_buffer *buffer)
{
    rn_flex_value map = rn_flex_root(buffer);
    rn_flex_value list = rn_flex_find(map, "list"), pair = rn_flex_find(map, "pair");
    const double got[] = {
        rn_flex_number(rn_flex_find(map, "count")),
        rn_flex_number(rn_flex_find(map, "ratio")),
        rn_flex_number(rn_flex_find(map, "flag")),
        rn_flex_number(rn_flex_find(map, "far")),
        (double)rn_flex_count(list),
        rn_flex_number(rn_flex_at(list, 2)),
        (double)rn_flex_count(pair),
        rn_flex_number(rn_flex_at(pair, 1)),
    };
    const double wanted[] = {-300, 0.5, 1, 0.1, 3, 3, 2, 8};
    bool equal = rn_flex_is_null(rn_flex_find(map, "coun"));
    for (size_t i = 0; i < RN_COUNT_OF(wanted); i++)
        equal = equal && got[i] == wanted[i];
    return equal;
}

static void check_damaged_map(rn_bytes bytes, bool truncated)
{
    rn_flat_buffer buffer = {bytes};
    bool intact = reads_as_written(&buffer);
    assert_false(truncated && (intact || !buffer.damaged));
}

static void flexbuffers_read_back_and_survive_damage(void **state)
{
    (void)state;
    rn_flat_buffer buffer = {{flex_map, sizeof flex_map}};
    assert_true(reads_as_written(&buffer));
    assert_false(buffer.damaged);
    damage(buffer.bytes, check_damaged_map);
}

/* ---- A TFLite file ----
 *
 * It is written front to back in 32-bit words. Each object is added at the `link` that leads to it,
 * which its parent has left blank. */

static uint32_t words[256];
static size_t word_count;

#define WORDS(...) (const uint32_t[]){__VA_ARGS__}, RN_COUNT_OF(((const uint32_t[]){__VA_ARGS__}))
#define BLANK UINT32_MAX
#define FLOAT_ONE 0x3f800000

/* Returns where the content begins. */
static size_t add_object(size_t link, uint32_t header, const uint32_t *content, size_t count)
{
    words[link] = (uint32_t)((word_count - link) * sizeof(uint32_t));
    words[word_count++] = header;
    memcpy(words + word_count, content, count * sizeof(uint32_t));
    word_count += count;
    return word_count - count;
}

static size_t add_vector(size_t link, const uint32_t *elements, size_t count)
{
    return add_object(link, (uint32_t)count, elements, count);
}

/* Each field takes a word; one that is 0 is left out. */
static size_t add_table(size_t link, const uint32_t *fields, size_t count)
{
    uint16_t vtable[16] = {(uint16_t)(4 + 2 * count), (uint16_t)(4 + 4 * count)};
    for (size_t i = 0; i < count; i++)
        vtable[2 + i] = fields[i] ? (uint16_t)(4 + 4 * i) : 0;
    size_t vtable_words = (count + 3) / 2;
    memcpy(words + word_count, vtable, vtable_words * sizeof(uint32_t));
    word_count += vtable_words;
    return add_object(link, (uint32_t)(vtable_words * sizeof(uint32_t)), fields, count);
}

/* An int8 tensor [1, 2, extent, 1] of scale 1. */
static void add_tensor(size_t link, uint32_t extent, uint32_t buffer)
{
    enum { TYPE_INT8 = 9 };
    size_t tensor = add_table(link, WORDS(BLANK, TYPE_INT8, buffer, 0, BLANK));
    add_vector(tensor, WORDS(1, 2, extent, 1));
    add_vector(add_table(tensor + 4, WORDS(0, 0, BLANK)) + 2, WORDS(FLOAT_ONE));
}

/* A convolution of a 2x3 image with the weights 1, 2, 3, 4. */
static rn_bytes write_model(void)
{
    enum { VERSION = 3, CONV_2D = 3, CONV_OPTIONS = 1, VALID = 1 };
    memcpy(words + 1, "TFL3", sizeof(uint32_t));
    word_count = 2;
    size_t model = add_table(0, WORDS(VERSION, BLANK, BLANK, 0, BLANK));
    add_table(add_vector(model + 1, WORDS(BLANK)), WORDS(CONV_2D));

    size_t graph =
        add_table(add_vector(model + 2, WORDS(BLANK)), WORDS(BLANK, BLANK, BLANK, BLANK));
    size_t tensors = add_vector(graph, WORDS(BLANK, BLANK, BLANK));
    add_tensor(tensors, 3, 0);
    add_tensor(tensors + 1, 2, 1);
    add_tensor(tensors + 2, 2, 0);
    add_vector(graph + 1, WORDS(0));
    add_vector(graph + 2, WORDS(2));

    size_t node =
        add_table(add_vector(graph + 3, WORDS(BLANK)), WORDS(0, BLANK, BLANK, CONV_OPTIONS, BLANK));
    add_vector(node + 1, WORDS(0, 1));
    add_vector(node + 2, WORDS(2));
    add_table(node + 4, WORDS(VALID, 1, 1));

    size_t buffers = add_vector(model + 4, WORDS(BLANK, BLANK));
    add_table(buffers, WORDS(0));
    add_object(add_table(buffers + 1, WORDS(BLANK)), 4, WORDS(0x04030201));
    return (rn_bytes){(const uint8_t *)words, word_count * sizeof(uint32_t)};
}

static rn_bytes current_file;

static rn_status load_current_file(const rn_options *options, rn_model **out)
{
    return rn_model_load_memory(current_file.data, current_file.size, options, out);
}

static rn_status run(rn_bytes file, rn_session **session)
{
    static const int64_t shape[] = {1, 2, 3, 1};
    static int8_t pixels[] = {1, 0, -1, 2, 5, 3};
    rn_tensor image = host_tensor(RN_I8, 4, shape, pixels);
    current_file = file;
    RN_TRY(open_session(load_current_file, "reference", NULL, session));
    RN_TRY(rn_session_set_input(*session, 0, &image));
    return rn_session_run(*session);
}

static void check_damaged_model(rn_bytes file, bool truncated)
{
    /* Loading from memory makes a roomier copy, so the parser gets the tight one directly too. */
    rn_model parsed = {0};
    rn_limits_fill_defaults(&parsed.limits);
    parsed.arena = rn_model_scratch(&parsed);
    rn_status parse_status = rn_tflite_format.parse(&parsed, file, NULL);
    rn_arena_free(&parsed.arena);
    if (truncated)
        expect_failure(parse_status, RN_ERR_MODEL, "truncated");

    rn_session *session = NULL;
    rn_status status = run(file, &session);
    assert_true(parse_status == RN_OK || status != RN_OK);
    rn_session_free(session);
}

static void a_model_runs_and_survives_damage(void **state)
{
    (void)state;
    rn_bytes file = write_model();
    rn_session *session = NULL;
    expect_ok(run(file, &session));
    assert_memory_equal(output_data(session, 0), ((const int8_t[]){27, 25}), 2);
    rn_session_free(session);
    damage(file, check_damaged_model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flexbuffers_read_back_and_survive_damage),
        cmocka_unit_test(a_model_runs_and_survives_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
