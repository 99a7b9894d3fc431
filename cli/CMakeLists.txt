file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS *.c)
add_executable(inferq_cli ${command_sources})
target_include_directories(inferq_cli PRIVATE .)
target_link_libraries(inferq_cli PRIVATE inferq_client)
add_dependencies(inferq_cli inferq_helper)
set_target_properties(inferq_cli PROPERTIES OUTPUT_NAME inferq
                                            RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

set(demo ${PROJECT_SOURCE_DIR}/demo)
set_source_files_properties(demo.c PROPERTIES
  COMPILE_DEFINITIONS "DEMO_FOLDER=\"${demo}\""
  OBJECT_DEPENDS "${demo}/digits.onnx;${demo}/images.npy;${demo}/labels.npy")

install(TARGETS inferq_cli)
