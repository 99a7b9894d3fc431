#!/bin/sh
# Runs a Windows program under Wine, in a prefix of the checkout's own.
WINEPREFIX=$(cd "$(dirname "$0")/.." && pwd)/.cache/windows/wine
# No .NET and no browser. Microsoft's C and C++ libraries, from conda's Python, come before Wine's.
export WINEPREFIX WINEDLLOVERRIDES="mscoree=;mshtml=;ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b"
export WINEDEBUG="${WINEDEBUG:--all}" WINEPATH="Z:${WINEPREFIX%/*}/libraries/bin" LC_ALL=C.UTF-8
# Wine's services would otherwise inherit this program's output, and keep its reader waiting.
if [ -e "$WINEPREFIX/done" ] && wineserver -p30 </dev/null >/dev/null 2>&1; then
  wine cmd /c exit </dev/null >/dev/null 2>&1
fi
exec wine "$@"
