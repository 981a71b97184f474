/* trial.h: builds small graphs, optimises them, and checks their structure and their numbers. */
#ifndef TESTS_PASSES_TRIAL_H
#define TESTS_PASSES_TRIAL_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ops/concat.h"
#include "ops/conv.h"
#include "ops/copy.h"
#include "ops/formulas.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/norm.h"
#include "ops/pad.h"
#include "ops/pool.h"
#include "ops/quantize.h"
#include "ops/reduce.h"
#include "ops/reshape.h"
#include "ops/resize.h"
#include "ops/scatter.h"
#include "ops/softmax.h"
#include "passes/passes.h"

/* A test that gets a builder on an empty graph. */
typedef struct {
    void (*body)(rn_builder *b);
} trial;

#define TRIAL(function)                                 \
    {                                                   \
#function, trial_run, .initial_state = &(trial) \
        {                                               \
            function                                    \
        }                                               \
    }

void trial_run(void **state);

/* Runs `body` by itself, with this seed for all random numbers. */
void trial_run_seeded(void (*body)(rn_builder *b), uint64_t seed);

/* In [0, count). */
int random_below(int count);

/* Random constants: floats in [low, high), and any 8-bit integers. */
rn_value *random_floats(rn_builder *b, rn_shape shape, double low, double high);
rn_value *random_bytes(rn_builder *b, rn_type type, rn_shape shape);

#define INPUT(...) rn_input(b, RN_F32, RN_SHAPE(__VA_ARGS__))
#define WEIGHTS(...) random_floats(b, RN_SHAPE(__VA_ARGS__), -0.5, 0.5)
#define POSITIVE(...) random_floats(b, RN_SHAPE(__VA_ARGS__), 0.5, 1.5)
#define TRANSPOSE(x, ...) rn_transpose(b, x, (const int[]){__VA_ARGS__})
#define RESHAPE(x, ...) rn_reshape(b, x, RN_SHAPE(__VA_ARGS__))

rn_value *relu(rn_builder *b, rn_value *x);
rn_value *join(rn_builder *b, rn_value *x, rn_value *y, int axis);

/* A square window of stride 1 that keeps the extents, or with no padding. */
rn_window square_window(int64_t size, bool padded);

/* Channels-first layers as the ONNX importer lowers them: wrapped in transposes. The convs keep the
 * spatial extents. */
rn_value *conv_with(rn_builder *b, rn_value *x, rn_value *weights, rn_value *bias);
rn_value *conv(rn_builder *b, rn_value *x, int64_t channels, int64_t size);
rn_value *pool(rn_builder *b, rn_value *x, rn_pool_kind kind, int64_t size);
rn_value *upsample(rn_builder *b, rn_value *x); /* twice, to the nearest */

void add_output(rn_builder *b, rn_value *value);

/* Optimises the graph, and asserts that random inputs give the same outputs as before: floats
 * within `tolerance` of the largest magnitude, integers within its whole part. */
void optimize_and_compare(rn_builder *b, rn_storage storage, double tolerance);

/* Asserts which steps the graph takes. `expected` lists their operators in order, with "+" after
 * one that has an epilogue. Constants and views are no steps. */
void assert_steps(rn_builder *b, const char *expected);

/* Adds the last output, and does both of the above. */
void expect(rn_builder *b, rn_value *output, const char *steps);

/* The step at this position in that list, and the number of steps of an operator. */
const rn_node *step_at(const rn_builder *b, int position);
int count_steps(const rn_builder *b, const rn_op *op);

#endif
