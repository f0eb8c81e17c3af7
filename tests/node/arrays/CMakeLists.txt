gpubridge_add_test(array
  SOURCES collective_test.cpp loop_test.cpp numbers_test.cpp sharded_test.cpp stream_test.cpp
  LINK gpubridge_test_nodes)
gpubridge_add_test(array_kernels
  SOURCES access_test.cpp folding_test.cpp
  LINK gpubridge_test_nodes)
gpubridge_add_test(array_statistics
  SOURCES files_test.cpp statistics_test.cpp
  LINK gpubridge_test_nodes)
gpubridge_add_test(array_numpy
  SOURCES numpy_test.cpp
  LINK gpubridge_test_nodes gpubridge_test_workspace)
target_compile_definitions(array_numpy_test PRIVATE
  GPUBRIDGE_NUMPY_CASES="${CMAKE_CURRENT_SOURCE_DIR}/numpy_cases.py")
# With an empty cache, it compiles some hundred kernels.
set_tests_properties(array_numpy PROPERTIES TIMEOUT 1500)
gpubridge_add_test(applications
  SOURCES applications_test.cpp
  LINK gpubridge_client gpubridge_test_processes
  NEEDS gpubridge_cli sample_kmeans sample_option_pricing sample_solvers sample_training
        sample_vector_search)
