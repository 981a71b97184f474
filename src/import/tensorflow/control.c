/* control.c: operators that pass values on, choose between them, or call functions. */
#include "import/tensorflow/operators.h"
#include "ops/map.h"

static rn_value *lower_identity(rn_builder *b, const rn_tf_node *n)
{
    (void)b;
    return n->in[0];
}

static rn_value *lower_identities(rn_builder *b, const rn_tf_node *n)
{
    (void)b;
    for (int i = 0; i < n->count; i++)
        n->out[i] = n->in[i];
    return n->out[0];
}

static rn_value *lower_effect(rn_builder *b, const rn_tf_node *n)
{
    (void)n;
    rn_refuse(b, "its result is not available in a frozen graph");
}

/* ---- Branches ---- */

static rn_value *decide(rn_builder *b, const rn_tf_node *n)
{
    return rn_scalar_int(b, RN_I64, rn_read_int(b, n->in[0]));
}

const rn_tf_operator rn_tf_decide_operator = {"", decide, 1};

/* An index out of range takes the last output. */
static rn_value *lower_switch(rn_builder *b, const rn_tf_node *n)
{
    int64_t taken = rn_read_int(b, n->in[1]), count = rn_attr_int(b, n->source, "num_outs", 2);
    for (int i = 0; i < n->source->output_count; i++) {
        bool lives = taken >= 0 && taken < count ? i == taken : i + 1 == count;
        n->out[i] = lives ? n->in[0] : rn_nothing(b);
    }
    return n->out[0];
}

/* One of the inputs lives, or the node would be dead. */
static rn_value *lower_merge(rn_builder *b, const rn_tf_node *n)
{
    int live = 0;
    while (rn_is_nothing(n->in[live]))
        live++;
    n->out[1] = rn_scalar_int(b, RN_I32, live);
    return n->in[live];
}

/* ---- Functions ---- */

/* Runs a function on the node's inputs from `first` on. */
static rn_value *call(rn_builder *b, const rn_tf_node *n, const rn_source_graph *graph, int first)
{
    rn_require(b, graph->input_count == n->count - first, "its function takes %d inputs, not %d",
               graph->input_count, n->count - first);
    rn_value **results = RN_NEW(b, rn_value *, graph->output_count);
    rn_lower_graph(b, graph, n->in + first, results);
    for (int i = 0; i < graph->output_count && i < n->source->output_count; i++)
        n->out[i] = results[i];
    return n->out[0];
}

static rn_value *lower_call(rn_builder *b, const rn_tf_node *n)
{
    return call(b, n, rn_attr_required(b, n->source, "f", RN_ATTR_GRAPH)->graph, 0);
}

const rn_tf_operator rn_tf_call_operator = {"", lower_call, .role = RN_TF_LISTS};

/* A scalar is true unless it is zero, and any other tensor unless it is empty. */
static rn_value *lower_if(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    bool taken = x->shape.rank == 0 ? rn_read_int(b, rn_cast(b, x, RN_BOOL)) : rn_count(x) > 0;
    const char *branch = taken ? "then_branch" : "else_branch";
    return call(b, n, rn_attr_required(b, n->source, branch, RN_ATTR_GRAPH)->graph, 1);
}

/* An index out of range takes the last branch. */
static rn_value *lower_case(rn_builder *b, const rn_tf_node *n)
{
    int64_t wanted = rn_read_int(b, n->in[0]), index = 0;
    const rn_source_graph *branch = NULL;
    for (int i = 0; i < n->source->attr_count && (wanted < 0 || index <= wanted); i++) {
        if (n->source->attrs[i].kind == RN_ATTR_GRAPH) {
            branch = n->source->attrs[i].graph;
            index++;
        }
    }
    rn_require(b, branch, "it has no branches");
    return call(b, n, branch, 1);
}

const rn_tf_operator rn_tf_control_operators[] = {
    {"Placeholder PlaceholderV2", lower_effect, .role = RN_TF_INPUT},
    {"Identity PlaceholderWithDefault StopGradient PreventGradient Snapshot CheckNumerics "
     "EnsureShape GuaranteeConst DeepCopy Print ReadVariableOp",
     lower_identity, 1, .role = RN_TF_IDENTITY},
    {"IdentityN", lower_identities, 1, .role = RN_TF_LISTS},
    {"NoOp Assert PrintV2 Assign AssignVariableOp Save SaveV2 SaveSlices", lower_effect,
     .role = RN_TF_EFFECT},
    {"Switch RefSwitch", lower_switch, 2, 0, RN_TF_SWITCH, "output_false output_true"},
    {"_SwitchN", lower_switch, 2, .role = RN_TF_SWITCH},
    {"Merge", lower_merge, 1, 0, RN_TF_MERGE, "output"},
    {"Enter", lower_identity, 1, .role = RN_TF_ENTER},
    {"Exit", lower_identity, 1, .role = RN_TF_EXIT},
    {"NextIteration", lower_identity, 1, .role = RN_TF_NEXT_ITERATION},
    {"LoopCond", lower_identity, 1, .role = RN_TF_LOOP_CONDITION},
    {"PartitionedCall StatefulPartitionedCall", lower_call, .role = RN_TF_LISTS},
    {"If StatelessIf", lower_if, 1, .role = RN_TF_LISTS},
    {"Case StatelessCase", lower_case, 1, .role = RN_TF_LISTS},
    {"While StatelessWhile", rn_tf_while, 1, .role = RN_TF_LISTS},
    {0},
};
