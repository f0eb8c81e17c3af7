gpubridge_add_library(node_simulation
  SOURCES
    cluster.cpp
    compiler.cpp
    device.cpp
    file_system.cpp
    machine_disk.cpp
    mailbox.cpp
    network.cpp
    node_slot.cpp
    process.cpp
    scheduler.cpp
    sqlite_files.cpp
  PUBLIC gpubridge_node_server
  PRIVATE gpubridge_compiler gpubridge_compiler_cache SQLite::SQLite3)
