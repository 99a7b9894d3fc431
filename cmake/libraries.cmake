# The two libraries that are installed. Each shows the functions of inferq.h and no other symbol.
set(engine_objects $<TARGET_OBJECTS:inferq_static> ${other_objects})

add_library(inferq_shared SHARED ${engine_objects})
target_link_libraries(inferq_shared PRIVATE inferq_static)
target_include_directories(inferq_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# What the programs and Python's extension link. In a wheel and on Windows they share one engine.
if(SKBUILD OR WIN32)
  set(shares_engine ON)
endif()
add_library(inferq_client INTERFACE)
target_link_libraries(inferq_client INTERFACE
                      $<IF:$<BOOL:${shares_engine}>,inferq_shared,inferq_static> inferq_os)

# Windows gets no static library, since its users' compilers could not link this one's objects.
if(WIN32)
  set_target_properties(inferq_shared PROPERTIES OUTPUT_NAME inferq)
  export_functions(inferq_shared include/inferq.h src/devices/isolation/helper/serve.h)
  return()
endif()

if(SKBUILD)
  # With a name and a symbol version of its own, it can share a process with an installed libinferq.
  set_target_properties(inferq_shared PROPERTIES OUTPUT_NAME inferq-python)
  set(symbol_version INFERQ_PYTHON)
else()
  set_target_properties(inferq_shared PROPERTIES OUTPUT_NAME inferq VERSION ${PROJECT_VERSION}
                                                 SOVERSION ${PROJECT_VERSION_MAJOR})
  set(symbol_version INFERQ_${PROJECT_VERSION_MAJOR})
endif()
file(CONFIGURE OUTPUT exports.map CONTENT "${symbol_version} { global: iq_*; local: *; };\n")
# Worker threads outlive any dlclose.
target_link_options(inferq_shared PRIVATE -Wl,-z,nodelete
                    -Wl,--version-script=${PROJECT_BINARY_DIR}/exports.map)

# An archive ignores visibility. Once the objects are one, their hidden symbols can be made local.
add_custom_command(OUTPUT inferq.o
  COMMAND ${CMAKE_LINKER} -r -o inferq.o ${engine_objects}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden inferq.o
  DEPENDS inferq_static COMMAND_EXPAND_LISTS VERBATIM)
add_library(inferq_archive STATIC inferq.o)
target_link_libraries(inferq_archive PRIVATE ${engine_libraries})
set_target_properties(inferq_archive PROPERTIES OUTPUT_NAME inferq LINKER_LANGUAGE C)
target_include_directories(inferq_archive INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
