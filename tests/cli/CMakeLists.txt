function(gpubridge_has_numpy result python)
  execute_process(COMMAND ${python} -c "import numpy" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(GPUBRIDGE_NUMPY_PYTHON python3 HINTS /usr/bin VALIDATOR gpubridge_has_numpy
             DOC "A Python 3 that has NumPy" REQUIRED)

gpubridge_add_library(test_workspace
  SOURCES program.cpp workspace.cpp
  PUBLIC gpubridge_test_processes)
target_compile_definitions(gpubridge_test_workspace PRIVATE
  GPUBRIDGE_PYTHON="${GPUBRIDGE_NUMPY_PYTHON}")
target_compile_options(gpubridge_test_workspace PRIVATE -O0)

gpubridge_add_test(cli_input
  SOURCES array_reader_test.cpp kernel_argument_test.cpp
  LINK gpubridge_cli_input gpubridge_test_workspace)

if(GPUBRIDGE_WITH_CPU)
  foreach(topic IN ITEMS compile doctor interruption reduce run security swarm trace usage)
    gpubridge_add_test(cli_${topic}
      SOURCES ${topic}_test.cpp
      LINK gpubridge_test_workspace
      NEEDS gpubridge_cli)
  endforeach()
  target_compile_definitions(cli_usage_test PRIVATE GPUBRIDGE_VERSION="${PROJECT_VERSION}")
endif()

if(GPUBRIDGE_WITH_OPENCL)
  gpubridge_add_test(cli_opencl
    SOURCES opencl_test.cpp
    LINK gpubridge_test_workspace
    NEEDS gpubridge_cli)
  set_tests_properties(cli_opencl PROPERTIES ENVIRONMENT "${pocl_environment}")
endif()

if(TARGET stand_in_driver)
  gpubridge_add_test(cli_gpu
    SOURCES gpu_test.cpp
    LINK gpubridge_test_workspace
    NEEDS gpubridge_cli stand_in_driver)
  target_compile_definitions(cli_gpu_test PRIVATE STAND_IN_DIR="$<TARGET_FILE_DIR:stand_in_driver>")
endif()
