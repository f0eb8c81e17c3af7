add_library(test_plugin MODULE plugin.cpp)
target_link_libraries(test_plugin PRIVATE gpubridge_api)
set_target_properties(test_plugin PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(test_plugin PRIVATE -O0)

add_library(future_plugin MODULE future_plugin.cpp)
target_link_libraries(future_plugin PRIVATE gpubridge_api)

add_executable(function_node function_node.cpp)
target_link_libraries(function_node PRIVATE gpubridge_node)
target_compile_options(function_node PRIVATE -O0)

gpubridge_add_test(libraries
  SOURCES call_test.cpp gemm_test.cpp grain_test.cpp plugin_test.cpp
  LINK gpubridge_test_nodes gpubridge_test_processes
  NEEDS function_node future_plugin test_plugin)
target_compile_definitions(libraries_test PRIVATE
  TEST_PLUGIN="$<TARGET_FILE:test_plugin>"
  FUTURE_PLUGIN="$<TARGET_FILE:future_plugin>"
  OTHER_LIBRARY="$<TARGET_FILE:OpenSSL::Crypto>")

if(TARGET sample_sort_plugin)
  add_dependencies(libraries_test sample_sort_plugin)
  target_sources(libraries_test PRIVATE sort_test.cpp)
endif()

if(NOT TARGET stand_in_driver)
  return()
endif()
add_dependencies(libraries_test stand_in_driver)
target_compile_definitions(libraries_test PRIVATE STAND_IN_DIR="$<TARGET_FILE_DIR:stand_in_driver>")

if(EXISTS ${GPUBRIDGE_CUDA_INCLUDE_DIR}/cublas_api.h)
  add_library(stand_in_cublas MODULE stand_in_cublas.cpp)
  target_link_libraries(stand_in_cublas PRIVATE
    gpubridge_cuda_headers gpubridge_messages stand_in_driver)
  add_dependencies(libraries_test stand_in_cublas)
  add_test(NAME gemm_on_stand_in COMMAND libraries_test --source-file=*gemm_test.cpp)
  set_tests_properties(gemm_on_stand_in PROPERTIES TIMEOUT 600 ENVIRONMENT
    "GPUBRIDGE_TEST_BACK_END=cuda;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>;GPUBRIDGE_CUBLAS=$<TARGET_FILE:stand_in_cublas>")
endif()
