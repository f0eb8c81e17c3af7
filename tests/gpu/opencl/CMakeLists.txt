gpubridge_add_test(opencl_back_end
  SOURCES back_end_test.cpp
  LINK gpubridge_opencl gpubridge_opencl_platform gpubridge_test_rig)
set_tests_properties(opencl_back_end PROPERTIES ENVIRONMENT "${pocl_environment}")
