find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

set(package ${CMAKE_CURRENT_BINARY_DIR}/runnel)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
Python_add_library(runnel_python MODULE ${sources} ../cli/progress.c)
target_include_directories(runnel_python PRIVATE ../cli)
target_compile_definitions(runnel_python PRIVATE Py_LIMITED_API=0x030b0000)
target_link_libraries(runnel_python PRIVATE runnel_static)
set_target_properties(runnel_python PROPERTIES OUTPUT_NAME _native SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package})
if(NOT APPLE)
  # The host program may have loaded another version of the library.
  target_link_options(runnel_python PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
  install(TARGETS runnel_python DESTINATION runnel COMPONENT wheel)
else()
  # Links to the sources make the build folder's package importable.
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/runnel)
  file(GLOB_RECURSE modules RELATIVE ${source} CONFIGURE_DEPENDS
       runnel/*.py runnel/*.pyi runnel/py.typed)
  foreach(module ${modules})
    get_filename_component(folder ${package}/${module} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${source}/${module} ${package}/${module} SYMBOLIC)
  endforeach()
endif()
