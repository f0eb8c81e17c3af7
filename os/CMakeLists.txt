gpubridge_add_library(os
  SOURCES
    child_process.cpp
    file_cache.cpp
    files.cpp
    fork.cpp
    log.cpp
    sealed.cpp
    sha256.cpp
    temporary_folder.cpp
    text_output.cpp
  PRIVATE OpenSSL::Crypto)
