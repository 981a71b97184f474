# Keeps the library small in the Release configuration.
include(CheckCCompilerFlag)
include(CheckCSourceCompiles)
include(CheckLinkerFlag)

# These folders load, lower, rewrite and plan, or hold reference kernels. A run's arithmetic is in
# cpu/, in the exceptions below, and in the files that have asked for a level of their own.
file(GLOB_RECURSE planning_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     api/*.c gpu/*.c graph/*.c import/*.c ops/*.c passes/*.c plan/*.c stream/*.c)
list(FILTER planning_sources EXCLUDE REGEX
     "^(plan/execute|stream/(lanes|queue|signal|stepper)|ops/(copy|fft|overwrite|ring|suppress|walk))[.]c")
# Here the plain kernels serve only x86-64 processors without AVX2, which this slows by about 3%.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|aarch64|arm64")
  set_property(SOURCE cpu/plain.c APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
endif()
check_c_compiler_flag(-Oz RUNNEL_HAS_OZ)
foreach(source ${planning_sources})
  get_source_file_property(options ${source} COMPILE_OPTIONS)
  if(NOT options MATCHES "-O")
    set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS
                 $<$<CONFIG:Release>:$<IF:$<BOOL:${RUNNEL_HAS_OZ}>,-Oz,-Os>>)
  endif()
endforeach()

# As is the default on x86-64. On Arm it saves an instruction or more in each of thousands of functions.
if(NOT APPLE)
  set_property(SOURCE ${planning_sources} APPEND PROPERTY COMPILE_OPTIONS
               $<$<CONFIG:Release>:-fomit-frame-pointer>)
endif()

# No exception may pass through the library, so nothing unwinds it. A debugger needs -g.
set(compile_options -ffunction-sections -fdata-sections
                    -fno-asynchronous-unwind-tables -fno-unwind-tables)
target_compile_options(runnel_objects PRIVATE "$<$<CONFIG:Release>:${compile_options}>")

if(APPLE)
  set(link_options LINKER:-dead_strip)
else()
  set(link_options LINKER:--gc-sections)
  # The operator tables hold thousands of pointers. Loading them packed takes glibc 2.36.
  check_linker_flag(C "LINKER:--fatal-warnings,-z,pack-relative-relocs" RUNNEL_LINKER_PACKS)
  check_c_source_compiles("#include <features.h>\n#if !__GLIBC_PREREQ(2, 36)\n#error\n#endif
                           int main(void) { return 0; }" RUNNEL_LIBC_UNPACKS)
  if(RUNNEL_LINKER_PACKS AND RUNNEL_LIBC_UNPACKS)
    list(APPEND link_options LINKER:-z,pack-relative-relocs)
  endif()
endif()
target_link_options(runnel PRIVATE "$<$<CONFIG:Release>:${link_options}>")
