find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)

file(GLOB_RECURSE extension_sources CONFIGURE_DEPENDS extension/*.c)
Python_add_library(_core MODULE WITH_SOABI ${extension_sources})
target_include_directories(_core PRIVATE extension)
target_link_libraries(_core PRIVATE inferq_client Python::NumPy)
# The engine's symbols stay inside, so that they cannot clash with a libinferq in the same process.
target_link_options(_core PRIVATE -Wl,--exclude-libs,ALL)
add_dependencies(_core inferq_helper)

if(SKBUILD)
  include(${PROJECT_SOURCE_DIR}/cmake/wheel.cmake)
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                         ${CMAKE_CURRENT_SOURCE_DIR}/inferq)
  add_custom_command(TARGET _core POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink
                     $<TARGET_FILE:inferq_helper> $<TARGET_FILE_DIR:_core>/inferq-helper)
endif()
