# find_package(inferq) gives inferq::inferq, the shared library.
include("${CMAKE_CURRENT_LIST_DIR}/inferq-shared.cmake")

# The component "static" adds inferq::inferq_static, which needs expat.
if("static" IN_LIST inferq_FIND_COMPONENTS)
  include(CMakeFindDependencyMacro)
  find_dependency(Threads)
  find_dependency(EXPAT)
  include("${CMAKE_CURRENT_LIST_DIR}/inferq-archive.cmake")
endif()
