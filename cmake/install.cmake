# What `cmake --install` gives, beside the two programs. No file names the prefix, so it can move.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/inferq)

install(FILES include/inferq.h TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)

set_target_properties(inferq_shared PROPERTIES EXPORT_NAME inferq)
set_target_properties(inferq_archive PROPERTIES EXPORT_NAME inferq_static)
foreach(kind shared archive)
  install(TARGETS inferq_${kind} EXPORT inferq-${kind}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT inferq-${kind} NAMESPACE inferq:: DESTINATION ${package_folder})
endforeach()
write_basic_package_version_file(inferq-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/inferq-config.cmake cmake/FindPCRE2.cmake
              ${PROJECT_BINARY_DIR}/inferq-config-version.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH library_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/inferq.pc.in inferq.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/inferq.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# In a folder of its own, so that it takes ONNX Runtime's place only for programs that ask. The
# engine in it looks for the helper beside itself.
set(stand_in_folder ${CMAKE_INSTALL_LIBDIR}/inferq)
install(TARGETS inferq_onnxruntime DESTINATION ${stand_in_folder})
file(RELATIVE_PATH stand_in_to_helper ${CMAKE_INSTALL_FULL_LIBDIR}/inferq
     ${CMAKE_INSTALL_FULL_BINDIR}/inferq-helper)
file(CREATE_LINK ${stand_in_to_helper} ${PROJECT_BINARY_DIR}/CMakeFiles/inferq-helper SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/CMakeFiles/inferq-helper DESTINATION ${stand_in_folder})
