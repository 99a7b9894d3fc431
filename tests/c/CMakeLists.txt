# Each test_*.c is one cmocka program. It may include the engine's own headers.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS test_*.c)
if(WIN32)
  # Windows has no CUDA module, fork or cgroups.
  list(FILTER test_sources EXCLUDE REGEX "/(test_cuda_.*|test_fork|test_resources|.*_linux)\\.c$")
endif()
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE support)
  add_test(NAME ${name} COMMAND ${name})
endforeach()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
list(FILTER support_sources EXCLUDE REGEX "/host_[a-z]*\\.c$")
add_library(support STATIC ${support_sources} support/host_${system}.c)
target_include_directories(support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
if(WIN32)
  target_include_directories(support SYSTEM PUBLIC ${windows_tools}/libraries/include)
  target_link_libraries(support PUBLIC inferq_static pthread
                        ${windows_tools}/libraries/lib/libcmocka.dll.a)
else()
  target_link_libraries(support PUBLIC inferq_static cmocka)
endif()

# For poison.c. Only the programs that link it make the calls go there.
set(poisoning -Wl,--wrap=iq_buffer_allocate,--wrap=iq_workspace_reserve)
foreach(source ${test_sources})
  file(STRINGS ${source} runs_trials REGEX "^#include \"support/trial.h\"")
  get_filename_component(name ${source} NAME_WE)
  if(runs_trials)
    target_link_options(${name} PRIVATE ${poisoning})
  endif()
endforeach()

# The trials of integer products again, on emulated AVX-VNNI. Its objects hide the library's.
if(TARGET emulated_avxvnni)
  foreach(subject i16 images products weight_formats)
    set(name test_cpu_${subject}_avxvnni)
    add_executable(${name} cpu/test_cpu_${subject}.c)
    target_link_libraries(${name} PRIVATE emulated_avxvnni emulated_dispatch support)
    target_link_options(${name} PRIVATE ${poisoning})
  endforeach()
  add_test(NAME test_cpu_i16_avxvnni COMMAND test_cpu_i16_avxvnni)
  add_test(NAME test_cpu_images_avxvnni COMMAND test_cpu_images_avxvnni integer*)
  add_test(NAME test_cpu_products_avxvnni COMMAND test_cpu_products_avxvnni)
  add_test(NAME test_cpu_weight_formats_avxvnni COMMAND test_cpu_weight_formats_avxvnni)
endif()

target_sources(test_findings PRIVATE ${PROJECT_SOURCE_DIR}/fuzz/run.c)
foreach(name test_allocation test_exit test_findings test_lanes test_operator_list)
  target_compile_definitions(${name} PRIVATE IQ_TEST_ROOT="${PROJECT_SOURCE_DIR}")
endforeach()
foreach(function malloc calloc realloc free iq_aligned_allocate iq_aligned_free iq_pages_allocate
                 iq_handle_map)
  target_link_options(test_allocation PRIVATE -Wl,--wrap=${function})
endforeach()
foreach(function malloc calloc realloc iq_aligned_allocate iq_pages_allocate iq_pages_free)
  target_link_options(test_cpu_requests PRIVATE -Wl,--wrap=${function})
endforeach()

# LLD would send __real_malloc through the import of malloc, which it has wrapped too.
if(WIN32)
  set(real_names malloc calloc realloc free)
  list(TRANSFORM real_names REPLACE ".+" "__real_\\0=_\\0_base")
  target_compile_definitions(test_allocation PRIVATE ${real_names})
  target_compile_definitions(test_cpu_requests PRIVATE ${real_names})
endif()

if(INFERQ_SANITIZE OR CMAKE_CROSSCOMPILING)
  target_compile_definitions(support PRIVATE IQ_TEST_NO_FORK)
endif()

# There the CUDA stand-in's plain loops would take minutes over all the trials.
if(INFERQ_SANITIZE STREQUAL thread OR CMAKE_CROSSCOMPILING)
  target_compile_definitions(support PRIVATE IQ_TEST_IS_SLOW)
endif()

# A lost wake-up would otherwise hang these.
set_tests_properties(test_queue test_stress test_parallel PROPERTIES TIMEOUT 120)

# A made-up accelerator, in a folder like a wheel's.
set(fake_folder ${PROJECT_BINARY_DIR}/fake_provider)
add_library(fake_provider MODULE devices/provider/fake.c)
target_include_directories(fake_provider PRIVATE ${PROJECT_SOURCE_DIR}/include
                                                 ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fake_provider PRIVATE inferq_os)
set_target_properties(fake_provider PROPERTIES OUTPUT_NAME onnxruntime
                                               LIBRARY_OUTPUT_DIRECTORY ${fake_folder})
if(WIN32)
  export_functions(fake_provider devices/provider/fake.c)
endif()
foreach(provider cuda openvino)
  set(name onnxruntime_providers_${provider})
  file(WRITE ${fake_folder}/${CMAKE_SHARED_MODULE_PREFIX}${name}${CMAKE_SHARED_MODULE_SUFFIX} "")
endforeach()

# An emulator does not follow a program that starts another.
set(helper ${PROJECT_BINARY_DIR}/inferq-helper${CMAKE_EXECUTABLE_SUFFIX})
if(CMAKE_CROSSCOMPILING_EMULATOR AND NOT WIN32)
  file(WRITE ${helper}.sh "#!/bin/sh\nexec ${CMAKE_CROSSCOMPILING_EMULATOR} ${helper} \"$@\"\n")
  file(CHMOD ${helper}.sh PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
  set(helper ${helper}.sh)
endif()
set_source_files_properties(support/fleet_support.c PROPERTIES COMPILE_DEFINITIONS
  "IQ_TEST_HELPER=\"${helper}\";IQ_TEST_FAKE_PROVIDER=\"${fake_folder}\"")
add_dependencies(support fake_provider inferq_helper)
set_source_files_properties(support/gpu_support.c PROPERTIES COMPILE_DEFINITIONS
  "IQ_TEST_MODULES=\"${CMAKE_CURRENT_BINARY_DIR}\"")
if(WIN32)
  return()
endif()

set_tests_properties(test_fork PROPERTIES TIMEOUT 120)
add_executable(soak soak/soak.c soak/record.c)
target_link_libraries(soak PRIVATE support)

# Stand-ins for the CUDA module: one that needs no GPU, and one that wraps a module in faults.
add_library(host_gpu MODULE cuda/stand_ins/host.c cuda/stand_ins/host_kernels.c)
add_library(faulty_gpu MODULE cuda/stand_ins/faulty.c)
foreach(name host_gpu faulty_gpu)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${name} PRIVATE m)
  add_dependencies(support ${name})
endforeach()
