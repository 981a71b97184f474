# The preset `fuzz` makes the fuzzer. A build with tests replays what it once found.
find_package(ZLIB REQUIRED)
set(formats ${PROJECT_SOURCE_DIR}/cli/formats)
add_library(fuzz_targets STATIC models.c targets.c ${formats}/array.c ${formats}/npy.c
            ${formats}/npz.c ${formats}/save.c ${PROJECT_SOURCE_DIR}/src/gpu/cache.c)
target_include_directories(fuzz_targets PUBLIC ../../cli ../../src)
target_compile_definitions(fuzz_targets PRIVATE HAVE_ZLIB=1)
target_link_libraries(fuzz_targets PUBLIC runnel_static m ZLIB::ZLIB)

if(CMAKE_BUILD_TYPE STREQUAL Fuzz)
  add_executable(fuzzer fuzzer.c)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzzer OBJECT EXCLUDE_FROM_ALL fuzzer.c) # gives clang-tidy its flags
  target_link_libraries(fuzzer PRIVATE fuzz_targets)

  add_executable(fuzz_replay replay.c)
  target_link_libraries(fuzz_replay PRIVATE fuzz_targets)
  file(GLOB findings CONFIGURE_DEPENDS findings/*)
  add_test(NAME fuzz_findings COMMAND fuzz_replay ${findings})
  set_tests_properties(fuzz_findings PROPERTIES TIMEOUT 60)
endif()
