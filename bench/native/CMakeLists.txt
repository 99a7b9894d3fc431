# Each NAME.c is one program, bench_NAME. It may include the engine's own headers.
file(GLOB bench_sources CONFIGURE_DEPENDS *.c)
foreach(source ${bench_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} ${source})
  target_include_directories(bench_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(bench_${name} PRIVATE inferq_static)
  set_target_properties(bench_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

add_dependencies(bench_devices fake_provider inferq_helper)
target_compile_definitions(bench_devices PRIVATE
                           IQ_TEST_FAKE_PROVIDER="${PROJECT_BINARY_DIR}/fake_provider")
