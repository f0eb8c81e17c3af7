# Clients that pause, fork, throw or cannot print.

add_executable(scripted_client scripted_client.cpp)
target_link_libraries(scripted_client PRIVATE gpubridge_node)
target_compile_options(scripted_client PRIVATE -O0)

gpubridge_add_test(client_process
  SOURCES process_test.cpp
  LINK gpubridge_node gpubridge_test_processes
  NEEDS scripted_client test_node)
if(GPUBRIDGE_WITH_UCX)
  target_compile_definitions(client_process_test PRIVATE WITH_UCX)
endif()

gpubridge_add_test(client_host
  SOURCES host_test.cpp ../endurance/network.cpp
  LINK gpubridge_node gpubridge_test_processes
  NEEDS scripted_client)
set_tests_properties(client_host PROPERTIES SKIP_RETURN_CODE 77)

gpubridge_add_test(connection SOURCES connection_test.cpp LINK gpubridge_node gpubridge_node_http)
