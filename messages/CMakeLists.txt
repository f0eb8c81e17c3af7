gpubridge_add_library(messages
  SOURCES
    argument_check.cpp
    chunk_memory.cpp
    codec.cpp
    compiled_code.cpp
    cpp_tokens.cpp
    deferred_kernels.cpp
    dtype.cpp
    entry_lookup.cpp
    error.cpp
    exchange_plan.cpp
    grains.cpp
    linked_files.cpp
    npy_header.cpp
    protocol.cpp
    tiling.cpp
  PUBLIC gpubridge_os)
