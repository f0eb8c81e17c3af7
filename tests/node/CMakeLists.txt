gpubridge_add_library(test_nodes SOURCES api/nodes.cpp PUBLIC gpubridge_node gpubridge_test_support)
target_compile_options(gpubridge_test_nodes PRIVATE -O0)

add_subdirectory(process)
if(GPUBRIDGE_WITH_CUDA)
  add_subdirectory(gpu_check)
endif()

# The public API from end to end, on the CPU device.
if(GPUBRIDGE_WITH_CPU)
  add_subdirectory(api)
  add_subdirectory(arrays)
  add_subdirectory(clients)
  add_subdirectory(grains)
  add_subdirectory(fields)
  add_subdirectory(endurance)
  add_subdirectory(simulation)
  add_subdirectory(http)
endif()
