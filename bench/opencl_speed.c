/* Times an OpenCL device for opencl.py, and prints what it found as JSON.
 *
 *     opencl_speed DEVICE empty COUNT             that many empty launches and one wait
 *     opencl_speed DEVICE ceiling                 the best rate of multiply-adds
 *     opencl_speed DEVICE run MODEL [tune]        a model with one float input, on the device
 *
 * The first two call the driver directly, so that none of runnel's own costs count for it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "gpu/opencl/opencl.h"

#define WARM_UP_RUNS 3
#define MIN_SAMPLES 5
#define MAX_SAMPLES 2000
#define SECONDS_PER_FIGURE 0.5

#define CEILING_SECONDS 0.02 /* of one launch: long beside its cost, short beside a watchdog */
#define CEILING_CHAINS 8

/* Each chain is independent of the others, and none can be folded. */
static const char source[] =
    "__kernel void empty(void) {}\n"
    "__kernel void chains(__global T *out, float scale, int count) {\n"
    "    T x[CHAINS], addend = out[0], total = 0;\n"
    "    for (int i = 0; i < CHAINS; i++) x[i] = addend + (float)(get_global_id(0) + i);\n"
    "    for (int k = 0; k < count; k++) {\n"
    "        _Pragma(\"unroll\") for (int i = 0; i < 8 * CHAINS; i++)\n"
    "            x[i % CHAINS] = x[i % CHAINS] * scale + addend;\n"
    "    }\n"
    "    for (int i = 0; i < CHAINS; i++) total += x[i];\n"
    "    out[1 + get_global_id(0)] = total;\n"
    "}\n";

static void check(rn_status status)
{
    if (status == RN_OK)
        return;
    fprintf(stderr, "opencl_speed: %s\n", rn_last_error());
    exit(1);
}

static int compare_seconds(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

typedef struct {
    double seconds; /* the median */
    double cores;   /* that the whole process kept busy */
} timing;

static timing time_work(void (*work)(void *), void *context)
{
    static double samples[MAX_SAMPLES];
    for (int i = 0; i < WARM_UP_RUNS; i++)
        work(context);
    size_t count = 0;
    double spent = 0;
    clock_t first_tick = clock();
    while (count < (spent < SECONDS_PER_FIGURE ? MAX_SAMPLES : MIN_SAMPLES)) {
        double start = rn_now();
        work(context);
        samples[count] = rn_now() - start;
        spent += samples[count++];
    }
    double busy = (double)(clock() - first_tick) / CLOCKS_PER_SEC;
    qsort(samples, count, sizeof samples[0], compare_seconds);
    return (timing){samples[count / 2], busy / spent};
}

/* ---- The device's limits ---- */

typedef struct {
    const rn_opencl *opencl;
    cl_kernel kernel;
    size_t threads;
    long count;
} launches;

/* Waits on an event, since not every driver's clFinish can be trusted. */
static void launch_and_wait(void *context)
{
    const launches *l = context;
    const rn_opencl_api *api = &l->opencl->api;
    cl_event last = NULL;
    for (long i = 1; i <= l->count; i++)
        check(RN_OPENCL_CALL(api, clEnqueueNDRangeKernel, l->opencl->queue, l->kernel, 1, NULL,
                             &l->threads, NULL, 0, NULL, i == l->count ? &last : NULL));
    check(RN_OPENCL_CALL(api, clFlush, l->opencl->queue));
    check(RN_OPENCL_CALL(api, clWaitForEvents, 1, &last));
    api->clReleaseEvent(last);
}

static cl_kernel build_kernel(const rn_opencl *opencl, const char *name, int lanes)
{
    char options[64];
    snprintf(options, sizeof options, "-cl-mad-enable -DCHAINS=%d -DT=float%.0d", CEILING_CHAINS,
             lanes > 1 ? lanes : 0);
    const rn_opencl_api *api = &opencl->api;
    const char *text = source;
    cl_int result;
    cl_program program = api->clCreateProgramWithSource(opencl->context, 1, &text, NULL, &result);
    check(rn_opencl_check(result, "clCreateProgramWithSource"));
    check(RN_OPENCL_CALL(api, clBuildProgram, program, 1, &opencl->id, options, NULL, NULL));
    cl_kernel kernel = api->clCreateKernel(program, name, &result);
    check(rn_opencl_check(result, "clCreateKernel"));
    return kernel;
}

static void time_empty_launches(const rn_opencl *opencl, long count)
{
    launches l = {opencl, build_kernel(opencl, "empty", 1), 1, count};
    printf("{\"seconds\": %g}\n", time_work(launch_and_wait, &l).seconds);
}

static double flops_with_lanes(const rn_opencl *opencl, int lanes)
{
    const rn_opencl_api *api = &opencl->api;
    launches l = {opencl, build_kernel(opencl, "chains", lanes),
                  8 * (size_t)opencl->gpu.caps.busy_threads, 1};
    size_t bytes = (l.threads + 1) * (size_t)lanes * sizeof(float);
    cl_int result;
    cl_mem out = api->clCreateBuffer(opencl->context, CL_MEM_READ_WRITE, bytes, NULL, &result);
    check(rn_opencl_check(result, "clCreateBuffer"));
    const float scale = 0.5F, addend[16] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
    check(RN_OPENCL_CALL(api, clEnqueueWriteBuffer, opencl->queue, out, CL_TRUE, 0, sizeof addend,
                         addend, 0, NULL, NULL));
    check(RN_OPENCL_CALL(api, clSetKernelArg, l.kernel, 0, sizeof(cl_mem), &out));
    check(RN_OPENCL_CALL(api, clSetKernelArg, l.kernel, 1, sizeof scale, &scale));

    int count = 1;
    check(RN_OPENCL_CALL(api, clSetKernelArg, l.kernel, 2, sizeof count, &count));
    launch_and_wait(&l); /* a driver may compile only now */
    for (double seconds = 0; seconds < CEILING_SECONDS;) {
        count *= 2;
        check(RN_OPENCL_CALL(api, clSetKernelArg, l.kernel, 2, sizeof count, &count));
        double start = rn_now();
        launch_and_wait(&l);
        seconds = rn_now() - start;
    }
    double flops = 2.0 * (double)l.threads * count * 8 * CEILING_CHAINS * lanes;
    return flops / time_work(launch_and_wait, &l).seconds;
}

static void time_ceiling(const rn_opencl *opencl)
{
    double best = 0;
    for (int lanes = 1; lanes <= 16; lanes *= 4) {
        double flops = flops_with_lanes(opencl, lanes);
        best = flops > best ? flops : best;
    }
    printf("{\"flops_per_second\": %g}\n", best);
}

/* ---- A model ---- */

static rn_tensor random_input(rn_device *device, const rn_port *port)
{
    size_t count = 1;
    for (int i = 0; i < port->rank; i++)
        count *= (size_t)port->shape[i];
    float *values = malloc(count * sizeof *values);
    check(values ? RN_OK : rn_out_of_memory());
    uint32_t state = 1;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525U + 1013904223U;
        values[i] = (float)(state >> 8) / (1 << 23) - 1;
    }
    rn_tensor host = {sizeof host, RN_F32, port->rank, port->shape, NULL, RN_MEMORY_HOST, values};
    rn_tensor input = host;
    input.memory = RN_MEMORY_DEVICE;
    check(rn_buffer_new(device, count * sizeof *values, &input.handle));
    check(rn_tensor_copy(device, &input, &host));
    free(values);
    return input;
}

