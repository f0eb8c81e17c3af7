gpubridge_add_library(node_paths SOURCES paths.cpp PRIVATE gpubridge_os)

gpubridge_add_library(node_folders
  SOURCES
    format.cpp
    location.cpp
    marks.cpp
    own_store.cpp
    save_recorder.cpp
    sharing.cpp
  PUBLIC gpubridge_client gpubridge_coordination gpubridge_node_paths)
