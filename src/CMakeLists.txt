find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.c)

# Drops the sources that match `pattern` if RUNNEL_WITH_<name> is off, and tells api/parts.c.
macro(optional_part name pattern)
  if(NOT RUNNEL_WITH_${name})
    list(FILTER sources EXCLUDE REGEX "^${pattern}")
  endif()
  set_property(SOURCE api/parts.c APPEND PROPERTY COMPILE_DEFINITIONS
               RN_WITH_${name}=$<BOOL:${RUNNEL_WITH_${name}}>)
endmacro()

# What importers share is always compiled. A release build's linker drops what none of them uses.
foreach(format ${formats})
  string(TOLOWER ${format} folder)
  optional_part(${format} "import/${folder}/")
endforeach()
if(absent_formats)
  list(JOIN absent_formats "=OFF and RUNNEL_WITH_" switches)
  set_property(SOURCE api/parts.c APPEND PROPERTY COMPILE_DEFINITIONS
               RN_ABSENT_FORMATS="RUNNEL_WITH_${switches}=OFF")
endif()

optional_part(CPU "cpu/")
optional_part(CUDA "gpu/cuda/")
optional_part(METAL "gpu/metal/")
optional_part(OPENCL "gpu/opencl/")
if(NOT RUNNEL_WITH_CUDA AND NOT RUNNEL_WITH_METAL AND NOT RUNNEL_WITH_OPENCL)
  list(FILTER sources EXCLUDE REGEX "^gpu/")
endif()

add_library(runnel_objects OBJECT ${sources})
target_include_directories(runnel_objects PRIVATE . ../include)
# Fused multiply-adds are written out where wanted: results must not depend on the compiler.
target_compile_options(runnel_objects PRIVATE -ffp-contract=off -fno-math-errno)

# Whole weight tensors pass through these plain loops, which GCC vectorises only at -O3.
set_source_files_properties(base/half.c graph/convert.c ops/evaluate.c
                            PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O3>)

# A back end adds its own compile options and generated sources.
include(cpu/build.cmake)
if(RUNNEL_WITH_CUDA OR RUNNEL_WITH_METAL OR RUNNEL_WITH_OPENCL)
  include(gpu/build.cmake)
endif()

add_library(runnel_static STATIC $<TARGET_OBJECTS:runnel_objects>)
add_library(runnel SHARED $<TARGET_OBJECTS:runnel_objects>)
set_target_properties(runnel PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
foreach(library runnel runnel_static)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME runnel
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
endforeach()

# Compressed NNEF archives need zlib. The test links, so a cross build never takes the host's.
if(RUNNEL_WITH_NNEF AND RUNNEL_WITH_ZLIB)
  include(CheckCSourceCompiles)
  set(CMAKE_REQUIRED_LIBRARIES z)
  check_c_source_compiles("#include <zlib.h>\nint main(void) { return inflateEnd(0); }"
                          RUNNEL_HAS_ZLIB)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()
if(RUNNEL_WITH_NNEF AND RUNNEL_WITH_ZLIB AND RUNNEL_HAS_ZLIB)
  set_property(SOURCE import/nnef/archive.c APPEND PROPERTY COMPILE_DEFINITIONS RN_WITH_ZLIB)
  target_link_libraries(runnel PRIVATE z)
  target_link_libraries(runnel_static PRIVATE z)
  set(optional_libraries " -lz" PARENT_SCOPE)
endif()

include(size.cmake)
