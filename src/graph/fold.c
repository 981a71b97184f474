/* fold.c: lazy evaluation of constants. */
#include "graph/fold.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/table.h"
#include "graph/walk.h"

/* One value that an evaluation touches. */
typedef struct item {
    const rn_value *value;
    const void *data;
    void *owned;
    struct item *viewed; /* whose memory `data` is, if the value is a view */
    int readers;         /* that are still to come; the memory goes with the last */
    struct item *next;   /* in dependency order */
} item;

typedef struct {
    rn_arena scratch;
    rn_table items; /* by the address of the value */
    item *first, *last;
    const rn_limits *limits;
} evaluation;

static item *item_of(const evaluation *e, const rn_value *value)
{
    return rn_table_get(&e->items, &value, sizeof value);
}

static item *add_item(evaluation *e, const rn_value *value)
{
    item *added = RN_ARENA_NEW(&e->scratch, item, 1);
    if (!added)
        return NULL;
    added->value = value;
    if (rn_table_put(&e->items, &added->value, sizeof added->value, added) != RN_OK)
        return NULL;
    *(e->last ? &e->last->next : &e->first) = added;
    e->last = added;
    return added;
}

static bool is_listed(void *context, const rn_value *value)
{
    return value->data || item_of(context, value);
}

static rn_status add_reader(evaluation *e, const rn_value *value)
{
    item *read = item_of(e, value);
    if (!read && !(read = add_item(e, value))) /* one that has its data already */
        return RN_ERR_MEMORY;
    read->readers++;
    return RN_OK;
}

static rn_status list_node(void *context, rn_value *value)
{
    const rn_node *node = value->producer;
    for (int i = 0; i < node->in_count; i++)
        if (node->in[i])
            RN_TRY(add_reader(context, node->in[i]));
    for (int i = 0; i < node->out_count; i++)
        if (!node->out[i]->data && !add_item(context, node->out[i]))
            return RN_ERR_MEMORY;
    return RN_OK;
}

static rn_status list_items(evaluation *e, const rn_value *root)
{
    RN_TRY(rn_walk(root, &(rn_visitor){is_listed, list_node, e}, &e->scratch));
    return add_reader(e, root);
}

static void end_evaluation(evaluation *e)
{
    for (item *each = e->first; each; each = each->next)
        free(each->owned);
    rn_table_free(&e->items);
    rn_arena_free(&e->scratch);
}

static void drop_reader(item *read)
{
    for (; read && --read->readers == 0; read = read->viewed) {
        free(read->owned);
        read->owned = NULL;
    }
}

static bool is_aligned(const void *data, rn_type type)
{
    return (uintptr_t)data % rn_type_size(type) == 0;
}

static rn_status allocate(item *target)
{
    target->data = target->owned = rn_alloc_aligned((size_t)rn_byte_size(target->value));
    return target->owned ? RN_OK : RN_ERR_MEMORY;
}

/* Gives `target` the bytes at `data`: in place if they are aligned for its type. */
static rn_status adopt(item *target, const void *data)
{
    target->data = data;
    if (is_aligned(data, target->value->type))
        return RN_OK;
    RN_TRY(allocate(target));
    memcpy(target->owned, data, (size_t)rn_byte_size(target->value));
    return RN_OK;
}

static rn_status call_reference(const rn_node *node, const void **in, void **out)
{
    if (!rn_node_has_work(node))
        return RN_OK;
    void *scratch = NULL;
    if (node->op->scratch_bytes && !(scratch = rn_alloc_aligned(node->op->scratch_bytes(node))))
        return RN_ERR_MEMORY;
    rn_status status = node->op->reference(node, &(rn_call){in, out, scratch});
    free(scratch);
    return status;
}

static rn_status compute(evaluation *e, const rn_node *node)
{
    const void **in = RN_ARENA_NEW(&e->scratch, const void *, (size_t)node->in_count);
    if (!in)
        return RN_ERR_MEMORY;
    for (int i = 0; i < node->in_count; i++)
        in[i] = node->in[i] ? item_of(e, node->in[i])->data : NULL;

    void *out[RN_MAX_OUTPUTS];
    for (int i = 0; i < node->out_count; i++) {
        const rn_value *value = node->out[i];
        if (value->data) { /* known already, but the kernel writes it all the same */
            out[i] = rn_arena_alloc(&e->scratch, 1, (size_t)rn_byte_size(value));
        } else {
            item *target = item_of(e, value);
            out[i] = allocate(target) == RN_OK ? target->owned : NULL;
        }
        if (!out[i])
            return RN_ERR_MEMORY;
    }
    RN_TRY(call_reference(node, in, out));

    for (int i = 0; i < node->in_count; i++)
        if (node->in[i])
            drop_reader(item_of(e, node->in[i]));
    return RN_OK;
}

