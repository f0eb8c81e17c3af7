if(NOT GPUBRIDGE_WITH_CPU)
  return()
endif()

# stand_in.hpp says how to use it. Its folder holds nothing else, and it is never installed.
add_library(stand_in_driver SHARED
  stand_in/cubin_index.cpp
  stand_in/device_calls.cpp
  stand_in/graph_calls.cpp
  stand_in/host_calls.cpp
  stand_in/machine.cpp
  stand_in/memory_calls.cpp
  stand_in/module_calls.cpp
  stand_in/peer_calls.cpp
  stand_in/stream_calls.cpp
  stand_in/tensor_calls.cpp)
target_link_libraries(stand_in_driver PRIVATE
  gpubridge_compiler_cache gpubridge_cpu gpubridge_cpu_translator gpubridge_cuda_headers fmt::fmt)
target_compile_options(stand_in_driver PRIVATE -O0)
target_link_options(stand_in_driver PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/stand_in/exports.map)
set_target_properties(stand_in_driver PROPERTIES
  OUTPUT_NAME cuda
  SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)

gpubridge_add_test(cuda
  SOURCES
    back_end_test.cpp
    block_cache_test.cpp
    clearing_test.cpp
    driver_test.cpp
    embedded_test.cpp
    graph_test.cpp
    hopper_test.cpp
    limits_test.cpp
    load_gate_test.cpp
    placement_test.cpp
    staging_test.cpp
  LINK gpubridge_node gpubridge_cuda gpubridge_cuda_headers gpubridge_test_nodes
       gpubridge_test_processes gpubridge_test_rig ${CMAKE_DL_LIBS}
  NEEDS stand_in_driver)
set_tests_properties(cuda PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>)
target_compile_definitions(cuda_test PRIVATE GPUBRIDGE_OTHER_LIBRARY="$<TARGET_FILE:OpenSSL::Crypto>")
