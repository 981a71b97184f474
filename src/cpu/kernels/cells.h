/* cells.h: the elementwise part of one step of a recurrent cell. */
#ifndef RN_CPU_KERNELS_CELLS_H
#define RN_CPU_KERNELS_CELLS_H

#include "cpu/kernels/math.h"

INLINE vf gate_part(const rn_cell_job *job, const float *gates, int gate, size_t i)
{
    return vf_load_some(gates + gate * job->size + i, job->size - i);
}

INLINE vf gate_sum(const rn_cell_job *job, int gate, size_t i)
{
    return gate_part(job, job->p, gate, i) + gate_part(job, job->q, gate, i);
}

static void lstm(const rn_cell_job *job)
{
    enum { INPUT, FORGET, CANDIDATE, OUTPUT };
    const vf limit = vf_splat(job->cell_limit > 0 ? job->cell_limit : INFINITY);
    for (size_t i = 0; i < job->size; i += LANES) {
        vf kept = vf_sigmoid(gate_sum(job, FORGET, i)) * gate_part(job, job->cell, 0, i);
        vf cell =
            vf_fma(vf_sigmoid(gate_sum(job, INPUT, i)), vf_tanh(gate_sum(job, CANDIDATE, i)), kept);
        vf_store_some(job->cell + i, vf_clamp(cell, -limit, limit), job->size - i);
    }
    /* A loop of its own shortens the chain that each iteration waits for. */
    for (size_t i = 0; i < job->size; i += LANES) {
        vf hidden = vf_sigmoid(gate_sum(job, OUTPUT, i)) * vf_tanh(gate_part(job, job->cell, 0, i));
        vf_store_some(job->hidden + i, hidden, job->size - i);
    }
}

enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };

static void gru_reset(const rn_cell_job *job)
{
    for (size_t i = 0; i < job->size; i += LANES) {
        vf reset = vf_sigmoid(gate_sum(job, GRU_RESET, i));
        vf_store_some(job->cell + i, reset * gate_part(job, job->hidden, 0, i), job->size - i);
    }
}

static void gru(const rn_cell_job *job)
{
    for (size_t i = 0; i < job->size; i += LANES) {
        vf q = gate_part(job, job->q, GRU_CANDIDATE, i);
        if (!job->reset_applied) {
            if (job->reset_bias)
                q += gate_part(job, job->reset_bias, 0, i);
            q *= vf_sigmoid(gate_sum(job, GRU_RESET, i));
        }
        vf candidate = vf_tanh(gate_part(job, job->p, GRU_CANDIDATE, i) + q);
        vf update = vf_sigmoid(gate_sum(job, GRU_UPDATE, i));
        vf hidden = vf_fma(update, gate_part(job, job->hidden, 0, i), (1 - update) * candidate);
        vf_store_some(job->hidden + i, hidden, job->size - i);
    }
}

static void rnn_tanh(const rn_cell_job *job)
{
    for (size_t i = 0; i < job->size; i += LANES)
        vf_store_some(job->hidden + i, vf_tanh(gate_sum(job, 0, i)), job->size - i);
}

static void rnn_relu(const rn_cell_job *job)
{
    for (size_t i = 0; i < job->size; i += LANES)
        vf_store_some(job->hidden + i, vf_at_least(gate_sum(job, 0, i), vf_splat(0)),
                      job->size - i);
}

#endif
