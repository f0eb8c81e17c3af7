# The bundle of scripts/gpu-check has no stand-in, and runs the rest on a real GPU.
gpubridge_add_test(gpu_paths
  SOURCES direct_test.cpp gpu_cluster.cpp
  LINK gpubridge_node gpubridge_node_http gpubridge_test_processes
  NEEDS gpubridge_cli)
if(NOT TARGET stand_in_driver)
  set_tests_properties(gpu_paths PROPERTIES DISABLED TRUE)
  return()
endif()

add_dependencies(gpu_paths_test stand_in_driver)
target_sources(gpu_paths_test PRIVATE fallback_test.cpp)
set_tests_properties(gpu_paths PROPERTIES ENVIRONMENT
  "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>;GPUBRIDGE_STAND_IN_DEVICES=3")

if(EXISTS ${GPUBRIDGE_CUDA_INCLUDE_DIR}/nccl.h)
  add_library(stand_in_nccl MODULE stand_in_nccl.cpp)
  target_link_libraries(stand_in_nccl PRIVATE
    gpubridge_cuda_headers gpubridge_messages stand_in_driver fmt::fmt)
  target_compile_options(stand_in_nccl PRIVATE -O0)
  add_dependencies(gpu_paths_test stand_in_nccl)
  target_sources(gpu_paths_test PRIVATE nccl_test.cpp)
  target_compile_definitions(gpu_paths_test PRIVATE STAND_IN_NCCL="$<TARGET_FILE:stand_in_nccl>")
endif()
