#!/bin/sh
# compile.sh FILE: compiles a CUDA kernel's source to FILE.so, for the simulated driver to load.
set -eu
{
    sed -zE -e 's/\basm( volatile)?\(/simulator::ptx(/g' \
        -e 's/:+ *"memory"//g' -e 's/extern __shared__/extern/g' \
        -e 's/[:,]+\s*"[=+]?[fhlrn]"\(/, simulator::Operand(/g' \
        -e 's/"\+f"\(/simulator::Operand(/g' \
        -e 's/[:,] *sum_kind\(/, simulator::Operand(/g' -e 's/: *FOUR_SUMS/, FOUR_SUMS/g' "$1"
    echo 'extern "C" void enter(void **parameters) { simulator::call(KERNEL_NAME, parameters); }'
} | g++ -x c++ -std=c++17 -O1 -w -shared -fPIC -nostdlib -march=native -ffp-contract=off \
    -fno-strict-aliasing -fno-gnu-unique -fsanitize=alignment -fsanitize-undefined-trap-on-error \
    -include "$(dirname "$0")/device.hpp" - -o "$1.so" -lm -lgcc
