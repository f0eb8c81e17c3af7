gpubridge_add_test(source
  SOURCES
    nvcc_test.cpp
    read_source_test.cpp
    saved_code_test.cpp
  LINK gpubridge_source ${GPUBRIDGE_NVRTC_LIBRARY})
target_include_directories(source_test SYSTEM PRIVATE ${GPUBRIDGE_CUDA_INCLUDE_DIR})
target_compile_definitions(source_test PRIVATE
  FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}"
  TOOLKIT_HEADERS="${GPUBRIDGE_CUDA_INCLUDE_DIR}")
