gpubridge_add_test(cluster
  SOURCES link_test.cpp parts_test.cpp placement_test.cpp runtime_test.cpp shared_memory_test.cpp
          tls_test.cpp
  LINK gpubridge_coordination)
gpubridge_add_test(store
  SOURCES store/batcher_test.cpp store/implementations_test.cpp store/suite_test.cpp
  LINK gpubridge_node gpubridge_test_servers)

if(GPUBRIDGE_WITH_UCX)
  add_subdirectory(ucx)
endif()
