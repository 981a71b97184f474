file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(runnel_cli ${sources})
# The command reaches the engine through runnel.h alone. From src/ it takes the helpers in base/, and
# the rules for images in api/image_fit.h.
target_include_directories(runnel_cli PRIVATE . ../src)
target_link_libraries(runnel_cli PRIVATE runnel_static m)
set_target_properties(runnel_cli PROPERTIES OUTPUT_NAME runnel
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Defines HAVE_<name> as 1 and links the library if it is wanted and present, else as 0.
function(use_if_found name header library purpose)
  option(RUNNEL_WITH_${name} "Read ${purpose} with lib${library}, if it is found" ON)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${library})
  if(RUNNEL_WITH_${name} AND ${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    target_compile_definitions(runnel_cli PRIVATE HAVE_${name}=1)
    target_include_directories(runnel_cli SYSTEM PRIVATE ${${name}_INCLUDE_DIR})
    target_link_libraries(runnel_cli PRIVATE ${${name}_LIBRARY})
  else()
    target_compile_definitions(runnel_cli PRIVATE HAVE_${name}=0)
    message(STATUS "Without lib${library}, the runnel command will not read ${purpose}")
  endif()
endfunction()

use_if_found(PNG png.h png "PNG images")
use_if_found(JPEG jpeglib.h jpeg "JPEG images")
use_if_found(SNDFILE sndfile.h sndfile "sound")
use_if_found(ZLIB zlib.h z "compressed .npz files")

if(SKBUILD)
  install(TARGETS runnel_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT wheel)
else()
  install(TARGETS runnel_cli)
endif()
