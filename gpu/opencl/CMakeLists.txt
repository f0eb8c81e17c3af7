find_package(OpenCL 2.0 REQUIRED)

gpubridge_add_library(opencl_platform SOURCES platform.cpp PUBLIC OpenCL::OpenCL)
target_compile_definitions(gpubridge_opencl_platform PUBLIC CL_TARGET_OPENCL_VERSION=200)

gpubridge_add_library(opencl
  SOURCES
    allocator.cpp
    context.cpp
    dispatcher.cpp
    loaded_program.cpp
    opencl_device.cpp
    pipeline.cpp
  PRIVATE gpubridge_device_memory gpubridge_messages gpubridge_opencl_platform gpubridge_scheduling)

# The driver's compiler reads what users wrote, so it runs in a worker process alone.
gpubridge_add_worker(gpubridge_compiler_opencl_worker gpubridge-compiler-opencl compiler/main.cpp
                     gpubridge_opencl_platform fmt::fmt ${CMAKE_DL_LIBS})
target_sources(gpubridge_compiler_opencl_worker PRIVATE
  compiler/build.cpp
  compiler/build_log.cpp
  compiler/describe.cpp
  compiler/inputs.cpp
  compiler/sandbox.cpp)
add_dependencies(gpubridge_compiler_worker gpubridge_compiler_opencl_worker)