static rn_status evaluate(evaluation *e, item *target)
{
    const rn_node *node = target->value->producer;
    if (target->data) /* made along with a sibling */
        return RN_OK;
    if (target->value->data)
        return adopt(target, target->value->data);
    if (!node->op->is_view)
        return compute(e, node);
    target->viewed = item_of(e, node->in[0]);
    return adopt(target, target->viewed->data);
}

static rn_status check_size(const evaluation *e)
{
    double bytes = 0;
    for (const item *each = e->first; each; each = each->next) {
        const rn_node *node = each->value->producer;
        if (each->value->data || node->op->is_view)
            continue;
        RN_TRY(rn_node_check_work(e->limits, node));
        bytes += (double)rn_byte_size(each->value) +
                 (node->op->scratch_bytes ? (double)node->op->scratch_bytes(node) : 0);
    }
    return rn_limit_check_derived(e->limits, RN_LIMIT_MEMORY, bytes, "computing a constant takes");
}

static rn_status fold(evaluation *e, const rn_value *value, rn_folded *out)
{
    RN_TRY(list_items(e, value));
    RN_TRY(check_size(e));
    for (item *each = e->first; each; each = each->next)
        RN_TRY(evaluate(e, each));

    item *owner = item_of(e, value);
    out->data = owner->data;
    while (!owner->owned && owner->viewed)
        owner = owner->viewed;
    out->owned = owner->owned;
    owner->owned = NULL;
    return RN_OK;
}

rn_status rn_fold(const rn_limits *limits, const rn_value *value, rn_folded *out)
{
    *out = (rn_folded){0};
    if (value->data && is_aligned(value->data, value->type)) {
        out->data = value->data;
        return RN_OK;
    }
    evaluation e = {.limits = limits};
    rn_status status = fold(&e, value, out);
    end_evaluation(&e);
    return status;
}

void rn_folded_free(rn_folded *folded)
{
    free(folded->owned);
    *folded = (rn_folded){0};
}

rn_status rn_fold_keep(rn_graph *graph, rn_value *value, const void **data)
{
    *data = value->data;
    if (value->data && is_aligned(value->data, value->type))
        return RN_OK;
    rn_folded folded = {.data = value->data}; /* stored data only needs the copy below */
    if (!value->data)
        RN_TRY(rn_fold(graph->arena.limits, value, &folded));

    *data = rn_arena_copy(&graph->arena, folded.data, (size_t)rn_byte_size(value));
    rn_folded_free(&folded);
    if (!*data)
        return RN_ERR_MEMORY;
    value->data = *data;
    value->borrowed = value->mapped = false;
    return RN_OK;
}

void rn_fold_release_sources(const rn_value *value)
{
    evaluation e = {0};
    if (list_items(&e, value) == RN_OK)
        for (const item *each = e.first; each; each = each->next)
            if (each->value->mapped)
                rn_file_release_pages(
                    (rn_bytes){each->value->data, (size_t)rn_byte_size(each->value)});
    end_evaluation(&e);
}

static bool has_key(void *context, const rn_value *value)
{
    (void)context;
    return value->has_key;
}

static rn_status make_key(void *context, rn_value *value)
{
    const rn_node *node = value->producer;
    rn_hash key = {0};
    if (node) {
        rn_text *recipe = context;
        rn_text_clear(recipe);
        rn_node_describe(node, recipe);
        RN_TRY(rn_text_status(recipe));
        rn_hash_add(&key, recipe->data, recipe->length);
        for (int i = 0; i < node->in_count; i++)
            rn_hash_add(&key, node->in[i] ? &node->in[i]->key : NULL, node->in[i] ? sizeof key : 0);
        for (int i = 0; i < node->out_count; i++)
            rn_hash_add_int(&key, node->out[i] == value);
    } else {
        rn_hash_add(&key, value->data, (size_t)rn_byte_size(value));
    }
    rn_hash_add_form(&key, value);
    value->key = key;
    value->has_key = true;
    return RN_OK;
}

rn_status rn_fold_key(rn_value *value, rn_hash *key)
{
    rn_arena scratch = {0};
    rn_text recipe = {0};
    rn_status status = rn_walk(value, &(rn_visitor){has_key, make_key, &recipe}, &scratch);
    rn_text_free(&recipe);
    rn_arena_free(&scratch);
    *key = value->key;
    return status;
}
