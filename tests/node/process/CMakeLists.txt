gpubridge_add_test(command_line SOURCES command_line_test.cpp LINK gpubridge_command_line)

# The rest expects nodes to have the CPU device.
if(NOT GPUBRIDGE_WITH_CPU)
  return()
endif()

add_executable(test_node test_node.cpp)
target_link_libraries(test_node PRIVATE gpubridge_node)

gpubridge_add_test(node_process
  SOURCES node_main_test.cpp policy_test.cpp
  LINK gpubridge_node gpubridge_test_processes
  NEEDS test_node)

add_executable(saving_node saving_node.cpp)
target_link_libraries(saving_node PRIVATE gpubridge_node)
target_compile_options(saving_node PRIVATE -O0)

gpubridge_add_test(node_saves
  SOURCES
    default_folders_test.cpp
    etcd_quota_test.cpp
    folder_mixes_test.cpp
    stopping_test.cpp
    upgrade_test.cpp
  LINK gpubridge_client gpubridge_test_servers
  NEEDS saving_node)
target_compile_definitions(node_saves_test PRIVATE NODE_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/..")

if(GPUBRIDGE_WITH_CUDA)
  add_dependencies(node_saves_test stand_in_driver)
  target_compile_definitions(node_saves_test PRIVATE
    STAND_IN_DIR="$<TARGET_FILE_DIR:stand_in_driver>")

  gpubridge_add_test(gpu_children
    SOURCES gpu_children_test.cpp
    LINK gpubridge_node gpubridge_test_processes
    NEEDS test_node stand_in_driver)
  target_compile_definitions(gpu_children_test PRIVATE
    STAND_IN_DIR="$<TARGET_FILE_DIR:stand_in_driver>")
endif()
