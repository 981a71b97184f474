# The stand-ins for drivers, and the tests that need them or GNU's linker.

find_library(OPENCL_LOADER NAMES OpenCL libOpenCL.so.1 REQUIRED)
add_library(opencl_stand_in SHARED opencl_stand_in/stand_in.c)
set_target_properties(opencl_stand_in PROPERTIES C_VISIBILITY_PRESET default)
target_include_directories(opencl_stand_in INTERFACE .)
target_link_libraries(opencl_stand_in PUBLIC ${OPENCL_LOADER} PRIVATE ${CMAKE_DL_LIBS})

# tests/python/simulator.py builds these itself. The target gives clang-tidy their flags.
file(GLOB simulator_sources CONFIGURE_DEPENDS cuda_simulator/*.c)
add_library(cuda_simulator OBJECT EXCLUDE_FROM_ALL ${simulator_sources})
target_include_directories(cuda_simulator PRIVATE ../src ../include)
target_compile_definitions(cuda_simulator PRIVATE SIMULATOR_SOURCES="")
target_compile_options(cuda_simulator PRIVATE -w)

# The double keeps the kernels that it compiles in metal_kernels/.
add_library(metal_double SHARED metal_double/commands.c metal_double/device.c
            metal_double/runtime.c cuda_simulator/threads.c)
set_target_properties(metal_double PROPERTIES C_VISIBILITY_PRESET default)
target_include_directories(metal_double PRIVATE cuda_simulator)
target_compile_options(metal_double PRIVATE -Wno-unused-parameter -Wno-missing-prototypes)
target_compile_definitions(metal_double PRIVATE COMPILE_METAL="${compile_metal}"
  KERNEL_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/metal_kernels" DOUBLE="$<TARGET_FILE:metal_double>")
target_link_libraries(metal_double PRIVATE ${CMAKE_DL_LIBS})
target_link_options(metal_double PRIVATE LINKER:-Bsymbolic)

target_compile_definitions(test_metal_queue PRIVATE DOUBLE="$<TARGET_FILE:metal_double>")
add_dependencies(test_metal_queue metal_double)
target_link_libraries(test_opencl_sharing PRIVATE opencl_stand_in)
target_compile_definitions(test_opencl_sharing PRIVATE STAND_IN="$<TARGET_FILE:opencl_stand_in>")
target_link_options(test_allocation PRIVATE
                    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc
                    LINKER:--wrap=pthread_mutex_lock)

add_subdirectory(embedding)
