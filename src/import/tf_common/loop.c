/* loop.c: while loops. */
#include "import/tf_common/lowerings.h"

const rn_source_graph *rn_tf_subgraph(rn_builder *b, const rn_source_node *node, const char *name,
                                      int input_count, int output_count)
{
    const rn_source_graph *graph = rn_attr_required(b, node, name, RN_ATTR_GRAPH)->graph;
    rn_require(b, graph->input_count == input_count && graph->output_count == output_count,
               "subgraph '%s' has %d inputs and %d outputs, not %d and %d", name,
               graph->input_count, graph->output_count, input_count, output_count);
    return graph;
}

/* A loop threads everything through its body, weights included. What the body hands back
 * untouched is invariant, and so stays a constant if it was one.
 *
 * It has the subgraphs "cond" and "body", or one "frame" that is both. A frame takes the operands
 * twice, for its condition and for its body, and gives the body's results and then the condition.
 */
typedef struct {
    const rn_source_graph *condition, *body; /* the same, if a frame */
    bool is_frame;
    int count, carried_count;
    int *places; /* of each operand among the carried, and then the invariant, values */
} while_loop;

static while_loop read_while(rn_builder *b, const rn_source_node *node)
{
    int count = node->output_count;
    while_loop w = {.is_frame = rn_attr_find(node, "frame"), count, 0, RN_NEW(b, int, count)};
    if (w.is_frame) {
        w.condition = w.body = rn_tf_subgraph(b, node, "frame", 2 * count, count + 1);
    } else {
        w.condition = rn_tf_subgraph(b, node, "cond", count, 1);
        w.body = rn_tf_subgraph(b, node, "body", count, count);
    }
    int invariant_count = 0;
    for (int i = 0; i < count; i++) {
        bool invariant = w.body->inputs[w.is_frame ? count + i : i] == w.body->outputs[i];
        w.places[i] = invariant ? count - ++invariant_count : w.carried_count++;
    }
    return w;
}

/* Returns the results of the body, or else the condition alone. The part of a frame that is not
 * wanted is fed absent values, and so leaves no nodes. */
static rn_value **build_part(rn_builder *b, const while_loop *w, bool body,
                             rn_value *const *operands)
{
    rn_value **in = RN_NEW(b, rn_value *, 2 * (int64_t)w->count);
    rn_value **out = RN_NEW(b, rn_value *, w->count + 1);
    for (int i = 0; i < w->count; i++) {
        in[i] = operands[i];
        in[w->count + i] = body || !w->is_frame ? operands[i] : rn_nothing(b);
    }
    rn_lower_graph(b, body ? w->body : w->condition, in, out);
    return w->is_frame && !body ? out + w->count : out;
}

static void make_trip(rn_builder *b, const rn_source_node *node, rn_value *index,
                      rn_value *const *in, rn_value **out)
{
    (void)index;
    while_loop w = read_while(b, node);
    rn_value **before = RN_NEW(b, rn_value *, w.count);
    for (int i = 0; i < w.count; i++)
        before[i] = in[w.places[i]];
    rn_value **after = build_part(b, &w, true, before);
    out[0] = *build_part(b, &w, false, after);
    for (int i = 0; i < w.count; i++)
        if (w.places[i] < w.carried_count)
            out[1 + w.places[i]] = after[i];
}

rn_value *rn_tf_while(rn_builder *b, const rn_tf_node *n)
{
    while_loop w = read_while(b, n->source);
    rn_require(b, n->count == w.count, "a loop of %d inputs cannot have %d outputs", n->count,
               w.count);
    rn_value **in = RN_NEW(b, rn_value *, w.count), **out = RN_NEW(b, rn_value *, w.count);
    for (int i = 0; i < w.count; i++)
        in[w.places[i]] = n->in[i];
    rn_loop loop = {n->source, make_trip, .in = in, .carried_count = w.carried_count,
                    .invariant_count = w.count - w.carried_count};
    loop.enter = *build_part(b, &w, false, n->in);
    rn_lower_loop(b, &loop, out);
    for (int i = 0; i < w.count; i++)
        n->out[i] = w.places[i] < w.carried_count ? out[w.places[i]] : n->in[i];
    return n->out[0];
}
