# Nodes in the test's own process.
gpubridge_add_library(test_subject SOURCES subject.cpp PUBLIC gpubridge_test_nodes)
gpubridge_add_test(grain
  SOURCES calls_test.cpp state_test.cpp
  LINK gpubridge_test_subject)
target_compile_definitions(grain_test PRIVATE SAMPLE_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
gpubridge_add_test(grain_saving
  SOURCES drain_test.cpp ledger.cpp mistakes_test.cpp saving_test.cpp
  LINK gpubridge_test_subject)

# Real processes.
gpubridge_add_library(test_history SOURCES history.cpp PUBLIC gpubridge_os)
add_executable(journal_node journal_node.cpp)
target_link_libraries(journal_node PRIVATE gpubridge_node gpubridge_test_history)
gpubridge_add_library(test_journals
  SOURCES journal_callers.cpp journal_cluster.cpp
  PUBLIC gpubridge_client gpubridge_test_history gpubridge_test_servers)
add_dependencies(gpubridge_test_journals journal_node)
gpubridge_add_test(grain_cluster
  SOURCES crash_test.cpp faults_test.cpp operation_test.cpp
  LINK gpubridge_test_journals
  NEEDS gpubridge_cli sample_tally)
gpubridge_add_test(grain_admin
  SOURCES admin_commands_test.cpp
  LINK gpubridge_test_journals
  NEEDS gpubridge_cli)
# An application's own actor system passes messages by no way that ThreadSanitizer can see.
gpubridge_add_test(grain_waking NO_TSAN
  SOURCES topic_actor_test.cpp waking_test.cpp
  LINK gpubridge_test_journals gpubridge_node gpubridge_caf
  NEEDS gpubridge_cli)

foreach(target IN ITEMS gpubridge_test_subject gpubridge_test_history gpubridge_test_journals
                       journal_node)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

if(GPUBRIDGE_WITH_CUDA)
  gpubridge_add_test(lost_gpu SOURCES lost_gpu_test.cpp LINK gpubridge_test_subject NEEDS stand_in_driver)
  set_tests_properties(lost_gpu PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>)
  add_dependencies(grain_cluster_test stand_in_driver)
  target_compile_definitions(grain_cluster_test PRIVATE STAND_IN_DIR="$<TARGET_FILE_DIR:stand_in_driver>")
endif()
