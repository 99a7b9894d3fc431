#!/bin/sh
# Installs wheels into one of the Pythons in .cache/windows. Takes its name, then pip's arguments.
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$checkout/.cache/windows/$1
shift
version=$(sed -n 's/^#define PY_VERSION  *"\([0-9]*\.[0-9]*\).*/\1/p' "$python/include/patchlevel.h")
exec "$checkout/.venv-windows/bin/pip" install -q --no-compile --upgrade --only-binary :all: \
  --platform win_amd64 --python-version "$version" --target "$python/Lib/site-packages" "$@"
