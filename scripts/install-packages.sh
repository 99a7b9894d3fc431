#!/bin/sh
# Installs those of the named Debian packages that are missing. A name may end in ":arm64".
set -eu

if ! command -v apt-get >/dev/null; then
  echo "No apt here. If the next step fails, install your system's equivalents of: $*" >&2
  exit 0
fi

missing=
for package in "$@"; do
  # Without an architecture, a name would also match another architecture's package.
  case $package in
    *:*) pattern="^install ok installed ${package#*:}$" ;;
    *) pattern="^install ok installed \($(dpkg --print-architecture)\|all\)$" ;;
  esac
  dpkg-query -W -f='${Status} ${Architecture}\n' "$package" 2>/dev/null | grep -q "$pattern" ||
    missing="$missing $package"
done
[ -n "$missing" ] || exit 0

sudo=
if [ "$(id -u)" -ne 0 ]; then
  sudo=sudo
  if ! command -v sudo >/dev/null; then
    echo "As root, run: apt-get install$missing" >&2
    exit 1
  fi
fi

echo "Installing Debian packages:$missing"
case $missing in
  *:arm64*) $sudo dpkg --add-architecture arm64 ;;
esac
# One unreachable source fails the update, though the others may have all that is needed.
$sudo apt-get update -q || true
# shellcheck disable=SC2086 # the list is meant to be split
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends \
  -o DPkg::Lock::Timeout=120 $missing
