# The libFuzzer programs. The kernels are checked but give no coverage,
# which their loops would drown.
target_compile_options(inferq_static PRIVATE -O1 -fsanitize=fuzzer-no-link)

# Under the sanitizers, Clang takes many minutes to inline and unroll the kernels.
get_directory_property(kernel_targets DIRECTORY ${PROJECT_SOURCE_DIR} BUILDSYSTEM_TARGETS)
list(FILTER kernel_targets INCLUDE REGEX "^kernels_")
foreach(target ${kernel_targets})
  target_compile_options(${target} PRIVATE -O0 -Dalways_inline=unused)
endforeach()

foreach(name onnx ir npy run)
  add_executable(fuzz_${name} ${name}.c ${PROJECT_SOURCE_DIR}/tests/c/support/any_inputs.c)
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src
                                                  ${PROJECT_SOURCE_DIR}/tests/c)
  target_link_libraries(fuzz_${name} PRIVATE inferq_static)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
foreach(name onnx ir run)
  target_sources(fuzz_${name} PRIVATE mutate.c)
endforeach()
