#!/bin/sh
# Puts one of the things that the Windows build needs into .cache/windows.
#
#   sysroot          mingw-w64's headers and import libraries for the Universal C Runtime
#   libraries        expat, PCRE2 and cmocka, built from Debian's sources
#   wine             a prefix for Wine
#   python-VERSION   Windows' CPython with NumPy, where the version may be "newest"
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
target=$checkout/.cache/windows/$1
rm -rf "$target"
mkdir -p "$target"

# Debian's sources come from the mirrors that its packages do, with lists of their own.
fetch_sources() {
  mkdir -p lists/partial
  # shellcheck disable=SC2016 # the fields are apt's
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Origin: Debian' \
    'Identifier: Packages' | sort -u >sources.list
  set -- -qq -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)"
  apt-get "$@" update
  apt-get "$@" source expat pcre2 cmocka >sources.log
}

# Takes the source's folder, and then CMake's options.
build_library() {
  source=$1
  shift
  cmake -S "$source" -B "$source/built" -G Ninja --log-level=ERROR -Wno-dev \
    --toolchain "$checkout/cmake/windows.cmake" -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS=-w \
    -DCMAKE_INSTALL_PREFIX="$target" -DBUILD_SHARED_LIBS=OFF "$@" >"$source/log"
  cmake --build "$source/built" --target install >"$source/built/log"
}

case $1 in
  sysroot)
    rmdir "$target"
    micromamba create -q -y -p "$target" -c conda-forge m2w64-sysroot_win-64=12 libgcc-devel_win-64
    ;;
  libraries)
    mkdir "$target/sources"
    cd "$target/sources"
    fetch_sources
    # Debian 12's patches need this to be a number, as it is in the build that Debian uses.
    sed -i 's/^#cmakedefine XML_DTD$/#define XML_DTD 1/' expat-*/expat/expat_config.h.cmake
    build_library expat-*/expat -DEXPAT_SHARED_LIBS=OFF -DEXPAT_BUILD_TOOLS=OFF \
      -DEXPAT_BUILD_EXAMPLES=OFF -DEXPAT_BUILD_TESTS=OFF -DEXPAT_BUILD_DOCS=OFF
    build_library pcre2-*/. -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_PCRE2GREP=OFF -DPCRE2_BUILD_TESTS=OFF
    build_library cmocka-*/. -DWITH_EXAMPLES=OFF -DCMAKE_DISABLE_FIND_PACKAGE_Doxygen=ON
    cd ..
    rm -r sources
    ;;
  wine)
    scripts/wine.sh wineboot --init >/dev/null 2>&1
    # Wine would say that it is Windows 7, and open a window for a crash.
    scripts/wine.sh winecfg -v win10
    scripts/wine.sh reg add 'HKCU\Software\Wine\WineDbg' /v ShowCrashDialog /t REG_DWORD /d 0 /f
    ;;
  python-*)
    version=${1#python-}
    [ "$version" != newest ] || version=3
    rmdir "$target"
    micromamba create -q -y -p "$target" --platform win-64 -c conda-forge "python=$version.*" python-gil
    # pip's files have landed in Linux's places, and Windows would take lib for Lib.
    rm -rf "${target:?}/lib" "${target:?}/bin"
    "$checkout/scripts/windows-pip.sh" "$1" numpy
    ;;
esac
touch "$target/done"
