/* writer.c: evaluates an expression a tile at a time, term by term. */
#include "ops/writer.h"

#include <assert.h>

#include "ops/evaluate.h"

static void *tile_of(rn_writer *writer, int term)
{
    return writer->tiles + term * writer->tile * 8;
}

void rn_writer_start(rn_writer *writer, const rn_node *node, const rn_call *call)
{
    const rn_value *out = node->out[0];
    writer->node = node;
    writer->call = call;
    writer->total = rn_count(out);
    writer->stored = writer->pending = 0;
    writer->tile = RN_WRITER_SLOTS / (node->expr.count + 1);
    writer->result_type = out->type;
    for (int t = 0; t < node->expr.count; t++) {
        const rn_term *term = &node->expr.terms[t];
        if (term->op == RN_EXPR_INPUT)
            writer->walks[t] = rn_walk_broadcast(&node->in[term->input]->shape, &out->shape);
        else if (term->op == RN_EXPR_RESULT)
            writer->result_type = term->type;
        else if (term->op == RN_EXPR_CONSTANT)
            rn_evaluate_term(term, term->type, tile_of(writer, t), NULL, writer->tile);
    }
}

/* Returns the next `count` elements of term `t`, given those of the terms before it. */
static const void *evaluate(rn_writer *writer, int t, const void *const *values, int64_t count)
{
    const rn_node *node = writer->node;
    const rn_term *term = &node->expr.terms[t];
    void *tile = tile_of(writer, t);
    if (term->op == RN_EXPR_RESULT)
        return tile_of(writer, node->expr.count);
    if (term->op == RN_EXPR_INPUT) {
        const rn_value *input = node->in[term->input];
        const void *data = writer->call->in[term->input];
        if (input->type == term->type && rn_count(input) == writer->total)
            return rn_element(input->type, data, writer->stored);
        rn_walk_read(&writer->walks[t], term->type, tile, input->type, data, writer->stored, count);
    } else if (term->op != RN_EXPR_CONSTANT) {
        const void *args[3] = {0};
        for (int i = 0; i < rn_expr_arity(term->op); i++)
            args[i] = values[term->args[i]];
        rn_evaluate_term(term, node->expr.terms[term->args[0]].type, tile, args, count);
    }
    return tile;
}

static void store(rn_writer *writer, rn_type type, const void *values, int64_t count)
{
    rn_type out_type = writer->node->out[0]->type;
    void *out = rn_element(out_type, writer->call->out[0], writer->stored);
    rn_convert(out_type, out, type, values, count);
    writer->stored += count;
}

static void store_tile(rn_writer *writer, int64_t count)
{
    const rn_expr *expr = &writer->node->expr;
    const void *values[RN_EXPR_MAX_TERMS] = {0};
    for (int t = 0; t < expr->count; t++)
        values[t] = evaluate(writer, t, values, count);
    store(writer, expr->terms[expr->count - 1].type, values[expr->count - 1], count);
}

void rn_writer_put(rn_writer *writer, rn_type type, const void *results, int64_t count)
{
    assert(writer->stored + writer->pending + count <= writer->total);
    if (writer->node->expr.count == 0) {
        store(writer, type, results, count);
        return;
    }
    void *tile = tile_of(writer, writer->node->expr.count);
    for (int64_t done = 0; done < count;) {
        int64_t length = rn_min_i64(count - done, writer->tile - writer->pending);
        rn_convert(writer->result_type, rn_element(writer->result_type, tile, writer->pending),
                   type, rn_element(type, results, done), length);
        done += length;
        writer->pending += length;
        if (writer->pending == writer->tile || writer->stored + writer->pending == writer->total) {
            store_tile(writer, writer->pending);
            writer->pending = 0;
        }
    }
}

void rn_write_expression(const rn_node *node, const rn_call *call)
{
    rn_writer writer;
    rn_writer_start(&writer, node, call);
    while (writer.stored < writer.total)
        store_tile(&writer, rn_min_i64(writer.tile, writer.total - writer.stored));
}
