gpubridge_add_library(source
  SOURCES
    gather.cpp
    header_search.cpp
    nvcc.cpp
    nvcc_host_uses.cpp
    nvcc_log.cpp
    nvcc_run.cpp
    nvcc_threads.cpp
    nvcc_types.cpp
    nvcc_workspace.cpp
    original.cpp
    outline.cpp
    read_source.cpp
    saved_code.cpp
    second_attempt.cpp
    text_encoding.cpp
    tokens.cpp
  PUBLIC gpubridge_messages Threads::Threads)
gpubridge_embed_text(gpubridge_source ${CMAKE_CURRENT_SOURCE_DIR}/nvcc_prelude.cuh
                     gpubridge::client nvcc_prelude)
