# What `cmake --install` gives on Windows, beside the two programs.
install(FILES include/inferq.h TYPE INCLUDE)
install(FILES LICENSE NOTICE DESTINATION .)
install(TARGETS inferq_shared)

# In a folder of its own, so that it takes ONNX Runtime's place only for programs that ask.
install(TARGETS inferq_onnxruntime RUNTIME DESTINATION onnxruntime ARCHIVE DESTINATION onnxruntime)
