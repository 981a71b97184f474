# Defines runnel::runnel, the shared library, and runnel::runnel_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/runnel-targets.cmake)
