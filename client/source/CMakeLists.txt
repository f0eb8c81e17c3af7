gpubridge_add_library(source
  SOURCES
    gather.cpp
    header_search.cpp
    nvcc.cpp
    nvcc_signatures.cpp
    nvcc_workspace.cpp
    outline.cpp
    read_source.cpp
    saved_code.cpp
    text_encoding.cpp
    tokens.cpp
  PUBLIC gpubridge_messages)
