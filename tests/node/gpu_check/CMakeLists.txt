# The bundle of scripts/gpu-check runs gpu_nodes on a real GPU. Here it has the stand-in driver.
gpubridge_add_test(gpu_nodes
  SOURCES gpu_nodes_test.cpp
  LINK gpubridge_client gpubridge_test_bank gpubridge_test_processes
  NEEDS gpubridge_cli sample_reduction sample_tally)
# The public API's own tests of answers, with that GPU in place of the CPU device.
gpubridge_add_test(gpu_api
  SOURCES
    ../api/argument_test.cpp
    ../api/reduction_test.cpp
    ../arrays/folding_test.cpp
    ../arrays/numbers_test.cpp
    ../arrays/sharded_test.cpp
    ../arrays/statistics_test.cpp
  LINK gpubridge_test_nodes)
if(GPUBRIDGE_WITH_CUDA)
  target_sources(gpu_api_test PRIVATE borrow_test.cpp)
  target_link_libraries(gpu_api_test PRIVATE
    gpubridge_cuda gpubridge_cuda_headers gpubridge_test_processes)
endif()
# cuBLAS and CUB need a real driver, so this is no test of CTest's.
add_executable(gpu_libraries_test ../libraries/gemm_test.cpp ../libraries/sort_test.cpp)
target_link_libraries(gpu_libraries_test PRIVATE
  gpubridge_test_support fmt::fmt gpubridge_test_nodes gpubridge_test_processes)
target_compile_options(gpu_libraries_test PRIVATE -O0)
if(TARGET sample_sort_plugin)
  add_dependencies(gpu_libraries_test sample_sort_plugin)
endif()
if(NOT TARGET stand_in_driver)
  set_tests_properties(gpu_nodes gpu_api PROPERTIES DISABLED TRUE)
  return()
endif()

add_dependencies(gpu_nodes_test stand_in_driver)
add_dependencies(gpu_api_test stand_in_driver)
set(stand_in LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>)
set_tests_properties(gpu_nodes PROPERTIES ENVIRONMENT ${stand_in})
set_tests_properties(gpu_api PROPERTIES ENVIRONMENT "${stand_in};GPUBRIDGE_TEST_BACK_END=cuda")

# A sanitizer's runtime is not for carrying.
if(GPUBRIDGE_BUILD_BENCHMARKS AND NOT CMAKE_CXX_FLAGS MATCHES sanitize)
  if(EXISTS ${GPUBRIDGE_CUDA_INCLUDE_DIR}/cublas_api.h)
    set(stand_in_cublas $<TARGET_FILE:stand_in_cublas>)
  endif()
  add_test(NAME gpu_check_stand_in
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bundle_test.sh ${PROJECT_SOURCE_DIR}
                   ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${GPUBRIDGE_NVRTC_LIBRARY}
                   ${GPUBRIDGE_CUDA_INCLUDE_DIR} ${stand_in_cublas})
  set_tests_properties(gpu_check_stand_in PROPERTIES TIMEOUT 600 ENVIRONMENT ${stand_in})
endif()
