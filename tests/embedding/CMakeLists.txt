# The programs of tests/python/test_embedding.py. They read arrays with the command's own code.
set(readers ${PROJECT_SOURCE_DIR}/cli/formats)
add_library(script STATIC script.c ${readers}/array.c ${readers}/npy.c ${readers}/npz.c
            ${readers}/save.c)
target_include_directories(script PUBLIC ${PROJECT_SOURCE_DIR}/cli ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(script PRIVATE HAVE_ZLIB=0)
target_link_libraries(script PUBLIC runnel_static m)

foreach(program endure faults threads)
  add_executable(${program} ${program}.c)
  target_link_libraries(${program} PRIVATE script driver_leaks)
endforeach()

add_executable(unload unload.c) # without driver_leaks, whose dlclose does nothing
target_link_libraries(unload PRIVATE script)
add_dependencies(unload runnel)

target_sources(faults PRIVATE driver_faults.c memory_faults.c)
foreach(function malloc calloc realloc aligned_alloc strdup free mmap64 munmap pthread_create
        rn_arena_alloc rn_arena_copy rn_arena_string rn_arena_grow
        rn_dylib_find rn_opencl_extension_function)
  target_link_options(faults PRIVATE LINKER:--wrap=${function})
endforeach()
