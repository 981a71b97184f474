/* parse_metadata.c: labels and input normalisation from a model's embedded metadata. That is a
 * FlatBuffer of its own, which names files in a zip archive at the end of the model. */
#include "import/tflite/parser.h"

#include <string.h>

/* Fields of the metadata schema's tables. */
enum { MODEL_SUBGRAPHS = 3 };
enum { SUBGRAPH_INPUTS = 2, SUBGRAPH_OUTPUTS };
enum { TENSOR_PROCESS_UNITS = 4, TENSOR_FILES = 6 };
enum { UNIT_TYPE, UNIT_OPTIONS };
enum { NORMALIZATION_MEAN, NORMALIZATION_STD };
enum { FILE_NAME, FILE_TYPE = 2 };

enum { UNIT_NORMALIZATION = 1 };
enum { FILE_AXIS_LABELS = 2, FILE_VALUE_LABELS };

/* The zip format's records: a signature, then positions of members, then the fixed size. */
enum { END_SIGNATURE = 0x06054b50, END_ENTRY_COUNT = 10, END_DIRECTORY_SIZE = 12 };
enum { END_DIRECTORY_OFFSET = 16, END_SIZE = 22, MAX_COMMENT = 0xffff };
enum { ENTRY_METHOD = 10, ENTRY_DATA_SIZE = 20, ENTRY_LENGTHS = 28, ENTRY_OFFSET = 42 };
enum { ENTRY_SIZE = 46, METHOD_STORED = 0 };
enum { HEADER_LENGTHS = 26, HEADER_SIZE = 30 };

static bool find_zip_end(rn_flat_buffer *zip, uint64_t *end)
{
    uint64_t size = zip->bytes.size;
    for (uint64_t comment = 0; comment <= MAX_COMMENT && comment + END_SIZE <= size; comment++) {
        *end = size - END_SIZE - comment;
        if (rn_flat_load(zip, *end, sizeof(uint32_t)) == END_SIGNATURE)
            return true;
    }
    return false;
}

/* A record ends with `count` parts, whose 16-bit lengths lie at `at`. */
static uint64_t sum_lengths(rn_flat_buffer *zip, uint64_t at, int count)
{
    uint64_t sum = 0;
    for (int i = 0; i < count; i++)
        sum += rn_flat_load(zip, at + i * sizeof(uint16_t), sizeof(uint16_t));
    return sum;
}

/* Empty unless the archive has the file uncompressed, which is how the metadata tools store it. */
static rn_bytes find_zip_member(rn_bytes file, const char *name)
{
    rn_flat_buffer zip = {file};
    uint64_t end;
    if (!find_zip_end(&zip, &end))
        return (rn_bytes){0};
    uint64_t count = rn_flat_load(&zip, end + END_ENTRY_COUNT, sizeof(uint16_t));
    uint64_t entry = end - rn_flat_load(&zip, end + END_DIRECTORY_SIZE, sizeof(uint32_t));
    /* Offsets count from the start of the model or of the archive, depending on the tool. */
    uint64_t base = entry - rn_flat_load(&zip, end + END_DIRECTORY_OFFSET, sizeof(uint32_t));

    for (uint64_t i = 0; i < count && !zip.damaged; i++) {
        uint64_t length = rn_flat_load(&zip, entry + ENTRY_LENGTHS, sizeof(uint16_t));
        rn_bytes found = rn_flat_span(&zip, entry + ENTRY_SIZE, length);
        if (found.data && found.size == strlen(name) && memcmp(found.data, name, found.size) == 0 &&
            rn_flat_load(&zip, entry + ENTRY_METHOD, sizeof(uint16_t)) == METHOD_STORED) {
            uint64_t header = base + rn_flat_load(&zip, entry + ENTRY_OFFSET, sizeof(uint32_t));
            uint64_t data = header + HEADER_SIZE + sum_lengths(&zip, header + HEADER_LENGTHS, 2);
            uint64_t size = rn_flat_load(&zip, entry + ENTRY_DATA_SIZE, sizeof(uint32_t));
            return zip.damaged ? (rn_bytes){0} : rn_flat_span(&zip, data, size);
        }
        entry += ENTRY_SIZE + sum_lengths(&zip, entry + ENTRY_LENGTHS, 3);
    }
    return (rn_bytes){0};
}

/* The first table with a `type_field` in [low, high] in the list `field` of any of `tensors`. */
static rn_flat_table find_typed(rn_flat_vector tensors, int field, int type_field, uint64_t low,
                                uint64_t high)
{
    size_t budget = tensors.buffer->bytes.size; /* lists that overlap could take quadratic time */
    for (size_t i = 0; i < tensors.count; i++) {
        rn_flat_vector list = rn_flat_tables(rn_flat_table_at(tensors, i), field);
        for (size_t k = 0; k < list.count && budget > 0; k++, budget--) {
            rn_flat_table table = rn_flat_table_at(list, k);
            uint64_t type = rn_flat_uint(table, type_field, sizeof(uint8_t));
            if (type >= low && type <= high)
                return table;
        }
    }
    return (rn_flat_table){tensors.buffer};
}

static rn_status add_numbers(rn_model *model, const char *key, rn_flat_vector numbers)
{
    if (numbers.count == 0)
        return RN_OK;
    rn_text text = {0};
    for (size_t i = 0; i < numbers.count; i++)
        rn_text_printf(&text, "%s%.9g", i ? "," : "", rn_flat_float_at(numbers, i));
    return rn_tfl_publish(model, key, &text);
}

rn_status rn_tfl_parse_metadata(rn_model *model, rn_bytes metadata, rn_bytes file)
{
    rn_flat_buffer buffer = {metadata};
    rn_flat_vector subgraphs = rn_flat_tables(rn_flat_root(&buffer), MODEL_SUBGRAPHS);
    rn_flat_table subgraph = rn_flat_table_at(subgraphs, 0);

    rn_flat_table unit = find_typed(rn_flat_tables(subgraph, SUBGRAPH_INPUTS), TENSOR_PROCESS_UNITS,
                                    UNIT_TYPE, UNIT_NORMALIZATION, UNIT_NORMALIZATION);
    rn_flat_table normalization = rn_flat_child(unit, UNIT_OPTIONS);
    rn_flat_vector mean = rn_flat_numbers(normalization, NORMALIZATION_MEAN, sizeof(float));
    rn_flat_vector std = rn_flat_numbers(normalization, NORMALIZATION_STD, sizeof(float));

    rn_flat_table labels_file = find_typed(rn_flat_tables(subgraph, SUBGRAPH_OUTPUTS), TENSOR_FILES,
                                           FILE_TYPE, FILE_AXIS_LABELS, FILE_VALUE_LABELS);
    rn_bytes labels = find_zip_member(file, rn_flat_string(labels_file, FILE_NAME));
    if (buffer.damaged)
        return RN_OK;

    RN_TRY(add_numbers(model, "input_mean", mean));
    RN_TRY(add_numbers(model, "input_std", std));
    return labels.size ? rn_model_add_metadata(model, "labels", labels) : RN_OK;
}
