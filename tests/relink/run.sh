#!/bin/sh
# Builds programs with ONNX Runtime's headers, and runs each with its library and with inferq's.
# Usage: tests/relink/run.sh ONNXRUNTIME_PREFIX BUILD_FOLDER [ASAN_BUILD_FOLDER]
set -eu

export ORT_DISABLE_TELEMETRY=1
real=$(realpath "$1/lib")
ours=$(realpath "$2/compat")
sanitized=${3:+$(realpath "$3/compat")}
out=$2/relink
flags="-isystem $1/include/onnxruntime/core/session -Wall -Wextra -Werror -pthread"
tests="test_containers test_files test_inputs test_objects test_options test_run"
mkdir -p "$out"

# Takes the library's folder, the objects and the program's path.
# shellcheck disable=SC2086 # lists are meant to be split, here and below
link() { c++ $2 -o "$3" -L"$1" -Wl,-rpath,"$1" -lonnxruntime -lcmocka -pthread; }

# Takes the objects, then the program's arguments.
run_on_both() {
  objects=$1
  shift
  link "$real" "$objects" "$out/real"
  EXPECTED_LIBRARY=onnxruntime timeout 120 "$out/real" "$@"
  export EXPECTED_LIBRARY=inferq
  link "$ours" "$objects" "$out/relinked"
  timeout 120 "$out/relinked" "$@"
  LD_PRELOAD=$ours/libonnxruntime.so timeout 120 "$out/real" "$@"
  if [ -n "$sanitized" ]; then
    link "$sanitized" "-fsanitize=address,undefined $objects" "$out/sanitized"
    timeout 120 "$out/sanitized" "$@"
  fi
}

c++ -std=c++17 $flags -Wno-ignored-attributes -Iinclude -fsyntax-only tests/relink/layout.cpp
for name in fixture $tests; do
  cc $flags -Wno-unused-parameter -Wno-missing-field-initializers -c "tests/relink/$name.c" \
    -o "$out/$name.o"
done
c++ -std=c++17 $flags -c examples/onnxruntime_threads.cpp -o "$out/threads.o"

for name in $tests; do
  run_on_both "$out/fixture.o $out/$name.o"
done
run_on_both "$out/threads.o" demo/digits.onnx 100
tests/relink/preload.sh "$real" "$ours" "$out" "$flags"
