/* probe.c: lowers a model at chosen lengths, and pairs the results. */
#include "stream/probe.h"

#include <assert.h>
#include <stdlib.h>

#include "graph/edit.h"
#include "stream/edges.h"
#include "stream/scan.h"

typedef struct {
    rn_lowering lowering; /* first, so that a builder leads back here */
    const rn_source *source;
    const int64_t *lengths;
} probe;

static const void *refuse_to_read(rn_builder *b, rn_value *value)
{
    (void)value;
    rn_refuse(b, "a shape or a branch depends on the data, which cannot stream");
}

static void lower(rn_builder *b, void *context)
{
    probe *p = context;
    const rn_source_graph *main = &p->source->model->main;
    rn_lowering_start(&p->lowering);
    rn_value **in = RN_NEW(b, rn_value *, main->input_count);
    for (int i = 0; i < main->input_count; i++) {
        rn_feed feed = p->source->feeds[i];
        if (feed.axis >= 0)
            feed.shape.dims[feed.axis] = p->lengths[i];
        bool is_fed = feed.type != RN_TYPE_UNKNOWN;
        in[i] =
            rn_input(b, is_fed ? feed.type : RN_U8,
                     is_fed ? rn_check_shape(b, feed.shape.dims, feed.shape.rank) : RN_SHAPE(0));
    }
    b->graph->outputs = RN_NEW(b, rn_value *, main->output_count);
    b->graph->output_count = main->output_count;
    rn_lower_graph(b, main, in, b->graph->outputs);
    for (int i = 0; i < main->output_count; i++)
        if (rn_is_sequence(b->graph->outputs[i]) || rn_is_nothing(b->graph->outputs[i]))
            rn_refuse(b, "output '%s' is not a tensor",
                      p->source->model->values[main->outputs[i]].port.name);
    rn_find_edge_pads(b);
    rn_graph_tidy(b);
}

rn_status rn_probe_lower(const rn_source *source, const int64_t *lengths, rn_graph *graph)
{
    graph->is_probe = true;
    probe p = {.lowering = {.b = {.graph = graph, .resolve = refuse_to_read},
                            .model = source->model,
                            .repeat = rn_scan_stand_in},
               .source = source,
               .lengths = lengths};
    return rn_build(&p.lowering.b, lower, &p);
}

/* ---- The rates of several inputs ---- */

/* How many times as fast as another an input may run: small numbers, and the usual hops of sound.
 */
static const int ratios[] = {2,   3,   4,   5,   6,   7,   8,   9,   10,  12,
                             16,  20,  24,  32,  40,  48,  64,  80,  100, 120,
                             128, 160, 200, 240, 256, 300, 320, 441, 480, 512};

#define LOWERED INT32_MAX

static int progress_at(const rn_source *source, const int64_t *spacing, int64_t *lengths)
{
    for (int i = 0; i < source->model->main.input_count; i++)
        lengths[i] = 2 * spacing[i];
    rn_graph graph = {0};
    int progress = rn_probe_lower(source, lengths, &graph) == RN_OK ? LOWERED : graph.node_count;
    rn_graph_free(&graph);
    return progress;
}

/* Speeds up input `which`, or if `others` all the rest; a negative `ratio` undoes that. */
static void speed_up(const rn_source *source, int64_t *spacing, int which, bool others, int ratio)
{
    for (int i = 0; i < source->model->main.input_count; i++)
        if ((i == which) != others)
            spacing[i] = ratio > 0 ? spacing[i] * ratio : spacing[i] / -ratio;
}

/* Makes the first change to one input's rate that takes lowering further, and returns how far. */
static int improve(const rn_source *source, int64_t *spacing, int64_t *lengths, int progress)
{
    for (size_t r = 0; r < RN_COUNT_OF(ratios); r++) {
        for (int i = 0; i < 2 * source->model->main.input_count; i++) {
            if (source->feeds[i / 2].axis < 0)
                continue;
            speed_up(source, spacing, i / 2, i % 2, ratios[r]);
            int now = progress_at(source, spacing, lengths);
            if (now > progress)
                return now;
            speed_up(source, spacing, i / 2, i % 2, -ratios[r]);
        }
    }
    return progress;
}

static int64_t declared_length(const rn_feed *feed)
{
    return feed->axis < 0 ? 0 : feed->shape.dims[feed->axis];
}

rn_status rn_probe_spacing(const rn_source *source, int64_t base, int64_t *spacing)
{
    int count = source->model->main.input_count, streamed = 0, declared = 0;
    int64_t divisor = 0;
    for (int i = 0; i < count; i++) {
        streamed += source->feeds[i].axis >= 0;
        declared += declared_length(&source->feeds[i]) > 0;
        divisor = rn_gcd(divisor, rn_max_i64(declared_length(&source->feeds[i]), 0));
    }
    assert(declared < streamed || divisor > 0); /* some input is streamed */
    for (int i = 0; i < count; i++)
        spacing[i] =
            declared < streamed ? base : declared_length(&source->feeds[i]) / divisor * base;
    if (streamed == 1 || declared == streamed)
        return RN_OK;

    int64_t *lengths = calloc((size_t)count, sizeof *lengths);
    if (!lengths)
        return rn_out_of_memory();
    int progress = progress_at(source, spacing, lengths);
    for (int round = 1; round < streamed && progress < LOWERED; round++)
        progress = improve(source, spacing, lengths, progress);
    free(lengths);
    return RN_OK;
}

/* ---- Pairing ---- */

static bool pair_values(rn_value *const *values, rn_value *const *others, int count,
                        rn_value **twins)
{
    for (int i = 0; i < count; i++) {
        const rn_value *value = values[i], *other = others[i];
        if (!value || !other) {
            if (value != other)
                return false;
            continue;
        }
        if (value->type != other->type || value->shape.rank != other->shape.rank ||
            value->constant != other->constant || (twins[value->id] && twins[value->id] != other))
            return false;
        twins[value->id] = others[i];
    }
    return true;
}

rn_status rn_probe_pair(const rn_graph *graph, const rn_graph *other, rn_value **twins)
{
    pair_values(graph->inputs, other->inputs, graph->input_count, twins);
    for (int i = 0; i < graph->node_count; i++) {
        const rn_node *node = graph->nodes[i],
                      *twin = i < other->node_count ? other->nodes[i] : NULL;
        if (!twin || node->op != twin->op || node->in_count != twin->in_count ||
            node->out_count != twin->out_count ||
            !pair_values(node->in, twin->in, node->in_count, twins) ||
            !pair_values(node->out, twin->out, node->out_count, twins))
            return rn_fail(RN_ERR_UNSUPPORTED, "node '%s' does other work at other lengths",
                           node->name);
    }
    if (!pair_values(graph->outputs, other->outputs, graph->output_count, twins))
        return rn_fail(RN_ERR_UNSUPPORTED, "the model does other work at other lengths");
    return RN_OK;
}
