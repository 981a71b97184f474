/* drivers.h: the operators that have a fast step.
 *
 * A driver returns false, having drafted nothing, to leave its node to the reference kernel. It is
 * never given empty inputs. Those that compute are only given types that rn_cpu_can_compute
 * accepts. */
#ifndef RN_CPU_DRIVERS_H
#define RN_CPU_DRIVERS_H

#include "cpu/draft.h"

typedef bool rn_cpu_driver(rn_cpu_draft *d);

/* A driver only plans, so it is compiled for size. The phases that it hands over are not. */
#define RN_CPU_DRIVER __attribute__((cold)) rn_cpu_driver

RN_CPU_DRIVER rn_cpu_concat, rn_cpu_copy, rn_cpu_gather, rn_cpu_pad, rn_cpu_resize, rn_cpu_scatter;
RN_CPU_DRIVER rn_cpu_map, rn_cpu_norm, rn_cpu_pooling, rn_cpu_reduce, rn_cpu_softmax;
RN_CPU_DRIVER rn_cpu_causal_conv, rn_cpu_gated_delta;
RN_CPU_DRIVER rn_cpu_attention, rn_cpu_cumulative, rn_cpu_fft, rn_cpu_sort;
RN_CPU_DRIVER rn_cpu_conv, rn_cpu_deconv, rn_cpu_matmul, rn_cpu_recurrent;

/* Special cases that the drivers of convolutions try first. */
RN_CPU_DRIVER rn_cpu_depthwise, rn_cpu_winograd;

/* For weights that stay narrow; tried before the general drivers of their operators. */
RN_CPU_DRIVER rn_cpu_strip_gather, rn_cpu_strip_matmul;

/* For a map or a gather from bytes to bytes; likewise tried first. */
RN_CPU_DRIVER rn_cpu_byte_table;

/* The `run` of a gather or scatter whose operand 1 holds the indices. It checks them first, since a
 * phase cannot fail. */
rn_status rn_cpu_run_indexed(const rn_step *step, rn_queue *queue);

#endif
