/* complex.c: complex numbers, which core operators see as pairs of floats. */
#include "import/tf_common/lowerings.h"
#include "ops/concat.h"
#include "ops/copy.h"
#include "ops/fft.h"
#include "ops/map.h"
#include "ops/pad.h"
#include "ops/reshape.h"

rn_value *rn_tf_to_pairs(rn_builder *b, rn_value *z)
{
    rn_require(b, z->type == RN_C64, "the input must be complex64, not %s", rn_type_name(z->type));
    rn_shape shape = z->shape;
    rn_push_dim(b, &shape, 2);
    return rn_reinterpret(b, z, RN_F32, shape);
}

rn_value *rn_tf_from_pairs(rn_builder *b, rn_value *pairs)
{
    rn_shape shape = pairs->shape;
    shape.rank--;
    return rn_reinterpret(b, pairs, RN_C64, shape);
}

static rn_value *part(rn_builder *b, rn_value *z, int which)
{
    return rn_reshape(b, rn_slice(b, rn_tf_to_pairs(b, z), z->shape.rank, which, 1), z->shape);
}

static rn_value *pair_up(rn_builder *b, rn_value *real, rn_value *imaginary)
{
    return rn_stack(b, (rn_value *[]){real, imaginary}, 2, real->shape.rank);
}

static rn_value *pair_with_zero(rn_builder *b, rn_value *x)
{
    return pair_up(b, rn_cast(b, x, RN_F32), rn_fill(b, RN_F32, x->shape, 0));
}

rn_value *rn_tf_real_part(rn_builder *b, rn_value *z)
{
    return part(b, z, RN_TF_REAL);
}

rn_value *rn_tf_to_complex(rn_builder *b, rn_value *x)
{
    return rn_tf_from_pairs(b, pair_with_zero(b, x));
}

rn_value *rn_tf_complex_product(rn_builder *b, rn_value *z, rn_value *w)
{
    rn_value *x = part(b, z, RN_TF_REAL), *y = part(b, z, RN_TF_IMAGINARY);
    rn_value *u = part(b, w, RN_TF_REAL), *v = part(b, w, RN_TF_IMAGINARY);
    rn_value *real = rn_sub(b, rn_mul(b, x, u), rn_mul(b, y, v));
    rn_value *imaginary = rn_add(b, rn_mul(b, x, v), rn_mul(b, y, u));
    return rn_tf_from_pairs(b, pair_up(b, real, imaginary));
}

rn_value *rn_tf_part(rn_builder *b, const rn_tf_node *n)
{
    return part(b, n->in[0], n->variant);
}

rn_value *rn_tf_complex_abs(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = part(b, n->in[0], RN_TF_REAL), *y = part(b, n->in[0], RN_TF_IMAGINARY);
    return rn_unary(b, RN_EXPR_SQRT, rn_add(b, rn_mul(b, x, x), rn_mul(b, y, y)));
}

/* The last two axes are cropped or padded to the given lengths. Of the last, only the half that is
 * not redundant remains. */
rn_value *rn_tf_rfft2d(rn_builder *b, const rn_tf_node *n)
{
    rn_value *x = n->in[0];
    int rows = rn_check_axis(b, -2, x->shape.rank), columns = rows + 1;
    rn_shape lengths = rn_check_shape(b, rn_tf_read_ints(b, n->in[1], 2, "the lengths"), 2);
    rn_pad_attrs fit = {RN_PAD_CONSTANT};
    fit.after[rows] = lengths.dims[0] - rn_dim(x, rows);
    fit.after[columns] = lengths.dims[1] - rn_dim(x, columns);

    rn_value *z = rn_fft(b, pair_with_zero(b, rn_pad(b, x, &fit, NULL)), false);
    z = rn_slice(b, z, columns, 0, lengths.dims[1] / 2 + 1);
    if (lengths.dims[0] > 1)
        z = rn_move_axis(b, rn_fft(b, rn_move_axis(b, z, rows, columns), false), rows, columns);
    return rn_tf_from_pairs(b, z);
}
