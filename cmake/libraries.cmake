# The two libraries that are installed. Each shows the functions of inferq.h and no other symbol.
set(engine_objects $<TARGET_OBJECTS:inferq_static> ${kernel_objects})

add_library(inferq_shared SHARED ${engine_objects})
target_link_libraries(inferq_shared PRIVATE inferq_static)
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

foreach(library inferq_shared inferq_archive)
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
endforeach()

# What the programs and Python's extension link. In a wheel they share one copy of the engine.
add_library(inferq_client INTERFACE)
target_link_libraries(inferq_client INTERFACE
                      $<IF:$<BOOL:${SKBUILD}>,inferq_shared,inferq_static> Threads::Threads m)
