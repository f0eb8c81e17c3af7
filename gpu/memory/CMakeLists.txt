# What the back ends' allocators have in common.
gpubridge_add_library(device_memory
  SOURCES
    host_memory.cpp
    margins.cpp
  PRIVATE gpubridge_messages)
