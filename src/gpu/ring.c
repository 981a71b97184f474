/* ring.c: declares the operands of rings, and prints what kernels/ring.clh needs to reach them. */
#include "gpu/ring.h"

#include <inttypes.h>
#include <string.h>

#include "ops/reshape.h"

enum {
    MAX_RINGS = 6,      /* of a launch; any more get steps of their own */
    SPARE_OPERANDS = 8, /* for what a variant has yet to declare */
};

static const struct {
    const char *cursors, *store, *fill;
} names[MAX_RINGS] = {
    {"cursors0", "ring0", "fill0"}, {"cursors1", "ring1", "fill1"}, {"cursors2", "ring2", "fill2"},
    {"cursors3", "ring3", "fill3"}, {"cursors4", "ring4", "fill4"}, {"cursors5", "ring5", "fill5"},
};

/* Appends `text` to the recipe's, and frees it. */
static void add_source(rn_launch *launch, rn_text *text)
{
    const char *before = launch->recipe.rings ? launch->recipe.rings : "#include \"ring.clh\"\n";
    size_t length = strlen(before);
    char *joined = rn_draft_alloc(launch->draft, length + text->length + 1);
    if (launch->status == RN_OK)
        launch->status = rn_text_status(text);
    if (joined) {
        memcpy(joined, before, length + 1);
        memcpy(joined + length, rn_text_string(text), text->length);
        launch->recipe.rings = joined;
    }
    rn_text_free(text);
}

/* Only the host writes cursors, so the compiler may take them for constants, and load each once. */
static void read_cursors(rn_launch *launch, int ring, rn_value *cursors)
{
    rn_launch_read(launch, names[ring].cursors, cursors);
    if (launch->status == RN_OK && !cursors->producer)
        launch->recipe.parameters[launch->recipe.parameter_count - 1].access = RN_ACCESS_WEIGHT;
}

static void print_arguments(rn_text *text, const int64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        rn_text_printf(text, ", %" PRId64, numbers[i]);
    rn_text_add(text, ")");
}

static void print_in_store(rn_text *text, const char *name, int ring, const rn_ring_view *view)
{
    rn_text_printf(text, "FUNCTION int %s_in_store(PARAMETERS, int i)\n{\n", name);
    for (int i = 0; i < view->copy_count; i++) {
        const rn_walk *walk = &view->walks[i];
        rn_text_printf(text, "    i = %" PRId64, view->starts[i]);
        for (int k = 0; k < walk->shape.rank; k++)
            rn_text_printf(text, " + REMAINDER(QUOTIENT(i, %" PRId64 "), %" PRId64 ") * %" PRId64,
                           rn_shape_product(&walk->shape, k + 1, walk->shape.rank),
                           walk->shape.dims[k], walk->strides[k]);
        rn_text_add(text, ";\n");
    }
    const rn_ring_read_attrs *read = view->read;
    const int64_t numbers[] = {rn_dim(view->cursors, 0),
                               rn_dim(view->store, 0),
                               view->outer,
                               view->slots,
                               view->inner,
                               read->first,
                               read->count,
                               read->stride,
                               read->taps,
                               read->dilation,
                               read->from_zero};
    rn_text_printf(text, "    return in_store(cursors%d, i", ring);
    print_arguments(text, numbers, RN_COUNT_OF(numbers));
    rn_text_add(text, ";\n}\n");
}

static bool has_rows(const rn_value *value, const rn_ring_view *view)
{
    return value->shape.rank == 0 || view->run % rn_dim(value, -1) == 0;
}

bool rn_splits_rows(const rn_value *value)
{
    rn_ring_view view;
    return rn_find_ring_view(value, &view) && !has_rows(value, &view);
}

void rn_launch_read_in_place(rn_launch *launch, const char *name, rn_value *value)
{
    rn_ring_view view;
    if (launch->ring_count == MAX_RINGS || !rn_find_ring_view(value, &view)) {
        rn_launch_read(launch, name, value);
        return;
    }
    int ring = launch->ring_count++;
    read_cursors(launch, ring, view.cursors);
    rn_launch_read(launch, name, view.store);
    if (launch->status != RN_OK)
        return;

    rn_text text = {0};
    print_in_store(&text, name, ring, &view);
    rn_text_printf(&text, "#define %s_stored %s\nWINDOW_LOADS(%s, %" PRId64 ")\n", name,
                   rn_dialect_names(view.store->type).storage, name, view.run);
    rn_text_printf(&text, "#undef %s_storage\n#define %s_storage %s_ring\n", name, name, name);
    rn_text_printf(&text, "#define load_%s_ring(p, i) %s_one(ARGUMENTS, i)\n", name, name);
    rn_text_printf(&text, "#define load4_%s_ring(p, i) %s_four(ARGUMENTS, i)\n", name, name);
    if (has_rows(value, &view))
        rn_text_printf(&text, "#define %s_has_rows\n", name);
    add_source(launch, &text);
}

/* Adds to `writes` those whose frames are the value's bytes, and returns the new count. A state's
 * write stays where it is, after all that read the old state. */
static int find_writes(const rn_value *value, const rn_node *writes[MAX_RINGS], int count)
{
    for (int i = 0; i < value->user_count && count < MAX_RINGS; i++) {
        const rn_node *user = value->users[i];
        if (user->op == &rn_op_reshape && user->out[0]->type == value->type)
            count = find_writes(user->out[0], writes, count);
        else if (user->op == &rn_op_ring_write && user->in[RN_RING_FRAMES] == value &&
                 rn_used_once(user->in[RN_RING_STORE]) && user->in[RN_RING_FILL]->constant)
            writes[count++] = user;
    }
    return count;
}

bool rn_feeds_rings(const rn_value *value)
{
    const rn_node *writes[MAX_RINGS];
    return find_writes(value, writes, 0) > 0 && rn_dialect_names(value->type).storage;
}

void rn_launch_feed_rings(rn_launch *launch, const rn_value *value)
{
    const rn_node *writes[MAX_RINGS];
    int room = (RN_GPU_MAX_OPERANDS - SPARE_OPERANDS - launch->recipe.parameter_count) / 3;
    int count = (int)rn_min_i64(find_writes(value, writes, 0),
                                rn_min_i64(room, MAX_RINGS - launch->ring_count));
    if (count <= 0)
        return;
    rn_text text = {0};
    rn_text_add(&text, "#define FED_RINGS(each)");
    for (int i = 0; i < count; i++) {
        rn_value *const *in = writes[i]->in, *store = writes[i]->out[0];
        int ring = launch->ring_count++;
        read_cursors(launch, ring, in[RN_RING_CURSORS]);
        rn_launch_read(launch, names[ring].fill, in[RN_RING_FILL]);
        rn_launch_write(launch, names[ring].store, store);
        const int64_t numbers[] = {rn_dim(store, 0), rn_dim(store, 1), rn_dim(store, 2),
                                   rn_dim(store, 3), rn_dim(in[RN_RING_FRAMES], 2)};
        rn_text_printf(&text, " each(%d", ring);
        print_arguments(&text, numbers, RN_COUNT_OF(numbers));
    }
    rn_text_add(&text, "\nRESULT_STORES()\n#undef y_storage\n#define y_storage y_ring\n");
    add_source(launch, &text);
}
