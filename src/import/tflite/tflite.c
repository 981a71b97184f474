/* tflite.c: the format's entry points: lowers a node by its row, and makes the tensors that are
 * neither stored as they are nor computed. */
#include "import/tflite/tflite.h"

#include "import/tflite/parser.h"
#include "ops/copy.h"
#include "ops/map.h"
#include "ops/reshape.h"

static bool recognise(rn_bytes file)
{
    return rn_flat_is(file, "TFL3");
}

static void check_inputs(rn_builder *b, const rn_tfl_node *n)
{
    int64_t required = n->detail->op->required;
    if (required == RN_TFL_ALL)
        required = rn_max_i64(n->source->input_count, 1);
    for (int i = 0; i < required; i++)
        rn_tfl_required(b, n, i);
}

/* Later nodes choose their arithmetic by the declared types, so these must be true. */
static void check_outputs(rn_builder *b, const rn_tfl_node *n)
{
    for (int i = 0; i < n->source->output_count; i++) {
        if (n->source->outputs[i] == RN_ABSENT)
            continue;
        const rn_port *port = rn_tfl_output(b, n, i);
        rn_require(b, n->out[i], "the operator has no output %d", i);
        rn_require(b, n->out[i]->type == port->type, "output '%s' is declared as %s, but is %s",
                   port->name, rn_type_name(port->type), rn_type_name(n->out[i]->type));
    }
}

static void lower(rn_builder *b, const rn_source_node *node, rn_value **in, rn_value **out)
{
    rn_tfl_node n = {node, node->detail, rn_lowered_model(b)->values, in, out};
    check_inputs(b, &n);
    out[0] = n.detail->op->lower(b, &n);
    check_outputs(b, &n);
}

/* Elements fill each byte from its low bits. Shifting one to the top and back extends its sign. */
static rn_value *unpack(rn_builder *b, const rn_tfl_tensor *tensor, rn_shape shape)
{
    int bits = tensor->packed_bits, per_byte = 8 / bits;
    uint8_t to_top[8];
    for (int i = 0; i < per_byte; i++)
        to_top[i] = (uint8_t)(8 - (i + 1) * bits);

    rn_value *bytes = rn_unsqueeze(b, rn_model_constant(b, tensor->packed), rn_axis(1));
    rn_value *shifts = rn_constant(b, bytes->type, RN_SHAPE(per_byte), to_top);
    rn_value *x =
        rn_with_scalar(b, RN_EXPR_SHR, rn_binary(b, RN_EXPR_SHL, bytes, shifts), 8 - bits);
    x = rn_slice(b, rn_reshape(b, x, RN_SHAPE(rn_count(x))), 0, 0, rn_shape_count(&shape));
    return rn_reshape(b, x, shape);
}

static rn_value *materialise(rn_builder *b, const rn_source_value *value)
{
    const rn_tfl_tensor *tensor = value->detail;
    const rn_port *port = &value->port;
    if (tensor->problem)
        rn_refuse(b, "tensor '%s': %s", port->name, tensor->problem);

    int64_t dims[RN_MAX_RANK];
    int rank = port->rank < 0 ? 0 : port->rank;
    for (int i = 0; i < rank; i++)
        dims[i] = port->shape[i] < 0 ? 1 : port->shape[i];
    rn_shape shape = rn_check_shape(b, dims, rank);

    if (tensor->packed)
        return unpack(b, tensor, shape);
    if (tensor->slot != RN_ABSENT) {
        rn_value *state = rn_state_get(b, tensor->slot);
        return state ? state : rn_tfl_initial_state(b, port, shape);
    }
    /* An empty constant looks like any tensor without data. */
    return rn_shape_count(&shape) == 0 ? rn_fill(b, port->type, shape, 0) : NULL;
}

const rn_format rn_tflite_format = {
    .name = "tflite",
    .recognise = recognise,
    .parse = rn_tfl_parse,
    .lower = lower,
    .materialise = materialise,
};
