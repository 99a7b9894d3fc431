# Every kernel is compiled once for each instruction set. kernels/dispatch.c chooses at run time.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/kernels/*.c)
list(FILTER kernel_sources EXCLUDE REGEX "/dispatch.c$")
set(kernel_objects "")

function(add_instruction_set name)
  add_library(kernels_${name} OBJECT ${kernel_sources})
  target_include_directories(kernels_${name} PRIVATE include src)
  # Kernels view the same bytes as floats, integers and vectors. Debug information for their
  # unrolled loops would double the time of a sanitizer build.
  target_compile_options(kernels_${name} PRIVATE -DIQ_ISA=${name} -fno-strict-aliasing -g0 ${ARGN})
  set(kernel_objects ${kernel_objects} $<TARGET_OBJECTS:kernels_${name}> PARENT_SCOPE)
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(vnni -mavx512vnni)
  if(INFERQ_EMULATE_AVX512)
    set(avx512 -isystem${PROJECT_SOURCE_DIR}/tests/emulated -O0 -Wno-psabi)
    set(vnni "")
    set_source_files_properties(src/kernels/dispatch.c PROPERTIES COMPILE_DEFINITIONS IQ_EMULATE_AVX512)
  endif()
  add_instruction_set(avx2 -DIQ_SIMD_AVX2 ${avx2})
  add_instruction_set(avx512 -DIQ_SIMD_AVX512 ${avx512})
  add_instruction_set(avx512vnni -DIQ_SIMD_AVX512 -DIQ_SIMD_VNNI ${avx512} ${vnni})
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
