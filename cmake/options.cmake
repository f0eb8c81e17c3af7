# What is built. docs/installing.md has the same list.

include(CMakeDependentOption)

option(GPUBRIDGE_CLIENT_ONLY "Build only gpubridge::client, which needs neither CUDA nor LLVM" OFF)
if(GPUBRIDGE_CLIENT_ONLY)
  set(with_node OFF)
else()
  set(with_node ON)
endif()

cmake_dependent_option(GPUBRIDGE_WITH_CPU "Build the CPU device, which needs LLVM 19" ON with_node OFF)
cmake_dependent_option(GPUBRIDGE_WITH_CUDA "Build the CUDA back end" ON with_node OFF)
cmake_dependent_option(GPUBRIDGE_WITH_OPENCL "Build the OpenCL back end, which needs the ICD loader"
                       ON with_node OFF)
# A client can use it too, but Debian's UCX brings an LLVM with it.
option(GPUBRIDGE_WITH_UCX "Build the UCX transport, which needs UCX's headers" ${with_node})

option(GPUBRIDGE_INSTALL "Build the shared libraries, and have install rules" ${PROJECT_IS_TOP_LEVEL})
cmake_dependent_option(GPUBRIDGE_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL} with_node OFF)
cmake_dependent_option(GPUBRIDGE_BUILD_SAMPLES "Build the samples, which the tests need too"
                       ${PROJECT_IS_TOP_LEVEL} "NOT GPUBRIDGE_BUILD_TESTS" ON)
cmake_dependent_option(GPUBRIDGE_BUILD_BENCHMARKS "Build the benchmarks"
                       ${PROJECT_IS_TOP_LEVEL} with_node OFF)
cmake_dependent_option(GPUBRIDGE_BUILD_PYTHON "Build the Python package, which needs nanobind"
                       OFF GPUBRIDGE_INSTALL OFF)
option(GPUBRIDGE_WARNINGS_AS_ERRORS "Fail the build on a warning" OFF)

if(NOT PROJECT_IS_TOP_LEVEL AND NOT GPUBRIDGE_INSTALL AND NOT GPUBRIDGE_BUILD_SAMPLES
   AND NOT GPUBRIDGE_BUILD_BENCHMARKS)
  # A parent project builds only what it links.
  set_directory_properties(PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
