# What a wheel holds. The package's folder is complete by itself; the command goes onto the PATH.
install(TARGETS _core inferq_shared inferq_helper DESTINATION inferq COMPONENT python)
install(TARGETS inferq_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
install(FILES ${PROJECT_SOURCE_DIR}/python/inferq-redirect.pth
              ${PROJECT_SOURCE_DIR}/python/_inferq_redirect.py DESTINATION . COMPONENT python)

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

# A library goes inside, if the system has an archive of it that is fit for a shared library.
include(CheckLibraryExists)
function(link_inside target name symbol)
  find_library(${name}_ARCHIVE lib${name}.a)
  if(${name}_ARCHIVE)
    set(CMAKE_REQUIRED_LINK_OPTIONS -shared -Wl,--exclude-libs,ALL)
    check_library_exists(${${name}_ARCHIVE} ${symbol} "" ${symbol}_FITS)
  endif()
  if(${symbol}_FITS)
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${${name}_ARCHIVE})
  else()
    message(WARNING "No position-independent lib${name}.a: this wheel will need the system's lib${name}")
  endif()
endfunction()
link_inside(EXPAT::EXPAT expat XML_ParserCreate)
link_inside(PCRE2::8BIT pcre2-8 pcre2_compile_8)
