/* device.c: a test double of an Apple GPU, with its buffers, libraries and pipelines.
 *
 * METAL_DOUBLE_FAULT may name one way to misbehave or to differ: see each call of has_fault. */
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "objects.h"

#define MAX_BUFFER_BYTES ((size_t)1 << 30)
#define GROUP_MEMORY_BYTES 32768
#define FAMILY_APPLE_7 1007
#define LANGUAGE_2_3 0x20003
#define STORAGE_SHARED 0
#define LOG_BYTES 4096

/* A BOOL fills only the lowest byte of its register. */
#define BOOLEAN(value) (0x5a00u | (value))

typedef struct {
    object base;
    bool fast_math;
    size_t language;
} options;

// NOLINTBEGIN(misc-unused-parameters): every method has the same signature

/* ---- Buffers: they start as NaN, and are followed by a page that cannot be touched ---- */

static void destroy_buffer(object *self)
{
    munmap(((buffer *)self)->mapping, ((buffer *)self)->mapped_bytes);
}

static uintptr_t contents(object *self, va_list arguments)
{
    return (uintptr_t)((buffer *)self)->contents;
}

const object_class buffer_class = {"MTLBuffer", sizeof(buffer),
                                   (const method_entry[]){{"contents", contents}, {0}},
                                   destroy_buffer};

static uintptr_t new_buffer(object *self, va_list arguments)
{
    size_t length = va_arg(arguments, size_t), storage = va_arg(arguments, size_t);
    if (length == 0 || length > MAX_BUFFER_BYTES || storage != STORAGE_SHARED)
        return complain("a buffer of %zu bytes with the options %zu was asked for", length,
                        storage);
    if (has_fault("no_memory"))
        return 0;
    size_t page = (size_t)getpagesize(), usable = (length + page - 1) / page * page;
    char *mapping = mmap(NULL, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping, usable, PROT_READ | PROT_WRITE) != 0)
        return 0;
    memset(mapping, 0xff, usable);

    buffer *made = new_object(&buffer_class);
    *made =
        (buffer){made->base, mapping + (usable - length) / 16 * 16, length, mapping, usable + page};
    return (uintptr_t)made;
}

/* ---- Compiling ---- */

static uintptr_t set_fast_math(object *self, va_list arguments)
{
    ((options *)self)->fast_math = (char)va_arg(arguments, int);
    return 0;
}

static uintptr_t set_language(object *self, va_list arguments)
{
    ((options *)self)->language = va_arg(arguments, size_t);
    return 0;
}

static const object_class options_class = {
    "MTLCompileOptions", sizeof(options),
    (const method_entry[]){
        {"setFastMathEnabled:", set_fast_math}, {"setLanguageVersion:", set_language}, {0}}};

static uintptr_t new_options(object *self, va_list arguments)
{
    options *made = new_object(&options_class);
    made->fast_math = true;
    return (uintptr_t)made;
}

static const object_class options_metaclass = {"the class MTLCompileOptions", 0,
                                               (const method_entry[]){{"new", new_options}, {0}}};

object options_class_object = {&options_metaclass, INT_MAX / 2};

static program *derive(const object_class *isa, const program *from)
{
    program *made = new_object(isa);
    made->code = from->code;
    made->synchronizes = from->synchronizes;
    return made;
}

static const object_class function_class = {"MTLFunction", sizeof(program),
                                            (const method_entry[]){{0}}};

static uintptr_t new_function(object *self, va_list arguments)
{
    const string *name = TAKE(arguments, string_class);
    const program *library = (program *)self;
    bool found = name && strcmp(name->text, library->code->name) == 0;
    return found ? (uintptr_t)derive(&function_class, library) : 0;
}

static const object_class library_class = {
    "MTLLibrary", sizeof(program),
    (const method_entry[]){{"newFunctionWithName:", new_function}, {0}}};

static uintptr_t fail(object **error, const char *text)
{
    if (error)
        *error = make_error(text);
    return 0;
}

