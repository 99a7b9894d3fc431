# The program in which an isolated device runs. The library looks for it beside its own file.
add_executable(inferq_helper main.c)
target_link_libraries(inferq_helper PRIVATE inferq_client)
set_target_properties(inferq_helper PROPERTIES OUTPUT_NAME inferq-helper
                                               RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# This uses the engine's inner functions, so it goes wherever the program's engine is.
add_library(helper_serve OBJECT serve.c)
target_include_directories(helper_serve PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
if(shares_engine)
  target_link_libraries(inferq_shared PRIVATE helper_serve)
else()
  target_link_libraries(inferq_helper PRIVATE helper_serve)
  add_dependencies(inferq_shared inferq_helper)
endif()

install(TARGETS inferq_helper)
