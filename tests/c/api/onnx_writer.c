#include "api/onnx_writer.h"

#include <assert.h>
#include <string.h>

enum { ONNX_FLOAT = 1, ONNX_INT64 = 7, ONNX_BOOL = 9 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { ATTRIBUTE_GRAPH = 5, ATTRIBUTE_INTS = 7 };

/* A protobuf message, by value, so that writing one allocates nothing. */
typedef struct {
    size_t size;
    uint8_t data[LARGEST_MODEL];
} message;

static void put_varint(message *m, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        m->data[m->size++] = (uint8_t)(number | 0x80);
    m->data[m->size++] = (uint8_t)number;
}

static void put_int(message *m, int field, int64_t number)
{
    put_varint(m, (uint64_t)field << 3);
    put_varint(m, (uint64_t)number);
}

static void put_bytes(message *m, int field, const void *data, size_t size)
{
    put_varint(m, (uint64_t)field << 3 | 2);
    put_varint(m, size);
    assert(m->size + size < sizeof m->data);
    memcpy(m->data + m->size, data, size);
    m->size += size;
}

static void put_string(message *m, int field, const char *text)
{
    put_bytes(m, field, text, strlen(text));
}

static void put_message(message *m, int field, const message *inner)
{
    put_bytes(m, field, inner->data, inner->size);
}

/* An extent of -1 is free. */
static void put_port(message *graph, int field, const char *name, int type, int rank,
                     const int64_t *dims)
{
    message shape = {0}, tensor = {0}, kind = {0}, port = {0};
    for (int i = 0; i < rank; i++) {
        message dim = {0};
        if (dims[i] >= 0)
            put_int(&dim, 1, dims[i]);
        put_message(&shape, 1, &dim);
    }
    put_int(&tensor, 1, type);
    put_message(&tensor, 2, &shape);
    put_message(&kind, 1, &tensor);
    put_string(&port, 1, name);
    put_message(&port, 2, &kind);
    put_message(graph, field, &port);
}

static void put_initializer(message *graph, const char *name, int type, int rank,
                            const int64_t *dims, const void *data, size_t size)
{
    message tensor = {0};
    for (int i = 0; i < rank; i++)
        put_int(&tensor, 1, dims[i]);
    put_int(&tensor, 2, type);
    put_string(&tensor, 8, name);
    put_bytes(&tensor, 9, data, size);
    put_message(graph, GRAPH_INITIALIZER, &tensor);
}

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static void put_node(message *graph, const char *op, const char *const *inputs, const char *output,
                     const message *attribute)
{
    message node = {0};
    for (; *inputs; inputs++)
        put_string(&node, 1, *inputs);
    put_string(&node, 2, output);
    put_string(&node, 4, op);
    if (attribute)
        put_message(&node, 5, attribute);
    put_message(graph, GRAPH_NODE, &node);
}

static message ints_attribute(const char *name, int count, int64_t each)
{
    message attribute = {0};
    put_string(&attribute, 1, name);
    for (int i = 0; i < count; i++)
        put_int(&attribute, 8, each);
    put_int(&attribute, 20, ATTRIBUTE_INTS);
    return attribute;
}

static message model_of(const message *graph)
{
    message opset = {0}, model = {0};
    put_int(&opset, 2, 17);
    put_int(&model, 1, 8);
    put_message(&model, 7, graph);
    put_message(&model, 8, &opset);
    return model;
}

static rn_status load_graph(const message *graph, const rn_options *options, rn_model **out)
{
    message model = model_of(graph);
    return rn_model_load_memory(model.data, model.size, options, out);
}

rn_status load_residual_conv(const rn_options *options, rn_model **out)
{
    float weights[CONV_CHANNELS * CONV_CHANNELS * 9];
    for (size_t i = 0; i < sizeof weights / sizeof *weights; i++)
        weights[i] = (float)((int)(i * 7 % 11) - 5) / 16;
    message pads = ints_attribute("pads", 4, 1), graph = {0};
    const int64_t image[] = {1, CONV_CHANNELS, -1, -1};
    put_node(&graph, "Conv", NAMES("x", "w"), "filtered", &pads);
    put_node(&graph, "Relu", NAMES("filtered"), "active", NULL);
    put_node(&graph, "Add", NAMES("active", "x"), "y", NULL);
    put_initializer(&graph, "w", ONNX_FLOAT, 4, (int64_t[]){CONV_CHANNELS, CONV_CHANNELS, 3, 3},
                    weights, sizeof weights);
    put_port(&graph, GRAPH_INPUT, "x", ONNX_FLOAT, 4, image);
    put_port(&graph, GRAPH_OUTPUT, "y", ONNX_FLOAT, 4, image);
    return load_graph(&graph, options, out);
}

static const int64_t any_length[] = {-1};

rn_status load_accumulator(const rn_options *options, rn_model **out)
{
    const int64_t one[] = {1}, back = -1, front = INT64_MIN, axis = 0;
    message graph = {0};
    put_initializer(&graph, "back", ONNX_INT64, 1, one, &back, sizeof back);
    put_initializer(&graph, "front", ONNX_INT64, 1, one, &front, sizeof front);
    put_initializer(&graph, "axis", ONNX_INT64, 1, one, &axis, sizeof axis);
    put_node(&graph, "Slice", NAMES("x", "back", "front", "axis", "back"), "reversed", NULL);
    put_node(&graph, "Add", NAMES("total", "reversed"), "sum", NULL);
    put_port(&graph, GRAPH_INPUT, "x", ONNX_FLOAT, 1, any_length);
    put_port(&graph, GRAPH_INPUT, "total", ONNX_FLOAT, 1, any_length);
    put_port(&graph, GRAPH_OUTPUT, "sum", ONNX_FLOAT, 1, any_length);
    return load_graph(&graph, options, out);
}

rn_status load_appender(const rn_options *options, rn_model **out)
{
    message graph = {0}, axis = ints_attribute("axis", 1, 1);
    put_node(&graph, "Concat", NAMES("kept", "x"), "all", &axis);
    put_node(&graph, "ReduceSum", NAMES("all"), "sum", NULL);
    put_port(&graph, GRAPH_INPUT, "x", ONNX_FLOAT, 2, (int64_t[]){2, 1});
    put_port(&graph, GRAPH_INPUT, "kept", ONNX_FLOAT, 2, (int64_t[]){2, -1});
    put_port(&graph, GRAPH_OUTPUT, "all", ONNX_FLOAT, 2, (int64_t[]){2, -1});
    put_port(&graph, GRAPH_OUTPUT, "sum", ONNX_FLOAT, 2, (int64_t[]){1, 1});
    return load_graph(&graph, options, out);
}

rn_status load_staged(const rn_options *options, rn_model **out)
{
    message body = {0}, attribute = {0}, graph = {0};
    put_node(&body, "Add", NAMES("before", "before"), "after", NULL);
    put_port(&body, GRAPH_INPUT, "trip", ONNX_INT64, 0, NULL);
    put_port(&body, GRAPH_INPUT, "go", ONNX_BOOL, 0, NULL);
    put_port(&body, GRAPH_INPUT, "before", ONNX_FLOAT, 1, any_length);
    put_port(&body, GRAPH_OUTPUT, "go", ONNX_BOOL, 0, NULL);
    put_port(&body, GRAPH_OUTPUT, "after", ONNX_FLOAT, 1, any_length);
    put_string(&attribute, 1, "body");
    put_message(&attribute, 6, &body);
    put_int(&attribute, 20, ATTRIBUTE_GRAPH);

    put_node(&graph, "Loop", NAMES("trips", "", "x"), "y", &attribute);
    put_node(&graph, "NonZero", NAMES("y"), "where", NULL);
    put_port(&graph, GRAPH_INPUT, "x", ONNX_FLOAT, 1, any_length);
    put_port(&graph, GRAPH_INPUT, "trips", ONNX_INT64, 0, NULL);
    put_port(&graph, GRAPH_OUTPUT, "y", ONNX_FLOAT, 1, any_length);
    put_port(&graph, GRAPH_OUTPUT, "where", ONNX_INT64, 2, (int64_t[]){1, -1});
    return load_graph(&graph, options, out);
}

/* No flipped bit asks for much work: the windows' results can only shrink, and there is no Loop to
 * lose its limit. */
size_t write_assorted_model(uint8_t file[LARGEST_MODEL])
{
    const float weights[] = {1, -2, 3, -4};
    const int64_t shape[] = {2, -1}, rows[] = {0, -1, 0};
    message graph = {0}, body = {0}, map = {0}, axis = ints_attribute("axis", 1, 1);
    message strides = ints_attribute("strides", 2, 1),
            kernel = ints_attribute("kernel_shape", 2, 2);
    put_initializer(&graph, "w", ONNX_FLOAT, 4, (int64_t[]){2, 2, 1, 1}, weights, sizeof weights);
    put_initializer(&graph, "n", ONNX_INT64, 1, (int64_t[]){2}, shape, sizeof shape);
    put_initializer(&graph, "r", ONNX_INT64, 1, (int64_t[]){3}, rows, sizeof rows);

    put_node(&body, "Gather", NAMES("i", "r"), "o", NULL);
    put_port(&body, GRAPH_INPUT, "i", ONNX_FLOAT, 2, (int64_t[]){1, -1});
    put_port(&body, GRAPH_OUTPUT, "o", ONNX_FLOAT, 2, (int64_t[]){3, -1});
    put_string(&map, 1, "body");
    put_message(&map, 6, &body);
    put_int(&map, 20, ATTRIBUTE_GRAPH);

    put_node(&graph, "Conv", NAMES("x", "w"), "a", &strides);
    put_node(&graph, "MaxPool", NAMES("a"), "b", &kernel);
    put_node(&graph, "Reshape", NAMES("b", "n"), "c", NULL);
    put_node(&graph, "SplitToSequence", NAMES("c"), "d", NULL);
    put_node(&graph, "SequenceMap", NAMES("d"), "e", &map);
    put_node(&graph, "ConcatFromSequence", NAMES("e"), "y", &axis);
    put_port(&graph, GRAPH_INPUT, "x", ONNX_FLOAT, 4, (int64_t[]){1, 2, 4, 4});
    put_port(&graph, GRAPH_OUTPUT, "y", ONNX_FLOAT, 2, (int64_t[]){3, -1});
    message model = model_of(&graph);
    memcpy(file, model.data, model.size);
    return model.size;
}
