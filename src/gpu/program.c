/* program.c: finds programs by recipe, and builds them from the disk cache or from source. */
#include "gpu/program.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/pool.h"
#include "gpu/cache.h"
#include "gpu/embedded.h"
#include "gpu/source.h"

static void program_free(rn_gpu *gpu, rn_program *program)
{
    if (program->kernel)
        gpu->driver->unload(gpu, program->kernel);
    rn_text_free(&program->generated);
    rn_mutex_destroy(&program->lock);
    free(program);
}

static rn_status add_program(rn_gpu *gpu, const rn_recipe *recipe, rn_hash key, rn_program **out)
{
    rn_program *program = calloc(1, sizeof *program);
    if (!program)
        return rn_out_of_memory();
    program->key = key;
    /* The prefix keeps it clear of each language's built-in functions. */
    snprintf(program->name, sizeof program->name, "rn_%s", recipe->name);
    program->group_size = recipe->group_size;
    program->team_size = recipe->team_size;
    rn_mutex_init(&program->lock);

    rn_recipe_print_definitions(recipe, &program->generated);
    rn_source_add(&program->generated, rn_dialect_common);
    rn_source_add(&program->generated, recipe->rings ? recipe->rings : "");
    rn_recipe_print_epilogue(recipe, &program->generated);
    rn_source_add(&program->generated, recipe->file);

    rn_hash_add_string(&program->identity, rn_text_string(&program->generated));
    rn_hash_add_int(&program->identity, program->group_size);

    rn_status status = rn_text_status(&program->generated);
    if (status == RN_OK)
        status = rn_table_put(&gpu->programs, &program->key, sizeof key, program);
    if (status == RN_OK)
        *out = program;
    else
        program_free(gpu, program);
    return status;
}

rn_status rn_program_find(rn_gpu *gpu, const rn_recipe *recipe, rn_program **out)
{
    rn_hash key = rn_recipe_key(recipe);
    rn_mutex_lock(&gpu->lock);
    *out = rn_table_get(&gpu->programs, &key, sizeof key);
    rn_status status = *out ? RN_OK : add_program(gpu, recipe, key, out);
    rn_mutex_unlock(&gpu->lock);
    return status;
}

void rn_programs_free(rn_gpu *gpu)
{
    size_t cursor = 0;
    for (rn_program *program; (program = rn_table_next(&gpu->programs, &cursor));)
        program_free(gpu, program);
    rn_table_free(&gpu->programs);
}

/* ---- Building ---- */

typedef struct {
    rn_gpu *gpu;
    const rn_cancellation *cancellation;
    rn_program **programs;
    size_t count;
    atomic_size_t done, compiled;

    /* Only thread 0, the caller's, reports, and only when it has to compile. */
    const rn_tuning *watcher;
    bool has_reported;

    /* The first failure. Messages belong to threads, so this one is carried over. */
    atomic_bool failed;
    rn_status status;
    char message[RN_MESSAGE_BYTES];
} build_job;

static void print_source(const rn_gpu *gpu, const rn_program *program, rn_text *source)
{
    rn_source_add(source, gpu->driver->prelude);
    rn_text_printf(source, "#define HAS_INT64 %d\n#define HAS_EXACT_DIVISION %d\n", gpu->caps.int64,
                   gpu->caps.exact_division);
    rn_text_printf(source, "#define KERNEL_NAME %s\n#define GROUP_SIZE %d\n", program->name,
                   program->group_size);
    if (gpu->caps.subgroup_size)
        rn_text_printf(source, "#define SUBGROUP_SIZE %d\n", gpu->caps.subgroup_size);
    if (program->team_size)
        rn_text_printf(source, "#define TEAM_SIZE %d\n", program->team_size);
    rn_text_add(source, rn_text_string(&program->generated));
}

static bool load_cached(rn_gpu *gpu, rn_program *program, rn_hash key)
{
    rn_cache_entry entry;
    if (!rn_cache_open(rn_text_string(&gpu->cache_folder), key, &entry))
        return false;
    rn_status status = gpu->driver->load(gpu, entry.content, program->name, &program->kernel);
    rn_cache_close(&entry);
    return status == RN_OK;
}

