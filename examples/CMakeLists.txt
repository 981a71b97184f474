# Builds on its own against an installed runnel, or as a part of runnel's build.
cmake_minimum_required(VERSION 3.21)
project(runnel_examples LANGUAGES C)

add_executable(classify classify.c)
if(PROJECT_IS_TOP_LEVEL)
  find_package(runnel REQUIRED)
  target_link_libraries(classify PRIVATE runnel::runnel)
else()
  target_link_libraries(classify PRIVATE runnel)
endif()
