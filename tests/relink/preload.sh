#!/bin/sh
# LD_PRELOAD moves a program to inferq even if it carries its own ONNX Runtime, as wheels do: found
# by an RPATH, under any name, with versioned symbols, and linked by a module that is loaded later.
# Usage: tests/relink/preload.sh REAL_FOLDER OUR_FOLDER OUT_FOLDER COMPILER_FLAGS
set -eu

ours=$2
out=$(realpath "$3")/bundle
mkdir -p "$out"
cc tests/relink/host.c -o "$out/host" -ldl

# The names are as long as the real one, so that sed can put them in its place.
for name in 'libonnxruntime.so.1' 'libonnxruntime.so\x00\x00' 'libort-1a2b3c4d.so1'; do
  file=$out/${name%%\\*}
  LC_ALL=C sed "s/libonnxruntime\.so\.1\x00/$name\x00/" "$1/libonnxruntime.so" >"$file"
  # shellcheck disable=SC2086 # a list
  cc $4 -shared -fPIC tests/relink/module.c "$file" -o "$out/module.so" \
    -Wl,--disable-new-dtags,-rpath,"$out:$1"
  readelf --dynamic "$out/module.so" | grep -qF "[${file##*/}]"
  LD_LIBRARY_PATH=$ours "$out/host" "$out/module.so" | grep -q '^ORT Build Info'
  LD_PRELOAD=$ours/libonnxruntime.so "$out/host" "$out/module.so" | grep '^inferq '
  rm "$file"
done
