/* scatter.c: updates rows by index. */
#include "ops/scatter.h"

#include "ops/evaluate.h"
#include "ops/rules.h"

enum { X, INDICES, UPDATES };

static const struct {
    const char *name;
    rn_expr_op op;
} kinds[] = {
    [RN_SCATTER_REPLACE] = {"replace"},      [RN_SCATTER_ADD] = {"add", RN_EXPR_ADD},
    [RN_SCATTER_MUL] = {"mul", RN_EXPR_MUL}, [RN_SCATTER_MIN] = {"min", RN_EXPR_MIN},
    [RN_SCATTER_MAX] = {"max", RN_EXPR_MAX},
};

static void infer(rn_builder *b, rn_node *node)
{
    const rn_scatter_attrs *attrs = node->attrs;
    rn_expect_inputs(b, node, 3, 3);
    const rn_value *x = node->in[X], *indices = node->in[INDICES], *updates = node->in[UPDATES];
    rn_require(b, (size_t)attrs->kind < RN_COUNT_OF(kinds), "unknown kind of scatter");
    if (attrs->kind != RN_SCATTER_REPLACE && x->type != RN_BOOL)
        rn_expect_number(b, "the input of a scatter that combines", x);
    rn_expect_rank(b, "scatter's input", x, 2);
    rn_expect_indices(b, "scatter's indices", indices);
    rn_expect_rank(b, "scatter's indices", indices, 1);
    rn_expect_type(b, "the updates", updates, x->type);
    rn_expect_shape(b, "the updates", updates, RN_SHAPE(rn_dim(indices, 0), rn_dim(x, 1)));
    rn_add_output(b, node, x->type, x->shape);
}

static void describe(const rn_node *node, rn_text *text)
{
    const rn_scatter_attrs *attrs = node->attrs;
    rn_text_add(text, kinds[attrs->kind].name);
}

static size_t scratch_bytes(const rn_node *node)
{
    const rn_scatter_attrs *attrs = node->attrs;
    return attrs->kind == RN_SCATTER_REPLACE ? 0 : rn_wide_bytes(2 * rn_dim(node->in[X], 1));
}

static void update_row(const rn_node *node, void *row, const void *update, rn_wide *scratch)
{
    const rn_scatter_attrs *attrs = node->attrs;
    rn_type type = node->out[0]->type, update_type = node->in[UPDATES]->type;
    int64_t width = rn_dim(node->out[0], 1);
    if (attrs->kind == RN_SCATTER_REPLACE) {
        rn_convert(type, row, update_type, update, width);
        return;
    }
    rn_type wide = rn_wide_type(type);
    rn_convert(wide, scratch, type, row, width);
    rn_convert(wide, scratch + width, update_type, update, width);
    rn_combine(kinds[attrs->kind].op, wide, scratch, scratch + width, width);
    rn_convert(type, row, wide, scratch, width);
}

static rn_status reference(const rn_node *node, const rn_call *call)
{
    const rn_value *out = node->out[0], *indices = node->in[INDICES];
    int64_t rows = rn_dim(out, 0), width = rn_dim(out, 1), row;
    rn_convert(out->type, call->out[0], node->in[X]->type, call->in[X], rows * width);
    for (int64_t i = 0; i < rn_dim(indices, 0); i++) {
        RN_TRY(rn_load_index(indices->type, call->in[INDICES], i, rows, &row));
        update_row(node, rn_element(out->type, call->out[0], row * width),
                   rn_element(node->in[UPDATES]->type, call->in[UPDATES], i * width),
                   call->scratch);
    }
    return RN_OK;
}

const rn_op rn_op_scatter = {
    .name = "scatter",
    .attrs_size = sizeof(rn_scatter_attrs),
    .infer = infer,
    .describe = describe,
    .reference = reference,
    .scratch_bytes = scratch_bytes,
};

rn_value *rn_scatter(rn_builder *b, rn_value *x, rn_value *indices, rn_value *updates,
                     rn_scatter_kind kind)
{
    rn_value *in[] = {x, indices, updates};
    return rn_emit(b, &rn_op_scatter, &(rn_scatter_attrs){kind}, in, 3)->out[0];
}
