/* operators.c: finds operators in the tables, and helps their lowerings read a node. */
#include "import/tflite/operators.h"

#include <string.h>

#include "import/tflite/tflite.h"
#include "ops/copy.h"

#define FAMILY(family) rn_tfl_##family##_operators,
static const rn_tfl_operator *const families[] = {RN_TFL_FAMILIES(FAMILY)};

const rn_tfl_operator *rn_tfl_find_operator(const char *name, bool custom)
{
    for (size_t i = 0; i < RN_COUNT_OF(families); i++)
        for (const rn_tfl_operator *op = families[i]; op->name; op++)
            if ((op->origin != RN_TFL_BUILTIN) == custom && strcmp(op->name, name) == 0)
                return op;
    return NULL;
}

const char *rn_tflite_operator_name(size_t index)
{
    for (size_t i = 0; i < RN_COUNT_OF(families); i++)
        for (const rn_tfl_operator *op = families[i]; op->name; op++)
            if (index-- == 0)
                return op->name;
    return NULL;
}

rn_value *rn_tfl_inherited(rn_builder *b, const rn_tfl_node *n)
{
    rn_tf_node node = {n->source, n->in, n->out, n->source->input_count, rn_tfl_variant(n)};
    return n->detail->op->inherited(b, &node);
}

const rn_port *rn_tfl_output(rn_builder *b, const rn_tfl_node *n, int index)
{
    rn_require(b, index < n->source->output_count && n->source->outputs[index] != RN_ABSENT,
               "output %d is missing", index);
    return &n->values[n->source->outputs[index]].port;
}

rn_value *rn_tfl_required(rn_builder *b, const rn_tfl_node *n, int index)
{
    rn_require(b, n->in[index], "input %d is missing", index);
    return n->in[index];
}

int64_t rn_tfl_int(rn_builder *b, const rn_tfl_node *n, const char *name)
{
    return rn_attr_int(b, n->source, name, 0);
}

float rn_tfl_float(rn_builder *b, const rn_tfl_node *n, const char *name)
{
    return rn_attr_float(b, n->source, name, 0);
}

rn_value *rn_tfl_initial_state(rn_builder *b, const rn_port *port, rn_shape shape)
{
    const rn_quantization *quantization = port->quantization;
    double zero = quantization->count ? (double)quantization->zero_points[0] : 0;
    return rn_fill(b, port->type, shape, zero);
}