static rn_status load_or_compile(build_job *job, int thread, rn_program *program,
                                 const char *source)
{
    rn_gpu *gpu = job->gpu;
    bool cached = gpu->cache_folder.length > 0 && gpu->driver->load;
    rn_hash key = gpu->compiler;
    rn_hash_add_string(&key, source);
    if (cached && load_cached(gpu, program, key))
        return RN_OK;

    if (thread == 0) {
        rn_report_progress(job->watcher, "compiling kernels", job->done, job->count);
        job->has_reported = true;
    }
    rn_text binary = {0};
    rn_status status =
        gpu->driver->compile(gpu, source, program->name, cached ? &binary : NULL, &program->kernel);
    if (status == RN_OK) {
        job->compiled++;
        if (binary.length > 0 && !binary.failed)
            rn_cache_store(rn_text_string(&gpu->cache_folder), key,
                           (rn_bytes){(const uint8_t *)binary.data, binary.length});
    }
    rn_text_free(&binary);
    return status;
}

static rn_status make_kernel(build_job *job, int thread, rn_program *program)
{
    rn_text source = {0};
    print_source(job->gpu, program, &source);
    rn_status status = rn_text_status(&source);
    if (status == RN_OK)
        status = load_or_compile(job, thread, program, rn_text_string(&source));
    rn_text_free(&source);
    return status;
}

/* How many threads a group may have depends on the registers that the kernel turns out to need. */
static rn_status make_fitting_kernel(build_job *job, int thread, rn_program *program)
{
    rn_gpu *gpu = job->gpu;
    for (;;) {
        RN_TRY(make_kernel(job, thread, program));
        int limit = gpu->driver->group_limit(gpu, program->kernel);
        if (program->group_size <= limit)
            return RN_OK;

        gpu->driver->unload(gpu, program->kernel);
        program->kernel = NULL;
        if (!program->team_size || limit < 1)
            return rn_fail(RN_ERR_DEVICE, "it needs groups of %d threads, and the device allows %d",
                           program->group_size, limit);
        while (program->group_size > limit)
            program->group_size /= 2;
        program->team_size = (int)rn_min_i64(program->team_size, program->group_size);
    }
}

static void build_task(void *context, size_t index, int thread)
{
    build_job *job = context;
    if (thread == 0 && rn_poll(job->cancellation) != RN_OK &&
        !atomic_exchange(&job->failed, true)) {
        job->status = RN_ERR_CANCELLED;
        snprintf(job->message, sizeof job->message, "%s", rn_last_error());
    }
    rn_program *program = job->programs[index];
    rn_mutex_lock(&program->lock);
    if (!program->built && !job->failed) {
        rn_status status = make_fitting_kernel(job, thread, program);
        if (status == RN_OK) {
            rn_text_free(&program->generated);
            program->built = true;
        } else if (!atomic_exchange(&job->failed, true)) {
            job->status = status;
            snprintf(job->message, sizeof job->message, "%s: cannot build the kernel %s: %s",
                     job->gpu->device.name, program->name, rn_last_error());
        }
    }
    rn_mutex_unlock(&program->lock);
    job->done++;
}

/* Moves each program that is not built to the front, once, and returns how many there are. */
static size_t select_unbuilt(rn_program **programs, size_t count)
{
    size_t selected = 0;
    for (size_t i = 0; i < count; i++) {
        bool wanted = !programs[i]->built;
        for (size_t k = 0; k < selected && wanted; k++)
            wanted = programs[k] != programs[i];
        if (wanted)
            programs[selected++] = programs[i];
    }
    return selected;
}

rn_status rn_programs_build(const rn_gpu_queue *queue, rn_program **programs, size_t count,
                            const rn_tuning *watcher, size_t *compiled)
{
    count = select_unbuilt(programs, count);
    if (count == 0)
        return RN_OK;

    rn_gpu *gpu = queue->gpu;
    rn_pool *pool;
    int threads = gpu->serial_compiler ? 1 : rn_usable_cores();
    RN_TRY(rn_pool_new((int)rn_min_i64(threads, (int64_t)count), &pool));
    build_job job = {gpu, &queue->cancellation, programs, count, .watcher = watcher};
    rn_pool_run(pool, count, build_task, &job);
    rn_pool_free(pool);

    *compiled += job.compiled;
    if (job.has_reported)
        rn_report_progress(watcher, NULL, job.done, count);
    if (job.failed)
        rn_set_error("%s", job.message);
    return job.status;
}
