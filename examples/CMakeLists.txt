# Builds on its own against an installed runnel, or as a part of runnel's build.
cmake_minimum_required(VERSION 3.21)
project(runnel_examples LANGUAGES C)

if(PROJECT_IS_TOP_LEVEL)
  find_package(runnel REQUIRED)
  set(library runnel::runnel)
else()
  set(library runnel)
endif()

foreach(example classify frame_loop tokens stream)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE ${library})
endforeach()
