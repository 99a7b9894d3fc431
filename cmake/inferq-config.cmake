# find_package(inferq) gives inferq::inferq, the shared library.
include("${CMAKE_CURRENT_LIST_DIR}/inferq-shared.cmake")

# The component "static" adds inferq::inferq_static, which needs expat and PCRE2.
if("static" IN_LIST inferq_FIND_COMPONENTS)
  include(CMakeFindDependencyMacro)
  find_dependency(Threads)
  find_dependency(EXPAT)
  list(PREPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")
  find_dependency(PCRE2)
  list(POP_FRONT CMAKE_MODULE_PATH)
  include("${CMAKE_CURRENT_LIST_DIR}/inferq-archive.cmake")
endif()
