# Writes the files in FILES (separated by "|") to OUTPUT.c as strings, and declares them in OUTPUT.h.
# kernels/NAME.cl becomes rn_kernel_NAME, and dialect/NAME.cl rn_dialect_NAME. Each NAME.clh is kept
# once, in rn_kernel_parts, from which gpu/source.c replaces the lines that include it.

string(REPLACE "|" ";" files "${FILES}")
set(declarations "")
set(kernel_list "#define RN_KERNEL_FILES(X)")
set(definitions "#include \"gpu/embedded.h\"\n")
set(parts "")

foreach(file ${files})
  get_filename_component(name ${file} NAME_WE)
  get_filename_component(folder ${file} DIRECTORY)
  get_filename_component(family ${folder} NAME)
  string(REGEX REPLACE "s$" "" family ${family})
  file(READ ${file} text)

  # Comments and layout would only make the library larger.
  string(REGEX REPLACE "/\\*[^*]*\\*+([^/*][^*]*\\*+)*/" "" text "${text}")
  string(REPLACE "\\\n" "" text "${text}")
  string(REGEX REPLACE "  +" " " text "${text}")
  string(REGEX REPLACE " ?\n[ \n]*" "\n" text "${text}")

  string(REPLACE "\\" "\\\\" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  string(REPLACE "\n" "\\n\"\n\"" text "${text}")
  if(file MATCHES "\\.clh$")
    string(APPEND parts "{\"#include \\\"${name}.clh\\\"\",\n\"${text}\"},\n")
    continue()
  endif()
  string(APPEND declarations "extern const char rn_${family}_${name}[];\n")
  string(APPEND definitions "const char rn_${family}_${name}[] =\n\"${text}\";\n")
  if(family STREQUAL "kernel")
    string(APPEND kernel_list " X(${name})")
  endif()
endforeach()

string(APPEND declarations "typedef struct { const char *directive, *text; } rn_kernel_part;\n"
                           "extern const rn_kernel_part rn_kernel_parts[]; /* ends with NULLs */\n")
string(APPEND definitions "const rn_kernel_part rn_kernel_parts[] = {\n${parts}{0}};\n")

file(WRITE ${OUTPUT}.c "${definitions}")
file(CONFIGURE OUTPUT ${OUTPUT}.h CONTENT "${declarations}${kernel_list}\n") # only if it changes
