gpubridge_add_test(os
  SOURCES
    child_process_test.cpp
    file_cache_test.cpp
    files_test.cpp
    log_test.cpp
    ring_test.cpp
    text_output_test.cpp)
