gpubridge_add_library(os
  SOURCES
    child_process.cpp
    clock.cpp
    disk.cpp
    file_cache.cpp
    files.cpp
    fork.cpp
    ids.cpp
    log.cpp
    sealed.cpp
    sha256.cpp
    simulated_process.cpp
    temporary_folder.cpp
    text.cpp
    text_output.cpp
    thread.cpp
  PRIVATE OpenSSL::Crypto)
