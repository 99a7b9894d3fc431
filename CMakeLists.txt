cmake_minimum_required(VERSION 3.20)
file(STRINGS include/inferq.h version_line REGEX "^#define IQ_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(inferq VERSION ${version} LANGUAGES C
        DESCRIPTION "An inference engine for ONNX and OpenVINO IR models")
include(GNUInstallDirs)

option(INFERQ_TESTS "Build the C tests and benchmarks" OFF)
# Off for those who only install: a newer compiler's warning must not stop them.
option(INFERQ_WERROR "Treat warnings as errors" ${INFERQ_TESTS})
option(INFERQ_PYTHON "Build the Python extension" OFF)
set(INFERQ_CUDA AUTO CACHE STRING "Build the CUDA module: ON, OFF, or AUTO if its toolkit is found")
option(INFERQ_FUZZ "Build the libFuzzer targets, which need Clang" OFF)
option(INFERQ_EMULATE_AVX512 "For tests: run the AVX-512 kernels in software, on SIMDe" OFF)
set(INFERQ_WINDOWS_PYTHONS "" CACHE STRING "For Windows: the folders of Pythons to build for")
set(INFERQ_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Multiplies and adds fuse only where a kernel says so, so that a result's bits do not depend on
# which of a kernel's loops computed it.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
                    -Wno-missing-field-initializers $<$<BOOL:${INFERQ_WERROR}>:-Werror>
                    -ffp-contract=off -fno-math-errno)
add_compile_definitions(_GNU_SOURCE)
if(INFERQ_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=${INFERQ_SANITIZE} -fno-sanitize-recover=all)
  # Without forced inlining GCC instruments a kernel's tile once, not in each of its unrolled
  # copies, which would take minutes.
  add_compile_definitions($<$<C_COMPILER_ID:GNU>:always_inline=unused>)
  add_link_options(-fsanitize=${INFERQ_SANITIZE})
endif()

include(cmake/system.cmake)
find_package(EXPAT)
if(NOT EXPAT_FOUND)
  message(FATAL_ERROR "inferq needs expat's headers: install libexpat1-dev, or expat-devel")
endif()
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
find_package(PCRE2)
if(NOT PCRE2_FOUND)
  message(FATAL_ERROR "inferq needs PCRE2's headers: install libpcre2-dev, or pcre2-devel")
endif()
set(engine_libraries EXPAT::EXPAT PCRE2::8BIT ${system_libraries})

file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER engine_sources EXCLUDE REGEX "/src/(base/os|kernels|devices/cuda/module|devices/isolation/helper)/")
# At -O2 GCC otherwise vectorizes only loops that have a constant length and no comparison.
file(GLOB_RECURSE operator_sources src/ops/*.c src/tensor/type.c src/tensor/kv_cache.c
     src/devices/cpu/decoder/attend.c)
set_source_files_properties(${operator_sources} PROPERTIES
                            COMPILE_OPTIONS "-ftree-vectorize;-fno-trapping-math")
include(cmake/kernels.cmake)
# For the programs of this tree, which may use the engine's inner functions. It is not installed.
set(other_objects ${kernel_objects} $<TARGET_OBJECTS:inferq_os>)
add_library(inferq_static STATIC ${engine_sources} src/kernels/dispatch.c ${other_objects})
target_include_directories(inferq_static PUBLIC include PRIVATE src)
target_link_libraries(inferq_static PUBLIC ${engine_libraries})
include(cmake/libraries.cmake)

add_subdirectory(src/devices/isolation/helper)
add_subdirectory(cli)
add_subdirectory(compat)
if(WIN32)
  include(cmake/install-windows.cmake)
else()
  include(cmake/install.cmake)
endif()
include(cmake/cuda.cmake)

if(INFERQ_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
  if(NOT WIN32)
    add_subdirectory(bench/native)
  endif()
  add_subdirectory(examples)
endif()

if(INFERQ_FUZZ)
  add_subdirectory(fuzz)
endif()

if(INFERQ_PYTHON OR INFERQ_WINDOWS_PYTHONS)
  add_subdirectory(python)
endif()
