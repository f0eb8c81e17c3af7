gpubridge_add_library(test_rig
  SOURCES
    own_process.cpp
    rig.cpp
    values.cpp
  PUBLIC gpubridge_test_compile
  PRIVATE gpubridge_compiler_cache)
target_compile_options(gpubridge_test_rig PRIVATE -O0)
gpubridge_embed_text(gpubridge_test_rig ${CMAKE_CURRENT_SOURCE_DIR}/control_kernels.cu
                     gpubridge::test control_kernels)
gpubridge_embed_text(gpubridge_test_rig ${CMAKE_CURRENT_SOURCE_DIR}/control_kernels.cl
                     gpubridge::test opencl_control_kernels)

gpubridge_add_library(test_back_end SOURCES back_end.cpp PUBLIC gpubridge_test_rig)
target_compile_options(gpubridge_test_back_end PRIVATE -O0)

gpubridge_add_test(conformance
  SOURCES
    hopper_test.cpp
    kernel_test.cpp
    list_test.cpp
    memory_test.cpp
    neighbours_test.cpp
    operation_test.cpp
    stream_test.cpp
  LINK gpubridge_test_back_end)
gpubridge_embed_text(conformance_test ${CMAKE_CURRENT_SOURCE_DIR}/feature_kernels.cu
                     gpubridge::test cuda_feature_kernels)
gpubridge_embed_text(conformance_test ${CMAKE_CURRENT_SOURCE_DIR}/feature_kernels.cl
                     gpubridge::test opencl_feature_kernels)
gpubridge_embed_text(conformance_test ${CMAKE_CURRENT_SOURCE_DIR}/hopper_kernels.cu
                     gpubridge::test hopper_kernels)
foreach(back_end IN ITEMS cpu cuda opencl)
  string(TOUPPER GPUBRIDGE_WITH_${back_end} option)
  if(${option})
    target_link_libraries(gpubridge_test_back_end PRIVATE gpubridge_${back_end})
    target_compile_definitions(gpubridge_test_back_end PRIVATE ${option})
  endif()
endforeach()
if(GPUBRIDGE_WITH_CUDA)
  target_link_libraries(gpubridge_test_back_end PRIVATE gpubridge_cuda_headers)
endif()

# The one program runs once for each back end; with none named, it takes the CPU device.
add_test(NAME conformance_cuda COMMAND conformance_test)
set_tests_properties(conformance conformance_cuda PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
set_tests_properties(conformance_cuda PROPERTIES ENVIRONMENT GPUBRIDGE_TEST_BACK_END=cuda)
if(GPUBRIDGE_WITH_OPENCL)
  target_link_libraries(gpubridge_test_back_end PRIVATE gpubridge_opencl_platform)
  add_test(NAME conformance_opencl COMMAND conformance_test)
  set_tests_properties(conformance_opencl PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS tsan
    ENVIRONMENT "GPUBRIDGE_TEST_BACK_END=opencl;${pocl_environment}")
endif()
if(TARGET stand_in_driver)
  add_dependencies(conformance_test stand_in_driver)
  add_test(NAME conformance_stand_in COMMAND conformance_test)
  set_tests_properties(conformance_stand_in PROPERTIES TIMEOUT 600 LABELS tsan
    ENVIRONMENT "GPUBRIDGE_TEST_BACK_END=cuda;LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>")
endif()

add_subdirectory(programs)
