/* table.h: compiles every kernel for the including file's vectors, into the table ISA_TABLE. */
#ifndef RN_CPU_KERNELS_TABLE_H
#define RN_CPU_KERNELS_TABLE_H

#include "cpu/kernels/attend.h"
#include "cpu/kernels/cells.h"
#include "cpu/kernels/delta.h"
#include "cpu/kernels/depthwise.h"
#include "cpu/kernels/extremes.h"
#include "cpu/kernels/gemm.h"
#include "cpu/kernels/grouped.h"
#include "cpu/kernels/lanewise.h"
#include "cpu/kernels/normalize.h"
#include "cpu/kernels/strips.h"
#include "cpu/kernels/winograd.h"

const rn_cpu_kernels ISA_TABLE = {
    .name = ISA_NAME,
#ifdef NARROWER_TABLE
    .narrower = &NARROWER_TABLE,
#endif
    .lanes = LANES,
    .tile_rows = TILE_ROWS,
    .panel_columns = PANEL_COLUMNS,
#ifdef MULTIPLIES_BY_LANE
    .splits_pairs = true,
#endif
#ifdef ROW_BYTES
    .row_bytes = ROW_BYTES,
    .gemm = {gemm_FLOAT, [RN_WORDS_BYTES] = gemm_BYTES},
#else
    .gemm = {gemm_FLOAT, gemm_PAIRS},
#endif
    .thin_gemm = thin_gemm,
    .grouped_gemm = grouped_gemm,
    .depthwise = depthwise,
    .direct_depthwise = direct_depthwise,
    .winograd_input = {winograd_input_2, winograd_input_4},
    .winograd_output = {winograd_output_2, winograd_output_4},
    .requantize = requantize,
    .strip_prepare = strip_prepare,
    .strip_product = strip_product,
    .strip_expand = strip_expand,
    .strips_take_int8 = FAVOUR_SPEED,
    .convert = {[RN_I8][RN_U8] = convert_bytes,
                [RN_U8][RN_I8] = convert_bytes,
                FOR_EACH_CONVERSION(CONVERSION_ENTRY)},
    .transpose = transpose,
    .lanewise = {{FOR_EACH_FLOAT_OP(FLOAT_OP_ENTRY)},
                 {[RN_EXPR_RESCALE] = rescale, FOR_EACH_INTEGER_OP(INTEGER_OP_ENTRY)}},
    .look_up = look_up,
    .fold_columns = {{float_sum_columns, float_min_columns, float_max_columns},
                     {integer_sum_columns, integer_min_columns, integer_max_columns}},
    .fold_row = {{float_sum_row, float_min_row, float_max_row},
                 {integer_sum_row, integer_min_row, integer_max_row}},
    .row_extremes = row_extremes,
    .column_extremes = column_extremes,
    .blend = blend,
    .softmax_rows = softmax_rows,
    .softmax_columns = softmax_columns,
    .norm_rows = norm_rows,
    .norm_columns = norm_columns,
    .attend_lanes = attend_lanes,
    .rows_to_panel = rows_to_panel,
    .panel_to_rows = panel_to_rows,
    .attend_one = attend_one,
    .lstm = lstm,
    .gru = gru,
    .rnn_tanh = rnn_tanh,
    .rnn_relu = rnn_relu,
    .gru_reset = gru_reset,
    .delta_token = delta_token,
    .delta = delta,
    .weigh_taps = weigh_taps,
};

#endif
