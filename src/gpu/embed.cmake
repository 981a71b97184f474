# Writes the files in FILES (separated by "|") to OUTPUT.c as strings, and declares them in OUTPUT.h.
# kernels/NAME.cl becomes rn_kernel_NAME, and dialect/NAME.cl rn_dialect_NAME. A line such as
# `#include "NAME.clh"` is replaced by that file, since kernels are compiled where there are no files.

string(REPLACE "|" ";" files "${FILES}")
set(declarations "")
set(kernel_list "#define RN_KERNEL_FILES(X)")
set(definitions "#include \"gpu/embedded.h\"\n")

foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  get_filename_component(folder ${file} DIRECTORY)
  get_filename_component(family ${folder} NAME)
  string(REGEX REPLACE "s$" "" family ${family})

  file(READ ${file} text)
  while(text MATCHES "#include \"([a-z0-9_.]+)\"")
    set(directive "${CMAKE_MATCH_0}")
    file(READ ${folder}/${CMAKE_MATCH_1} included)
    string(REPLACE "${directive}" "${included}" text "${text}")
  endwhile()

  # Comments and alignment would only make the library larger.
  string(REGEX REPLACE "/\\*[^*]*\\*+([^/*][^*]*\\*+)*/" "" text "${text}")
  string(REGEX REPLACE "  +" " " text "${text}")

  string(REPLACE "\\" "\\\\" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  string(REPLACE "\n" "\\n\"\n\"" text "${text}")
  string(APPEND declarations "extern const char rn_${family}_${name}[];\n")
  string(APPEND definitions "const char rn_${family}_${name}[] =\n\"${text}\";\n")
  if(family STREQUAL "kernel")
    string(APPEND kernel_list " X(${name})")
  endif()
endforeach()

file(WRITE ${OUTPUT}.c "${definitions}")
file(CONFIGURE OUTPUT ${OUTPUT}.h CONTENT "${declarations}${kernel_list}\n") # only if it changes
