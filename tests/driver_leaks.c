/* driver_leaks.c: keeps LeakSanitizer from reporting what OpenCL drivers leak themselves. Every
 * test program links it. Memory that runnel allocates has none of these libraries in its stack. */

#define EXPORTED __attribute__((visibility("default")))

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer asks for this name */
EXPORTED const char *__lsan_default_suppressions(void);

const char *__lsan_default_suppressions(void)
{
    return "leak:libpocl\n"
           "leak:libLLVM\n"
           "leak:libclang-cpp\n"
           "leak:libMesaOpenCL\n"
           "leak:libRusticlOpenCL\n"
           "leak:gallium-pipe\n";
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Mesa unloads some of its modules, whose leaks would then have no name to match. runnel never
 * unloads a library. */
EXPORTED int dlclose(void *library);

int dlclose(void *library)
{
    (void)library;
    return 0;
}
