cmake_minimum_required(VERSION 3.21)

file(STRINGS include/runnel.h version_line REGEX "#define RN_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(runnel VERSION ${version} LANGUAGES C)

option(RUNNEL_WERROR "Treat warnings as errors" OFF)
option(RUNNEL_CLI "Build the runnel command" ON)
option(RUNNEL_TESTS "Build the C tests, which need cmocka" OFF)
option(RUNNEL_PYTHON_MODULE "Build the Python extension" ${RUNNEL_TESTS})
option(RUNNEL_WITH_ZLIB "Read compressed files with zlib, if it is found" ON)
option(RUNNEL_WITH_CPU "Include the fast CPU kernels; the reference kernels are always there" ON)
option(RUNNEL_WITH_CUDA "Include the CUDA driver" ON)
option(RUNNEL_WITH_METAL "Include the Metal driver" ON)
option(RUNNEL_WITH_OPENCL "Include the OpenCL driver" ON)

# Shapes are held by value, so this is the one limit that only a build can change.
set(RUNNEL_MAX_RANK 12 CACHE STRING "The most axes that a tensor may have, from 12 to 16")
if(NOT RUNNEL_MAX_RANK MATCHES "^1[2-6]$")
  message(FATAL_ERROR "RUNNEL_MAX_RANK must be from 12 to 16, not '${RUNNEL_MAX_RANK}'")
elseif(NOT RUNNEL_MAX_RANK EQUAL 12)
  add_compile_definitions(RN_MAX_RANK=${RUNNEL_MAX_RANK})
endif()

# Each format has a switch, RUNNEL_WITH_<NAME>, and an importer in src/import/<name>.
set(formats ONNX TFLITE TENSORFLOW NNEF)
set(absent_formats "")
foreach(format ${formats})
  option(RUNNEL_WITH_${format} "Read ${format} models" ON)
  if(NOT RUNNEL_WITH_${format})
    list(APPEND absent_formats ${format})
  endif()
endforeach()
if(absent_formats STREQUAL formats)
  list(JOIN formats ", RUNNEL_WITH_" switches)
  message(FATAL_ERROR "At least one of RUNNEL_WITH_${switches} must be on")
endif()

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -Wno-missing-field-initializers $<$<BOOL:${RUNNEL_WERROR}>:-Werror>)

include(GNUInstallDirs)

add_subdirectory(src)
include(cmake/install.cmake)

if(RUNNEL_CLI)
  add_subdirectory(cli)
endif()

if(RUNNEL_PYTHON_MODULE)
  add_subdirectory(python)
endif()

if(RUNNEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()

if(RUNNEL_TESTS OR CMAKE_BUILD_TYPE STREQUAL Fuzz)
  add_subdirectory(tests/fuzz)
endif()
