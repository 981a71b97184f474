/* recurrent.h: what the recurrent operators share: their state, and the layout of sequences. */
#ifndef RN_IMPORT_TFLITE_RECURRENT_H
#define RN_IMPORT_TFLITE_RECURRENT_H

#include "import/tflite/operators.h"

/* ---- State, in inputs that are variable tensors ---- */

/* A variable that has not been written takes any shape, so that the batch can differ from the
 * file's. */
rn_value *rn_tfl_load_state(rn_builder *b, const rn_tfl_node *n, int input, rn_shape shape);
void rn_tfl_save_state(rn_builder *b, const rn_tfl_node *n, int input, rn_value *state);

/* ---- Sequences ---- */

/* The variant of a recurrent operator. */
enum { RN_TFL_ONE_STEP, RN_TFL_ONE_WAY, RN_TFL_BOTH_WAYS };

/* One direction of a layer. Its operands are [T, B, features]; `extra` may be NULL. */
typedef struct {
    bool backward;
    rn_value *x, *extra;
} rn_tfl_pass;

/* Returns the outputs [T, B, units], and saves the state. */
typedef rn_value *rn_tfl_pass_lowering(rn_builder *b, const rn_tfl_node *n,
                                       const rn_tfl_pass *pass);

/* Lowers a node of any variant. A layer with two directions may have a second sequence as input
 * `extra_input`: both add it in if there are `extra_weights`, else the backward one reads it in
 * place of the first. */
rn_value *rn_tfl_lower_layer(rn_builder *b, const rn_tfl_node *n, rn_tfl_pass_lowering *lower_pass,
                             int extra_input, int extra_weights);

/* x W^T + bias, where `bias` may be NULL. */
rn_value *rn_tfl_dense(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias);

/* Takes a step's inputs [B, features] to its outputs. */
typedef rn_value *rn_tfl_step(rn_builder *b, void *cell, rn_value *x);

/* Spells out every step, for cells that the core operator lacks, and stacks the outputs. */
rn_value *rn_tfl_unroll(rn_builder *b, rn_value *x, bool backward, rn_tfl_step *step, void *cell);

#endif
