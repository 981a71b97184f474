#!/usr/bin/env bash
# usage: bench/size.sh [release|aarch64|armhf]
#
# Builds that preset's shared library, with every part in, and fails if it is over 1.5 MB stripped.
set -euo pipefail
cd "$(dirname "$0")/.."

limit=1500000
preset=${1:-release}
build=build/size-$preset # a folder of its own, since the preset's may have parts turned off

cmake --preset "$preset" -B "$build" -DRUNNEL_CLI=OFF --log-level=NOTICE >/dev/null
cmake --build "$build" --parallel "$(getconf _NPROCESSORS_ONLN)" >/dev/null
cmake --install "$build" --prefix "$build/stripped" --strip >/dev/null
bytes=$(wc -c <"$(find "$build/stripped" -name librunnel.so)")

echo "librunnel.so ($preset), stripped: $bytes bytes, of at most $limit"
((bytes <= limit))
