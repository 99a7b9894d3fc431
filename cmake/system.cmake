# The system layer, which the engine holds and its clients link, and what each system's linker needs.
if(WIN32)
  set(system windows)
  # MinGW then uses the system's printf, and declares localtime_r.
  add_compile_definitions(_WIN32_WINNT=0x0A00 __USE_MINGW_ANSI_STDIO=0 _POSIX_THREAD_SAFE_FUNCTIONS
                          XML_STATIC PCRE2_STATIC)
  # As much stack as on Linux.
  add_link_options(-Wl,--stack,8388608)
  set(system_libraries synchronization)
  set(CMAKE_SHARED_LIBRARY_PREFIX "")
  set(CMAKE_SHARED_MODULE_PREFIX "")
  set(CMAKE_IMPORT_LIBRARY_PREFIX "")
  set(CMAKE_IMPORT_LIBRARY_SUFFIX .lib)
  # Windows seeks a library beside the program.
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
else()
  set(system linux)
  add_compile_options(-fno-semantic-interposition)
  find_package(Threads REQUIRED)
  set(system_libraries Threads::Threads m ${CMAKE_DL_LIBS})
endif()

file(GLOB system_sources CONFIGURE_DEPENDS src/base/os/${system}/*.c)
add_library(inferq_os STATIC ${system_sources})
target_include_directories(inferq_os PUBLIC src)
target_link_libraries(inferq_os PUBLIC ${system_libraries})

# On Windows, has a library export the functions that these files declare with IQ_API, and no other.
function(export_functions target)
  set(text "EXPORTS\n")
  foreach(file ${ARGN})
    file(STRINGS ${file} lines REGEX "^IQ_API ")
    string(REGEX MATCHALL "IQ_API [^(]*\\(" heads "${lines}")
    list(TRANSFORM heads REPLACE ".*[ *]([A-Za-z0-9_]+)\\($" "\\1\n")
    string(APPEND text ${heads})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  file(CONFIGURE OUTPUT ${target}.def CONTENT "${text}")
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${target}.def)
endfunction()
