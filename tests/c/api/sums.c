#include "api/sums.h"

#include "api/onnx_writer.h"

rn_session *new_sum_session(rn_device *device)
{
    rn_model *model;
    rn_session *session;
    expect_ok(load_accumulator(NULL, &model));
    expect_ok(rn_session_new(model, device, NULL, &session));
    rn_model_free(model);
    return session;
}

rn_tensor sum_tensor(rn_memory memory, void *handle)
{
    static const int64_t shape[] = {SUM_LENGTH};
    return (rn_tensor){sizeof(rn_tensor), RN_F32, 1, shape, .memory = memory, .handle = handle};
}

void bind_sum(rn_session *session, void *terms, void *sums)
{
    rn_tensor input = sum_tensor(RN_MEMORY_DEVICE, terms),
              output = sum_tensor(RN_MEMORY_DEVICE, sums);
    expect_ok(rn_session_set_input(session, 0, &input));
    expect_ok(rn_session_set_input(session, 1, &input));
    expect_ok(rn_session_bind_output(session, 0, &output));
}

static float term(int index, int round)
{
    return (float)(index % 1001 + round);
}

void write_terms(float *terms, int round)
{
    for (int i = 0; i < SUM_LENGTH; i++)
        terms[i] = term(i, round);
}

void check_sums(const float *sums, int round)
{
    for (int i = 0; i < SUM_LENGTH; i++) {
        if (sums[i] != term(i, round) + term(SUM_LENGTH - 1 - i, round))
            fail_msg("sum %d of round %d is %g", i, round, sums[i]);
    }
}

void sum_mapped(rn_session *session, void *terms, void *sums, int round)
{
    rn_device *device = rn_session_device(session);
    void *address;
    expect_ok(rn_buffer_map(device, terms, RN_MAP_WRITE, &address));
    write_terms(address, round);
    expect_ok(rn_buffer_unmap(device, terms, address));

    bind_sum(session, terms, sums);
    expect_ok(rn_session_run(session));

    expect_ok(rn_buffer_map(device, sums, RN_MAP_READ, &address));
    check_sums(address, round);
    expect_ok(rn_buffer_unmap(device, sums, address));
}
