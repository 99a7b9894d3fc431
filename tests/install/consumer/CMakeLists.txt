# A user's project, which knows inferq only as an installed package.
cmake_minimum_required(VERSION 3.20)
project(consumer C)

add_executable(queue ../../../examples/queue.c)
if(STATIC)
  find_package(inferq 0.1 REQUIRED COMPONENTS static)
  target_link_libraries(queue PRIVATE inferq::inferq_static)
else()
  find_package(inferq 0.1 REQUIRED)
  target_link_libraries(queue PRIVATE inferq::inferq)
endif()
