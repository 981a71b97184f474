find_package(cmocka CONFIG REQUIRED)

# Each tests/c/**/test_*.c is a cmocka program. The other C files there are shared support code.
file(GLOB_RECURSE programs CONFIGURE_DEPENDS c/test_*.c)
file(GLOB_RECURSE support CONFIGURE_DEPENDS c/*.c)
list(FILTER support EXCLUDE REGEX "/test_[^/]*$")

if(APPLE)
  list(FILTER programs EXCLUDE REGEX "/test_(allocation|metal_queue|opencl_sharing)[.]c$")
  add_compile_definitions(_DARWIN_C_SOURCE) # or asking for POSIX would hide mkdtemp and others
endif()

add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC c ../src ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(test_support PUBLIC TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
add_dependencies(test_support runnel_objects) # for the generated headers
target_link_libraries(test_support PUBLIC runnel_static m ${CMOCKA_LIBRARIES})

find_package(Python REQUIRED COMPONENTS Interpreter)
set(compile_metal "'${Python_EXECUTABLE}' -IS '${CMAKE_CURRENT_SOURCE_DIR}/metal_double/compile.py'")

add_library(driver_leaks OBJECT driver_leaks.c)

foreach(program ${programs})
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE test_support driver_leaks)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

target_compile_definitions(test_gpu_dialect PRIVATE COMPILE_METAL="${compile_metal}")

if(NOT APPLE)
  include(linux.cmake)
endif()

add_executable(bench_kernels ../bench/kernels.c)
target_link_libraries(bench_kernels PRIVATE test_support)
