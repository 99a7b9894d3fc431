# A stand-in for ONNX Runtime's library. It holds its own copy of the engine.
file(GLOB compat_sources CONFIGURE_DEPENDS *.c)
add_library(inferq_onnxruntime SHARED ${compat_sources})
target_link_libraries(inferq_onnxruntime PRIVATE inferq_static inferq_os)
set_target_properties(inferq_onnxruntime PROPERTIES OUTPUT_NAME onnxruntime)
if(WIN32)
  export_functions(inferq_onnxruntime table.c)
else()
  # Worker threads outlive any dlclose.
  target_link_options(inferq_onnxruntime PRIVATE -Wl,--exclude-libs,ALL -Wl,-z,nodelete)
  set_target_properties(inferq_onnxruntime PROPERTIES SOVERSION 1)
endif()
