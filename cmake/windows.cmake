# Cross-compiles for x86-64 Windows with Clang, against what scripts/windows-tools.sh has fetched.
# Tests run under Wine. MinGW's own GCC would misalign vectors on the stack.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
get_filename_component(checkout ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
set(windows_tools ${checkout}/.cache/windows)

set(CMAKE_C_COMPILER clang)
set(CMAKE_C_COMPILER_TARGET x86_64-w64-windows-gnu)
set(CMAKE_RC_COMPILER llvm-rc)
set(CMAKE_SYSROOT ${windows_tools}/sysroot/x86_64-w64-mingw32/sysroot/usr)
# The compiler's own routines are GCC's, and go inside each file.
file(GLOB libgcc_folder ${windows_tools}/sysroot/lib/gcc/x86_64-w64-mingw32/*)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -static -L${libgcc_folder}")
endforeach()

set(CMAKE_FIND_ROOT_PATH ${windows_tools}/libraries)
set(CMAKE_PREFIX_PATH /)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(ENV{PKG_CONFIG_LIBDIR} ${windows_tools}/libraries/lib/pkgconfig)
set(CMAKE_CROSSCOMPILING_EMULATOR ${checkout}/scripts/wine.sh)
