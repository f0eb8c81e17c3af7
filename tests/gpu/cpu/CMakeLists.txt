gpubridge_add_test(cpu_device
  SOURCES
    block_set_test.cpp
    control_flow_test.cpp
    cooperation_test.cpp
    cpu_rig.cpp
    long_kernel_test.cpp
    memory_test.cpp
    race_test.cpp
    reporting_test.cpp
    safety_test.cpp
  LINK gpubridge_cpu gpubridge_cpu_translator gpubridge_test_rig)
gpubridge_embed_text(cpu_device_test ${CMAKE_CURRENT_SOURCE_DIR}/unruly_kernels.cu
                     gpubridge::test unruly_kernels)
