/* expression.h: prints an expression in the kernel dialect. */
#ifndef RN_GPU_EXPRESSION_H
#define RN_GPU_EXPRESSION_H

#include "gpu/recipe.h"

/* Fails with RN_ERR_UNSUPPORTED if a term has a type that the device lacks. */
rn_status rn_expression_check(const rn_gpu_caps *caps, const rn_expr *expr);

/* The compute type of what the node's operator hands to its epilogue; RN_F32 for a map. */
rn_type rn_expression_result_type(const rn_node *node);

/* Prints statements that return the node's output. They read the node's input number k from a
 * variable `vk`, and the operator's own result from `result`. */
void rn_expression_print(const rn_node *node, rn_text *text);

void rn_expression_hash(const rn_expr *expr, rn_hash *hash);

#endif
