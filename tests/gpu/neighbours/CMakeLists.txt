add_executable(keeper_node keeper_node.cpp)
target_link_libraries(keeper_node PRIVATE gpubridge_node)
target_compile_options(keeper_node PRIVATE -O0)

gpubridge_add_test(device_neighbours
  SOURCES neighbours_test.cpp
  LINK gpubridge_node gpubridge_test_processes
  NEEDS keeper_node stand_in_driver)
set_tests_properties(device_neighbours PROPERTIES
  ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>)
