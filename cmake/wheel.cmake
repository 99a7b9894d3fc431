# What a wheel holds. The package's folder is complete by itself; the command goes onto the PATH.
install(TARGETS _core inferq_shared inferq_helper DESTINATION inferq COMPONENT python)
install(TARGETS inferq_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)

# The ways from the folder of scripts to the package's: in most prefixes, in Debian's and in
# Fedora's, after `pip install --target`, and inside the wheel, where auditwheel looks.
set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  string(APPEND python t)
endif()
set(ways ../lib/${python}/site-packages ../lib/${python}/dist-packages
         ../lib64/${python}/site-packages .. ../..)
list(TRANSFORM ways REPLACE ".+" "$ORIGIN/\\0/inferq")
set_target_properties(inferq_cli PROPERTIES INSTALL_RPATH "${ways}")
set_target_properties(_core inferq_helper PROPERTIES INSTALL_RPATH $ORIGIN)

# Expat goes inside, if the system has an archive of it that is fit for a shared library.
include(CheckLibraryExists)
find_library(EXPAT_ARCHIVE libexpat.a)
if(EXPAT_ARCHIVE)
  set(CMAKE_REQUIRED_LINK_OPTIONS -shared -Wl,--exclude-libs,ALL)
  check_library_exists(${EXPAT_ARCHIVE} XML_ParserCreate "" EXPAT_ARCHIVE_FITS)
endif()
if(EXPAT_ARCHIVE_FITS)
  set_target_properties(EXPAT::EXPAT PROPERTIES IMPORTED_LOCATION ${EXPAT_ARCHIVE})
else()
  message(WARNING "No position-independent libexpat.a: this wheel will need the system's libexpat")
endif()
