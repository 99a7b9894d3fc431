file(GLOB_RECURSE extension_sources CONFIGURE_DEPENDS extension/*.c)

# These Pythons cannot run here to tell where their files are.
add_custom_target(extensions)
foreach(folder ${INFERQ_WINDOWS_PYTHONS})
  file(GLOB library ${folder}/libs/python3??.lib)
  string(REGEX REPLACE ".*python([0-9]+).lib$" "cp\\1" tag "${library}")
  add_library(_core_${tag} MODULE ${extension_sources})
  target_include_directories(_core_${tag} PRIVATE extension)
  target_include_directories(_core_${tag} SYSTEM PRIVATE ${folder}/include
                             ${folder}/Lib/site-packages/numpy/_core/include)
  target_compile_definitions(_core_${tag} PRIVATE MS_WIN64)
  target_link_libraries(_core_${tag} PRIVATE inferq_client ${library})
  set_target_properties(_core_${tag} PROPERTIES OUTPUT_NAME _core SUFFIX .${tag}-win_amd64.pyd)
  add_dependencies(extensions _core_${tag})
endforeach()
if(NOT INFERQ_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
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
