gpubridge_add_library(cuda
  SOURCES
    block_cache.cpp
    context.cpp
    cuda_device.cpp
    device_clock.cpp
    driver.cpp
    driver_pool.cpp
    engine.cpp
    host_copier.cpp
    memory_pool.cpp
    module.cpp
    module_loader.cpp
    pipeline.cpp
    staging.cpp
  PRIVATE gpubridge_cuda_headers gpubridge_device_memory gpubridge_messages gpubridge_scheduling
          ${CMAKE_DL_LIBS})
