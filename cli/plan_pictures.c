/* plan_pictures.c: a plan for other programs to show. */
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier): for open_memstream
#include <stdlib.h>
#include <string.h>

#include "formats/save.h"
#include "job.h"
#include "print.h"

static const char *colour_of(const rn_step_info *step)
{
    if (step->fallback)
        return "lightsalmon";
    if (strcmp(step->op, "transfer") == 0)
        return "lightgrey";
    bool is_host = strcmp(step->device, "cpu") == 0 || strcmp(step->device, "reference") == 0;
    return is_host ? "lightblue" : "palegreen";
}

/* A line of a label, with nothing that could end it or drive a terminal. */
static void print_label_line(const char *text)
{
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            putchar('\\');
        putchar(*text >= ' ' && *text <= '~' ? *text : '?');
    }
    fputs("\\n", stdout);
}

void plan_draw(const rn_plan_info *plan)
{
    puts("digraph plan {\n    node [shape=box, style=filled];");
    for (size_t i = 0; i < plan->step_count; i++) {
        const rn_step_info *step = plan->steps[i];
        printf("    %zu [fillcolor=%s, label=\"", i, colour_of(step));
        print_label_line(step->name);
        printf("%s: %s on %s\"];\n", step->op, step->kernel, step->device);
        for (size_t k = 0; k < step->source_count; k++) {
            size_t source = i;
            while (source > 0 && plan->steps[source] != step->sources[k])
                source--;
            printf("    %zu -> %zu;\n", source, i);
        }
    }
    puts("}");
}

static void write_event(const rn_step_info *step, double start)
{
    json_open(NULL, '{');
    json_text("name", step->name);
    json_text("cat", step->op);
    json_text("ph", "X");
    json_number("ts", start * 1e6);
    json_number("dur", step->seconds * 1e6);
    json_integer("pid", 1);
    json_integer("tid", step->fallback ? 2 : 1);
    json_open("args", '{');
    json_text("device", step->device);
    json_text("kernel", step->kernel);
    json_number("GFLOP/s", step->flops / step->seconds * 1e-9);
    json_number("GB/s", step->bytes / step->seconds * 1e-9);
    json_close('}');
    json_close('}');
}

rn_status plan_write_trace(const rn_plan_info *plan, const char *path)
{
    /* A gap keeps rounding from making neighbours overlap, which viewers take for an error. */
    const double gap = 1e-8;
    char *text = NULL;
    size_t size = 0;
    FILE *memory = open_memstream(&text, &size);
    if (!memory)
        return rn_out_of_memory();
    json_redirect(memory);
    json_open(NULL, '{');
    json_open("traceEvents", '[');
    double start = 0;
    for (size_t i = 0; i < plan->step_count; i++) {
        write_event(plan->steps[i], start);
        start += plan->steps[i]->seconds + gap;
    }
    json_close(']');
    json_close('}');
    json_redirect(NULL);

    bool failed = ferror(memory);
    failed |= fclose(memory) != 0;
    rn_status status =
        failed ? rn_out_of_memory() : save_file(path, &(rn_bytes){(uint8_t *)text, size}, 1);
    free(text);
    return status;
}
