/* tensorflow.c: the format's entry points.
 *
 * As in TensorFlow itself, a Switch leaves one of its outputs dead, whatever reads a dead value is
 * dead too, and a Merge passes on what lives. Here that happens while lowering, with rn_nothing for
 * a dead value, so a branch that is not taken leaves no nodes. */
#include "import/tensorflow/tensorflow.h"

#include "import/tensorflow/parser.h"

/* Takes the tag of a length-delimited field, and its length. */
static bool take_header(rn_bytes *rest, int field, size_t *length)
{
    enum { LONGEST_VARINT = 5 };
    if (rest->size == 0 || rest->data[0] != (field << 3 | RN_WIRE_BYTES))
        return false;
    *length = 0;
    for (size_t i = 1; i < rest->size && i <= LONGEST_VARINT; i++) {
        *length |= (size_t)(rest->data[i] & 0x7f) << 7 * (i - 1);
        if (rest->data[i] < 0x80) {
            *rest = (rn_bytes){rest->data + i + 1, rest->size - i - 1};
            return true;
        }
    }
    return false;
}

/* There is no signature, but a graph opens with a node, and that with its name and its operator.
 * ONNX opens with a number. */
static bool recognise(rn_bytes file)
{
    size_t length;
    if (!take_header(&file, GRAPH_NODE, &length) || !take_header(&file, NODE_NAME, &length) ||
        length > file.size)
        return false;
    file = (rn_bytes){file.data + length, file.size - length};
    return take_header(&file, NODE_OP, &length);
}

static rn_status parse(rn_model *model, rn_bytes file, const rn_load_options *options)
{
    if (options->signature)
        return rn_fail(RN_ERR_ARGUMENT, "a frozen graph has no signatures");
    rn_graph scratch = {rn_model_scratch(model)};
    rn_builder b = {.graph = &scratch};
    rn_tf_parser parser = {&b, model, file, options};
    rn_status status = rn_build(&b, rn_tf_parse_graphs, &parser);
    rn_table_free(&parser.functions);
    rn_table_free(&parser.names);
    rn_graph_free(&scratch);
    return status;
}

static bool is_dead(const rn_source_node *node, rn_value *const *in)
{
    const rn_tf_node_detail *detail = node->detail;
    int dead = 0;
    for (int i = 0; i < node->input_count; i++)
        dead += rn_is_nothing(in[i]);
    bool merges = detail->op && detail->op->role == RN_TF_MERGE;
    return dead > 0 && (!merges || dead == node->input_count);
}

static void check_inputs(rn_builder *b, const rn_tf_operator *op, const rn_tf_node *n)
{
    rn_require(b, n->count >= op->required, "it takes %d inputs, not %d", op->required, n->count);
    for (int i = 0; i < n->count && op->role < RN_TF_LISTS; i++)
        rn_require(b, !rn_is_sequence(n->in[i]), "input %d is a list, not a tensor", i);
}

static void lower(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    const rn_tf_node_detail *detail = node->detail;
    bool dead = is_dead(node, in);
    rn_tf_node n = {node, in, out, node->input_count - detail->is_guarded};
    if (!dead) {
        if (detail->problem)
            rn_refuse(b, "%s", detail->problem);
        in[n.count] = NULL;
        n.variant = (int)detail->op->variant;
        check_inputs(b, detail->op, &n);
        out[0] = detail->op->lower(b, &n);
    }
    for (int i = 0; i < node->output_count; i++)
        if (!out[i] && (dead || !rn_tf_wants(b, &n, i)))
            out[i] = rn_nothing(b);
}

const rn_format rn_tensorflow_format = {"tensorflow", recognise, parse, lower};