static void run_session(void *session)
{
    check(rn_session_run(session));
}

static void time_model(rn_device *device, const char *path, bool tunes)
{
    rn_options *options;
    rn_model *model;
    rn_session *session;
    check(rn_options_new(&options));
    check(rn_options_set(options, "strict", "true"));
    check(rn_options_set(options, "tune", tunes ? "true" : "false"));
    check(rn_model_load(path, NULL, &model));
    check(rn_session_new(model, device, options, &session));
    rn_tensor input = random_input(device, rn_model_input(model, 0)), output = RN_TENSOR_INIT;
    output.memory = RN_MEMORY_DEVICE;
    check(rn_session_set_input(session, 0, &input));
    check(rn_session_bind_output(session, 0, &output));
    timing found = time_work(run_session, session);
    printf("{\"seconds\": %g, \"cores\": %g}\n", found.seconds, found.cores);
}

int main(int count, char **words)
{
    const char *what =
        count > 2 && strncmp(words[1], "opencl", strlen("opencl")) == 0 ? words[2] : "";
    bool is_empty = strcmp(what, "empty") == 0 && count == 4 && strtol(words[3], NULL, 10) > 0;
    bool is_run = strcmp(what, "run") == 0 && count > 3;
    if (!is_empty && !is_run && strcmp(what, "ceiling") != 0) {
        fputs("usage: opencl_speed opencl[:N] (empty COUNT | ceiling | run MODEL [tune])\n",
              stderr);
        return 2;
    }
    rn_device *device;
    check(rn_device_open(words[1], NULL, &device));
    if (is_empty)
        time_empty_launches((rn_opencl *)device, strtol(words[3], NULL, 10));
    else if (is_run)
        time_model(device, words[3], count > 4);
    else
        time_ceiling((rn_opencl *)device);
    return 0;
}
