/* library.c: states a node as a problem for a vendor's library, and finishes its result. */
#include "gpu/variants/library.h"

#include <string.h>

#include "gpu/timing.h"
#include "gpu/variants/portable.h"
#include "ops/conv.h"
#include "ops/map.h"
#include "ops/matmul.h"

enum { X, W, BIAS };

/* ---- The problem ---- */

static bool has_library_operands(const rn_node *node)
{
    rn_type type = node->in[X]->type;
    const rn_value *tensors[] = {node->in[X], node->in[W], node->out[0]};
    for (size_t i = 0; i < RN_COUNT_OF(tensors); i++)
        if (rn_count(tensors[i]) == 0 || rn_count(tensors[i]) > INT32_MAX)
            return false;
    return (type == RN_F32 || type == RN_F16 || type == RN_BF16) &&
           (node->in[W]->type == type || node->in[W]->constant) &&
           node->expr.count + 2 <= RN_EXPR_MAX_TERMS;
}

static bool state_matmul(const rn_node *node, rn_library_matmul *out)
{
    const rn_matmul_attrs *attrs = node->attrs;
    rn_matmul_sizes sizes = rn_matmul_measure(node);
    int64_t batches = rn_shape_count(&sizes.batch);
    int64_t x_count = rn_count(node->in[X]) / (sizes.m * sizes.k);
    int64_t w_count = rn_count(node->in[W]) / (sizes.k * sizes.n);
    *out = (rn_library_matmul){
        batches,      sizes.m,     sizes.n, sizes.k, attrs->transpose_a, attrs->transpose_b,
        x_count == 1, w_count == 1};
    if (out->w_shared && !out->x_transposed) { /* the batches are only more rows */
        out->m *= batches;
        out->batches = 1;
    }
    return (out->x_shared || x_count == batches) && (out->w_shared || w_count == batches);
}

static bool state_problem(const rn_node *node, const rn_library *library, rn_library_problem *out)
{
    *out = (rn_library_problem){.type = node->in[X]->type};
    if (node->op == &rn_op_matmul)
        return !library->takes_convs && state_matmul(node, &out->matmul);

    const rn_conv_attrs *attrs = node->attrs;
    int64_t depth = rn_dim(node->in[X], -1);
    if (library->takes_convs)
        out->conv = (rn_library_conv){node->in[X]->shape, node->in[W]->shape, node->out[0]->shape,
                                      attrs->window, attrs->groups};
    else
        out->matmul = (rn_library_matmul){1, rn_count(node->in[X]) / depth, rn_dim(node->in[W], 0),
                                          depth, .w_transposed = true};
    return library->takes_convs || (attrs->groups == 1 && rn_window_is_pointwise(&attrs->window));
}

static bool is_relu(const rn_expr *expr)
{
    if (expr->count != 3 || expr->terms[2].op != RN_EXPR_MAX)
        return false;
    const rn_term *a = &expr->terms[expr->terms[2].args[0]];
    const rn_term *b = &expr->terms[expr->terms[2].args[1]];
    return a->op == RN_EXPR_RESULT && b->op == RN_EXPR_CONSTANT && b->real == 0;
}

/* Whether a call with a bias can do all of the node's work. */
static bool may_fuse(const rn_node *node)
{
    const rn_value *bias = node->in[BIAS];
    rn_type type = node->in[X]->type;
    return bias && (bias->constant || bias->type == type) && node->out[0]->type == type &&
           (node->expr.count == 0 || is_relu(&node->expr));
}

/* ---- The trial ---- */

static size_t stand_in_bytes(const rn_value *value, rn_type type)
{
    return (size_t)rn_count(value) * rn_type_size(type) + RN_STAND_IN_ALIGNMENT;
}

/* All operands are positive, so with a bias the result is too, unless the call has mixed in what y
 * held before. */
static rn_status run_trial(rn_gpu_queue *queue, const rn_node *node,
                           const rn_library_problem *problem, rn_library_call *call, rn_span *spans)
{
    const rn_driver *driver = queue->gpu->driver;
    const size_t bytes[] = {
        [RN_LIBRARY_X] = stand_in_bytes(node->in[X], problem->type),
        [RN_LIBRARY_W] = stand_in_bytes(node->in[W], problem->type),
        [RN_LIBRARY_Y] = stand_in_bytes(node->out[0], problem->type),
        [RN_LIBRARY_WORKSPACE] = call->workspace_bytes + RN_STAND_IN_ALIGNMENT,
    };
    for (int i = 0; i < (int)RN_COUNT_OF(bytes); i++)
        RN_TRY(rn_stand_in_new(queue, bytes[i], i == RN_LIBRARY_Y ? RN_FILL_NAN : RN_FILL_SMALL,
                               &spans[i].buffer));
    spans[RN_LIBRARY_BIAS] = spans[RN_LIBRARY_W];

    float first = 0;
    RN_TRY(call->library->run(queue, call, spans));
    RN_TRY(driver->download(queue, &first, spans[RN_LIBRARY_Y], rn_type_size(problem->type)));
    RN_TRY(driver->wait(queue));
    double result = rn_load_float(problem->type, &first, 0);
    return result > 0 || (result == 0 && !problem->has_bias) ? RN_OK : RN_ERR_UNSUPPORTED;
}

/* A library may refuse a problem only when it runs, and loads its kernels then, which must not
 * happen during a recording. So each call is run once here. NULL if that fails. */
