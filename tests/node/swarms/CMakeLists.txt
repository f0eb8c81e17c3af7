gpubridge_add_test(swarms
  SOURCES faults_test.cpp messages_test.cpp pressure_test.cpp queries_test.cpp upgrade_test.cpp
  LINK gpubridge_node gpubridge_test_bank)
set_tests_properties(swarms PROPERTIES ENVIRONMENT GPUBRIDGE_LOG_LEVEL=off)
gpubridge_add_test(swarm_processes
  SOURCES processes_test.cpp
  LINK gpubridge_node gpubridge_test_bank gpubridge_test_processes
  NEEDS gpubridge_cli sample_sensors)
