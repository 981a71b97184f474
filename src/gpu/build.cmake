# Embeds the dialect's preludes and the kernel files in the library.

file(GLOB gpu_programs CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/dialect/*.cl
     ${CMAKE_CURRENT_LIST_DIR}/kernels/*.cl ${CMAKE_CURRENT_LIST_DIR}/kernels/*.clh)
list(JOIN gpu_programs "|" gpu_program_list)

set(gpu_embedded ${PROJECT_BINARY_DIR}/generated/gpu/embedded)
add_custom_command(
  OUTPUT ${gpu_embedded}.c
  BYPRODUCTS ${gpu_embedded}.h
  COMMAND ${CMAKE_COMMAND} -DFILES=${gpu_program_list} -DOUTPUT=${gpu_embedded}
          -P ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  DEPENDS ${gpu_programs} ${CMAKE_CURRENT_LIST_DIR}/embed.cmake
  COMMENT "Embedding GPU kernels"
  VERBATIM)

target_sources(runnel_objects PRIVATE ${gpu_embedded}.c)
target_include_directories(runnel_objects PRIVATE ${PROJECT_BINARY_DIR}/generated)
