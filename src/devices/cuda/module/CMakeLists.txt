# libinferq-cuda.so, which the engine loads for device="cuda". Nothing else links to CUDA.

# Machine code for the GPUs since Ampere, and code that the driver compiles for Turing and later ones.
set(CMAKE_CUDA_ARCHITECTURES "75-virtual;80-real;90-real;100-real;120" CACHE STRING "")
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
find_package(CUDAToolkit REQUIRED QUIET)
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
enable_language(CUDA)

# The rest of the tree's options are for C compilers.
get_directory_property(c_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(c_sources module.c products.c convolutions.c)
set_source_files_properties(${c_sources} PROPERTIES COMPILE_OPTIONS "${c_options}")
if(INFERQ_WERROR)
  set_source_files_properties(kernels.cu PROPERTIES COMPILE_OPTIONS
                              "--Werror=all-warnings;-Xcompiler=-Werror=switch")
endif()

add_library(inferq_cuda MODULE ${c_sources} kernels.cu)
target_include_directories(inferq_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(inferq_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_link_libraries(inferq_cuda PRIVATE CUDA::cuda_driver CUDA::cublasLt ${CUDNN_LIBRARY})
target_link_options(inferq_cuda PRIVATE LINKER:--exclude-libs,ALL)

# The toolkit's folder, and never that of its stub for the driver. A wheel for other machines sets
# this to nothing.
if(NOT DEFINED INFERQ_CUDA_RPATH)
  get_filename_component(cudnn_folder ${CUDNN_LIBRARY} DIRECTORY)
  set(INFERQ_CUDA_RPATH ${CUDAToolkit_LIBRARY_DIR} ${cudnn_folder})
endif()
if(SKBUILD)
  list(PREPEND INFERQ_CUDA_RPATH $ORIGIN/../nvidia/cu13/lib $ORIGIN/../nvidia/cudnn/lib)
endif()
set_target_properties(inferq_cuda PROPERTIES OUTPUT_NAME inferq-cuda
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_WITH_INSTALL_RPATH ON
                      INSTALL_RPATH "${INFERQ_CUDA_RPATH}")

add_dependencies(inferq_shared inferq_cuda)
if(SKBUILD)
  install(TARGETS inferq_cuda DESTINATION inferq COMPONENT python)
else()
  install(TARGETS inferq_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
