# Every kernel is compiled once for each instruction set. kernels/dispatch.c chooses at run time.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/kernels/*.c)
list(FILTER kernel_sources EXCLUDE REGEX "/dispatch.c$")
set(kernel_objects "")

function(add_kernels target isa sources)
  add_library(${target} OBJECT ${sources})
  target_include_directories(${target} PRIVATE include src)
  # Kernels view the same bytes as floats, integers and vectors. Debug information for their
  # unrolled loops would double the time of a sanitizer build.
  target_compile_options(${target} PRIVATE -DIQ_ISA=${isa} -fno-strict-aliasing -g0 ${ARGN})
endfunction()

function(add_instruction_set name)
  add_kernels(kernels_${name} ${name} "${kernel_sources}" ${ARGN})
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:kernels_${name}> PARENT_SCOPE)
endfunction()

# AVX-VNNI changes only the weight formats that multiply integers. They are compiled again as AVX2's,
# with new names for what they define, so that all else that they call is AVX2's own.
function(add_avxvnni target)
  set(sources src/kernels/table.c src/kernels/gemm/formats.c)
  set(names table gemms)
  foreach(source ${kernel_sources})
    file(STRINGS ${source} multiplies_integers REGEX "v_dot_(i8|i16|short)")
    get_filename_component(format ${source} NAME_WE)
    if(multiplies_integers)
      list(APPEND sources ${source})
      list(APPEND names gemm_${format} ${format}_tiles)
    endif()
  endforeach()
  list(TRANSFORM names REPLACE "^(.+)$" "-Diq_\\1_avx2=iq_\\1_avxvnni")
  add_kernels(${target} avx2 "${sources}" -DIQ_SIMD_AVX2 -DIQ_SIMD_VNNI ${avx2} ${names} ${ARGN})
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(vnni -mavx512vnni)
  if(INFERQ_EMULATE_AVX512)
    set(avx512 -isystem${PROJECT_SOURCE_DIR}/tests/emulated -O0 -Wno-psabi)
    set(vnni "")
    set_property(SOURCE src/kernels/dispatch.c APPEND PROPERTY COMPILE_DEFINITIONS IQ_EMULATE_AVX512)
  endif()
  add_instruction_set(avx2 -DIQ_SIMD_AVX2 ${avx2})
  add_instruction_set(avx512 -DIQ_SIMD_AVX512 ${avx512})
  add_instruction_set(avx512vnni -DIQ_SIMD_AVX512 -DIQ_SIMD_VNNI ${avx512} ${vnni})

  # Assemblers before binutils 2.36 and Clang 12 lack the instructions.
  include(CheckCSourceCompiles)
  check_c_source_compiles([[int main(void) { __asm__("%{vex%} vpdpbusd %%ymm0, %%ymm0, %%ymm0" ::); }]]
                          assembles_avxvnni)
  if(assembles_avxvnni)
    add_avxvnni(kernels_avxvnni)
    list(APPEND kernel_objects $<TARGET_OBJECTS:kernels_avxvnni>)
    set_property(SOURCE src/kernels/dispatch.c APPEND PROPERTY COMPILE_DEFINITIONS IQ_BUILDS_AVXVNNI)
  endif()
  # A test program that links these objects runs the set on any CPU with AVX2. See tests/c.
  if(assembles_avxvnni AND INFERQ_TESTS AND NOT INFERQ_SANITIZE)
    add_avxvnni(emulated_avxvnni -include${PROJECT_SOURCE_DIR}/tests/emulated/avxvnni.h)
    add_kernels(emulated_dispatch none src/kernels/dispatch.c -DIQ_EMULATE_AVXVNNI)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon -DIQ_SIMD_NEON)
  add_instruction_set(neondot -DIQ_SIMD_NEON -DIQ_SIMD_DOT -march=armv8.2-a+dotprod)
endif()

# GCC otherwise emits each vector's long chain whole, and the core runs out of room to overlap them.
set_source_files_properties(src/kernels/math.c PROPERTIES
                            COMPILE_OPTIONS "$<$<C_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")

# These are plain loops for the compiler to vectorize. Only the product may fuse its multiplies and
# adds, since it has no second loop for the ends of rows.
file(GLOB loop_sources src/kernels/loops/*.c)
set(vectorizing -ftree-vectorize $<$<C_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
if(INFERQ_EMULATE_AVX512)
  list(APPEND vectorizing -O1) # without it GCC warns that it ignores their pragmas
endif()
set_source_files_properties(${loop_sources} PROPERTIES
                            COMPILE_OPTIONS "${vectorizing};-fno-trapping-math;-fwrapv")
set_property(SOURCE src/kernels/loops/multiply.c APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=fast)
