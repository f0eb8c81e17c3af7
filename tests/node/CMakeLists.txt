add_subdirectory(process)
if(GPUBRIDGE_WITH_CUDA)
  add_subdirectory(gpu_check)
endif()

# The public API from end to end, on the CPU device.
if(GPUBRIDGE_WITH_CPU)
  add_subdirectory(api)
  add_subdirectory(arrays)
  add_subdirectory(grains)
  add_subdirectory(fields)
  add_subdirectory(endurance)
  add_subdirectory(http)
endif()