/* Leaves the script's output in `log`. */
static bool run_compiler(const char *source, char log[LOG_BYTES])
{
    char command[4 * PATH_MAX];
    FILE *input = tmpfile();
    if (!input || fputs(source, input) < 0 || fflush(input) != 0)
        abort();
    snprintf(command, sizeof command, "%s '%s' '%s' 2>&1 < /dev/fd/%d", COMPILE_METAL,
             KERNEL_FOLDER, DOUBLE, fileno(input));
    FILE *output = popen(command, "r"); // NOLINT(bugprone-command-processor)
    if (!output)
        abort();
    log[fread(log, 1, LOG_BYTES - 1, output)] = '\0';
    fclose(input);
    return pclose(output) == 0;
}

static uintptr_t new_library(object *self, va_list arguments)
{
    const string *source = TAKE(arguments, string_class);
    const options *chosen = TAKE(arguments, options_class);
    object **error = va_arg(arguments, object **);
    if (!source || !chosen)
        return 0;
    if (chosen->fast_math || chosen->language != LANGUAGE_2_3)
        return complain("the double compiles only version 2.3, and only without fast math");
    if (has_fault("no_compiler"))
        return fail(error, "the compiler's service is not running");

    char log[LOG_BYTES];
    unlock_runtime();
    bool compiled = run_compiler(source->text, log);
    lock_runtime();
    if (!compiled)
        return fail(error, log);
    void *module = dlopen(log, RTLD_NOW);
    if (!module)
        return fail(error, dlerror());

    fail(error, "warning: a library comes with an error object too");
    program *made = new_object(&library_class);
    made->code = dlsym(module, "compiled_kernel");
    made->synchronizes = dlsym(module, "kernel_synchronizes") != NULL;
    return (uintptr_t)made;
}

static uintptr_t group_limit(object *self, va_list arguments)
{
    return ((program *)self)->group_limit;
}

static uintptr_t simd_width(object *self, va_list arguments)
{
    return has_fault("other_gpu") || has_fault("wide_simd") ? 64 : 32;
}

const object_class pipeline_class = {
    "MTLComputePipelineState", sizeof(program),
    (const method_entry[]){
        {"maxTotalThreadsPerThreadgroup", group_limit}, {"threadExecutionWidth", simd_width}, {0}}};

static uintptr_t new_pipeline(object *self, va_list arguments)
{
    const program *function = TAKE(arguments, function_class);
    object **error = va_arg(arguments, object **);
    if (!function)
        return 0;
    if (function->code->group_memory_end - function->code->group_memory > GROUP_MEMORY_BYTES)
        return fail(error, "the kernel needs too much threadgroup memory");
    program *made = derive(&pipeline_class, function);
    made->group_limit = has_fault("small_groups") ? 96 : 1024;
    return (uintptr_t)made;
}

/* ---- The device ---- */

static uintptr_t name(object *self, va_list arguments)
{
    return (uintptr_t)make_string("Test double");
}

static uintptr_t supports_family(object *self, va_list arguments)
{
    return BOOLEAN(va_arg(arguments, long) == FAMILY_APPLE_7 && !has_fault("other_gpu"));
}

static uintptr_t max_buffer_bytes(object *self, va_list arguments)
{
    return MAX_BUFFER_BYTES;
}

static uintptr_t group_memory_bytes(object *self, va_list arguments)
{
    return GROUP_MEMORY_BYTES;
}

static uintptr_t new_queue(object *self, va_list arguments)
{
    return has_fault("no_queue") ? 0 : (uintptr_t)new_object(&queue_class);
}

// NOLINTEND(misc-unused-parameters)

static const object_class device_class = {
    "MTLDevice", sizeof(object),
    (const method_entry[]){{"name", name},
                           {"supportsFamily:", supports_family},
                           {"maxBufferLength", max_buffer_bytes},
                           {"maxThreadgroupMemoryLength", group_memory_bytes},
                           {"newCommandQueue", new_queue},
                           {"newBufferWithLength:options:", new_buffer},
                           {"newLibraryWithSource:options:error:", new_library},
                           {"newComputePipelineStateWithFunction:error:", new_pipeline},
                           {0}}};

object *MTLCreateSystemDefaultDevice(void)
{
    lock_runtime();
    object *device = has_fault("no_device") ? NULL : new_object(&device_class);
    unlock_runtime();
    return device;
}

object *MTLCopyAllDevices(void)
{
    object *device = has_fault("empty_list") ? NULL : MTLCreateSystemDefaultDevice();
    lock_runtime();
    object *all = new_array(device);
    unlock_runtime();
    return all;
}