static rn_library_call *tried_call(rn_draft *draft, const rn_node *node, const rn_library *library,
                                   const rn_library_problem *problem)
{
    rn_gpu_queue *queue = (rn_gpu_queue *)draft->queue;
    rn_library_call *call;
    if (library->call_new(queue, problem, &call) != RN_OK)
        return NULL;
    rn_span spans[RN_LIBRARY_BIAS + 1] = {{0}};
    rn_status status = run_trial(queue, node, problem, call, spans);
    for (int i = 0; i < RN_LIBRARY_BIAS; i++)
        if (spans[i].buffer)
            queue->gpu->driver->free(queue->gpu, spans[i].buffer);
    if (status == RN_OK)
        return call;
    library->call_free(call);
    return NULL;
}

/* ---- The steps ---- */

static rn_status run_call(const rn_step *step, rn_queue *queue)
{
    rn_library_call *call = step->state;
    return call->library->run((rn_gpu_queue *)queue, call, step->spans);
}

static void release_call(rn_step *step)
{
    rn_library_call *call = step->state;
    call->library->call_free(call);
}

static void pack_converted(const void *context, const void *const *sources, void *packed)
{
    const rn_value *const *pair = context;
    rn_convert(pair[1]->type, packed, pair[0]->type, sources[0], rn_count(pair[0]));
}

/* Reads `value` in the type of `x`. */
static void read_like(rn_draft *draft, rn_value *value, const rn_value *x)
{
    const rn_value *pair[] = {value, x};
    size_t bytes = (size_t)rn_count(value) * rn_type_size(x->type);
    if (value->type == x->type)
        rn_draft_read(draft, value);
    else
        rn_draft_packed(draft,
                        &(rn_packing){rn_type_name(x->type), {value}, bytes, pack_converted, pair});
}

static void draft_call(rn_draft *draft, const rn_node *node, rn_library_call *call, rn_value *y,
                       bool has_bias)
{
    rn_step *step = rn_draft_step(draft, call->library->name);
    step->run = run_call;
    step->release = release_call;
    step->state = call;
    rn_draft_read(draft, node->in[X]);
    read_like(draft, node->in[W], node->in[X]);
    rn_draft_write(draft, y);
    rn_draft_scratch(draft, call->workspace_bytes);
    if (has_bias)
        read_like(draft, node->in[BIAS], node->in[X]);
}

/* The node's epilogue, with sums + bias in the place of its result. `sums` is the number of an
 * input. Returns the number of terms. */
static int write_finish(const rn_node *node, int sums, rn_term *terms)
{
    int added = 0;
    rn_term result = {RN_EXPR_INPUT, RN_F32, .input = sums};
    if (node->in[BIAS]) {
        terms[added++] = result;
        terms[added++] = (rn_term){RN_EXPR_INPUT, RN_F32, .input = BIAS};
        result = (rn_term){RN_EXPR_ADD, RN_F32, {0, 1}};
    }
    terms[added] = result; /* all there is without an epilogue */
    for (int i = 0; i < node->expr.count; i++) {
        rn_term term = node->expr.terms[i];
        for (int k = 0; k < rn_expr_arity(term.op); k++)
            term.args[k] += added;
        terms[added + i] = term.op == RN_EXPR_RESULT ? result : term;
    }
    return added + (node->expr.count ? node->expr.count : 1);
}

static void draft_finish(rn_draft *draft, const rn_node *node, rn_value *sums)
{
    size_t in_bytes = (size_t)node->in_count * sizeof(rn_value *);
    rn_value **in = rn_draft_alloc(draft, in_bytes + sizeof(rn_value *));
    if (!in)
        return;
    memcpy(in, node->in, in_bytes);
    in[node->in_count] = sums;

    rn_term terms[RN_EXPR_MAX_TERMS];
    rn_node map = {&rn_op_map,
                   .in = in,
                   .in_count = node->in_count + 1,
                   .out = {node->out[0]},
                   .out_count = 1,
                   .expr = {write_finish(node, node->in_count, terms), terms}};
    rn_status status = rn_portable_map.plan(draft, &map);
    if (draft->status == RN_OK)
        draft->status = status;
}

static rn_library_call *draft_with(rn_draft *draft, const rn_node *node, const rn_library *library)
{
    rn_library_problem plain;
    if (!state_problem(node, library, &plain))
        return NULL;
    rn_library_problem fused = plain;
    fused.has_bias = true;
    fused.has_relu = node->expr.count > 0;

    rn_value *y = node->out[0];
    rn_library_call *call = may_fuse(node) ? tried_call(draft, node, library, &fused) : NULL;
    if (call) {
        draft_call(draft, node, call, y, true);
    } else if ((call = tried_call(draft, node, library, &plain))) {
        bool is_all = !node->in[BIAS] && node->expr.count == 0 && y->type == plain.type;
        rn_value *sums = is_all ? y : rn_draft_temporary(draft, plain.type, y->shape);
        draft_call(draft, node, call, sums, false);
        if (!is_all)
            draft_finish(draft, node, sums);
    }
    return call;
}

const rn_library_call *rn_library_draft(rn_draft *draft, const rn_node *node)
{
    const rn_library *const *offered = ((const rn_gpu *)draft->device)->driver->libraries;
    const rn_settings *settings = draft->settings;
    if (!offered || settings->libraries.count == 0 ||
        (node->op != &rn_op_conv && node->op != &rn_op_matmul) || !has_library_operands(node))
        return NULL;
    if (node->op == &rn_op_matmul && rn_portable_packed_matmul.suits(draft, node))
        return NULL; /* the weights would have to be expanded */
    rn_library_call *call = NULL;
    for (; *offered && !call; offered++)
        if (rn_names_contain(&settings->libraries, (*offered)->name) &&
            !rn_names_contain(&settings->exclude, (*offered)->name))
            call = draft_with(draft, node, *offered);
    return call;
}
