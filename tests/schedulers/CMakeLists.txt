gpubridge_add_test(schedulers SOURCES allotment_test.cpp rendezvous_file_test.cpp wait_test.cpp
                   LINK gpubridge_client gpubridge_test_processes
                   NEEDS gpubridge_cli saving_node)

cmake_path(GET GPUBRIDGE_ETCD PARENT_PATH etcd_dir)
set(environment BIN_DIR=$<TARGET_FILE_DIR:gpubridge_cli> ETCD_DIR=${etcd_dir})
if(TARGET stand_in_driver)
  add_dependencies(schedulers_test stand_in_driver)
  list(APPEND environment STAND_IN_DIR=$<TARGET_FILE_DIR:stand_in_driver>)
endif()

# A script exits with 77 where the machine lacks what it needs.
foreach(topic IN ITEMS kubernetes nodes slurm)
  add_test(NAME schedulers_${topic}
           COMMAND ${GPUBRIDGE_NUMPY_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${topic}_test.py)
  set_tests_properties(schedulers_${topic} PROPERTIES
    TIMEOUT 900 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endforeach()
