# A file of kernels is compiled for its own instruction set, and only called where that is present.
# On other architectures it compiles to nothing.
include(CheckCSourceCompiles)
check_c_source_compiles("#ifndef __x86_64__\n#error\n#endif\nint main(void) { return 0; }" RUNNEL_X86)
if(RUNNEL_X86)
  set_source_files_properties(cpu/x86/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(cpu/x86/avx512.c PROPERTIES COMPILE_OPTIONS
                              "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mavx512vnni;-mfma;-mf16c")
endif()

# GCC's first scheduling pass, which is on for Arm, hoists loads until a tile no longer fits the
# registers.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND NOT RUNNEL_X86)
  set_source_files_properties(cpu/arm/neon.c PROPERTIES COMPILE_OPTIONS -fno-schedule-insns)
endif()
