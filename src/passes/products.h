/* products.h: conv, deconv and matmul, seen alike: inputs x, weights and an optional bias, and a
 * result with its channels last. */
#ifndef RN_PASSES_PRODUCTS_H
#define RN_PASSES_PRODUCTS_H

#include "graph/builder.h"

enum { RN_PRODUCT_X, RN_PRODUCT_WEIGHTS, RN_PRODUCT_BIAS, RN_PRODUCT_INPUT_COUNT };

/* The node that makes `value` if it is one of the three and has no epilogue, else NULL. */
const rn_node *rn_product_of(const rn_value *value);

/* The axis of the weights, counted from the end (1 for the last), that the channels come from. */
int rn_channel_axis_from_end(const rn_node *product);

/* The product with `vector`, which has one element or one for each channel, added to its bias. */
rn_value *rn_add_to_bias(rn_builder *b, const rn_node *product, rn_value *vector);

#endif
