/* plan.c: reports a plan, step by step, and what a stream keeps. */
#include "formats/bytes.h"
#include "job.h"
#include "print.h"

#define MEBIBYTE (1024.0 * 1024.0)

enum { MAX_NAME = 64 }; /* converters join the names of all the nodes that they fuse */

typedef struct {
    int op, device, kernel;
} column_widths;

static void print_step(const rn_step_info *step, const column_widths *widths, double all_seconds)
{
    print_column(step->op, widths->op);
    print_column(step->device, widths->device);
    print_column(step->kernel, widths->kernel);
    if (all_seconds > 0) {
        double per_nanosecond = step->seconds > 0 ? 1e-9 / step->seconds : 0;
        printf("%9.1f %5.1f%% %8.1f %7.1f  ", step->seconds * 1e6,
               100 * step->seconds / all_seconds, step->flops * per_nanosecond,
               step->bytes * per_nanosecond);
    }
    rn_bytes name = bytes_of(step->name);
    print_escaped(stdout, bytes_slice(name, 0, name.size < MAX_NAME ? name.size : MAX_NAME));
    fputs(name.size > MAX_NAME ? "..." : "", stdout);
    if (step->fallback) {
        printf("  (fallback: ");
        print_text(step->fallback);
        putchar(')');
    }
    putchar('\n');
}

void plan_print(const rn_plan_info *plan)
{
    column_widths widths = {widen_column(0, "op"), widen_column(0, "device"),
                            widen_column(0, "kernel")};
    double seconds = 0, flops = 0;
    for (size_t i = 0; i < plan->step_count; i++) {
        const rn_step_info *step = plan->steps[i];
        widths = (column_widths){widen_column(widths.op, step->op),
                                 widen_column(widths.device, step->device),
                                 widen_column(widths.kernel, step->kernel)};
        seconds += step->seconds;
        flops += step->flops;
    }
    printf("plan    %zu steps, %.3g GFLOP, %.2f MiB of arena, %.2f MiB of packed weights, "
           "%zu kernels compiled\n",
           plan->step_count, flops * 1e-9, (double)plan->arena_bytes / MEBIBYTE,
           (double)plan->weight_bytes / MEBIBYTE, plan->kernels_compiled);

    printf("        %-*s  %-*s  %-*s  ", widths.op, "op", widths.device, "device", widths.kernel,
           "kernel");
    if (seconds > 0)
        printf("%9s %6s %8s %7s  ", "us", "share", "GFLOP/s", "GB/s");
    puts("node");
    for (size_t i = 0; i < plan->step_count; i++) {
        printf("%6zu  ", i);
        print_step(plan->steps[i], &widths, seconds);
    }
}

void plan_write_json(const rn_plan_info *plan)
{
    json_open("plan", '{');
    json_integer("arena_bytes", (int64_t)plan->arena_bytes);
    json_integer("weight_bytes", (int64_t)plan->weight_bytes);
    json_integer("kernels_compiled", (int64_t)plan->kernels_compiled);
    json_open("steps", '[');
    for (size_t i = 0; i < plan->step_count; i++) {
        const rn_step_info *step = plan->steps[i];
        json_open(NULL, '{');
        json_text("name", step->name);
        json_text("op", step->op);
        json_text("device", step->device);
        json_text("kernel", step->kernel);
        json_text("fallback", step->fallback);
        json_number("flops", step->flops);
        json_number("bytes", step->bytes);
        json_number("seconds", step->seconds);
        json_number("error", step->error);
        json_number("tolerance", step->tolerance);
        json_close('}');
    }
    json_close(']');
    json_close('}');
}

void stream_print(const rn_stream *stream, bool with_rings)
{
    const rn_stream_info *info = rn_stream_describe(stream);
    printf("stream  pulse %lld, delay %lld frames, %zu bytes of state in %zu rings\n",
           (long long)info->pulse, (long long)info->latency, info->state_bytes, info->ring_count);
    if (info->assumed_padding) {
        printf("        SAME padding is that of a length which the stride divides, first in ");
        print_text(info->assumed_padding);
        putchar('\n');
    }
    for (size_t i = 0; with_rings && i < info->ring_count; i++) {
        const rn_ring_info *ring = info->rings[i];
        printf("ring    %6lld frames %10zu bytes  %-8s ", (long long)ring->frames, ring->bytes,
               rn_type_name(ring->type));
        print_text(ring->name);
        putchar('\n');
    }
}

void stream_write_json(const rn_stream *stream)
{
    const rn_stream_info *info = rn_stream_describe(stream);
    json_open("stream", '{');
    json_integer("pulse", info->pulse);
    json_integer("latency", info->latency);
    json_integer("state_bytes", (int64_t)info->state_bytes);
    json_text("assumed_padding", info->assumed_padding);
    json_open("rings", '[');
    for (size_t i = 0; i < info->ring_count; i++) {
        json_open(NULL, '{');
        json_text("name", info->rings[i]->name);
        json_text("type", rn_type_name(info->rings[i]->type));
        json_integer("frames", info->rings[i]->frames);
        json_integer("bytes", (int64_t)info->rings[i]->bytes);
        json_close('}');
    }
    json_close(']');
    json_close('}');
}
