/* impostors.c: knows files that are no models by their first bytes. */
#include "import/impostors.h"

#include <string.h>

#define LFS_START "version https://git-lfs"

const char rn_saved_model_verdict[] =
    "a TensorFlow SavedModel; freeze it with convert_variables_to_constants_v2, or convert it with "
    "tf.lite.TFLiteConverter.from_saved_model";

static const char html[] = "an HTML page, not a model; download the raw file";
static const char pytorch[] =
    "a PyTorch checkpoint; load it into its network, and export that with torch.onnx.export";
static const char keras[] = "a Keras file; export it with model.export(path, format=\"onnx\"), or "
                            "convert it with tf.lite.TFLiteConverter.from_keras_model";
static const char graph_text[] =
    "a TensorFlow graph as text; write it with tf.io.write_graph(..., as_text=False)";

typedef struct {
    const char *text, *verdict;
} sign;

static const sign starts[] = {
    {LFS_START, "a Git LFS pointer, not the model itself; run `git lfs pull`"},
    {"<!DOCTYPE", html},
    {"<!doctype", html},
    {"<html", html},
    {"<HTML", html},
    {"\x89HDF", keras},
    {"\x80\x02\x8a\x0a\x6c\xfc\x9c", pytorch}, /* the pickled magic number of torch.save */
    {"node {", graph_text},
    {"GGUF", "a GGUF file; export the model to ONNX or TFLite"},
};

/* In the names of a zip archive's first entries. */
static const sign entries[] = {
    {"/data.pkl", pytorch},   {"/data/", pytorch},    {"/.data/", pytorch},
    {"metadata.json", keras}, {"config.json", keras}, {"model.weights.h5", keras},
};

static bool has_at(rn_bytes file, size_t offset, const char *text)
{
    size_t length = strlen(text);
    return offset + length <= file.size && memcmp(file.data + offset, text, length) == 0;
}

bool rn_is_lfs_pointer(rn_bytes file)
{
    return has_at(file, 0, LFS_START);
}

static const char *zip_verdict(rn_bytes file)
{
    enum { NAME_OFFSET = 30, LONGEST_NAME = 300 };
    for (size_t offset = NAME_OFFSET; offset < NAME_OFFSET + LONGEST_NAME; offset++)
        for (size_t i = 0; i < RN_COUNT_OF(entries); i++)
            if (has_at(file, offset, entries[i].text))
                return entries[i].verdict;
    return "a zip archive; unpack the model from it";
}

/* It starts as an ONNX model of IR version 1 does: a 1, then field 2. But that is a meta graph,
 * which opens with the tag of its own field 1, where ONNX has its producer's name. */
static bool is_saved_model(rn_bytes file)
{
    if (!has_at(file, 0, "\x08\x01\x12"))
        return false;
    size_t length_end = 3;
    while (length_end < file.size && file.data[length_end] >= 0x80)
        length_end++;
    return has_at(file, length_end + 1, "\x0a");
}

const char *rn_impostor_verdict(rn_bytes file)
{
    if (has_at(file, 0, "PK\3\4"))
        return zip_verdict(file);
    if (has_at(file, 4, "ORTM"))
        return "in ONNX Runtime's own .ort format; use the .onnx file that it was converted from";
    if (is_saved_model(file))
        return rn_saved_model_verdict;
    if (has_at(file, 8, "{\"") && memcmp(file.data + 4, "\0\0\0", 4) == 0)
        return "a safetensors file, which holds weights but no network; export the model to ONNX";

    size_t start = has_at(file, 0, "\xef\xbb\xbf") ? 3 : 0;
    while (has_at(file, start, "\r") || has_at(file, start, "\n") || has_at(file, start, " "))
        start++;
    for (size_t i = 0; i < RN_COUNT_OF(starts); i++)
        if (has_at(file, start, starts[i].text))
            return starts[i].verdict;
    return NULL;
}
