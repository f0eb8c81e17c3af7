gpubridge_add_library(node_server
  SOURCES
    admission.cpp
    devices.cpp
    embedded.cpp
    folder_keeper.cpp
    functions.cpp
    observation.cpp
    server.cpp
    session.cpp
    session_table.cpp
    store_closing.cpp
    this_machine.cpp
  PUBLIC gpubridge_client gpubridge_coordination gpubridge_node_folders
  PRIVATE
    gpubridge_actors
    gpubridge_compiler
    gpubridge_libraries
    $<TARGET_NAME_IF_EXISTS:gpubridge_cpu>
    $<TARGET_NAME_IF_EXISTS:gpubridge_cuda>
    $<TARGET_NAME_IF_EXISTS:gpubridge_opencl>)
set_property(SOURCE devices.cpp PROPERTY COMPILE_DEFINITIONS
  GPUBRIDGE_WITH_CPU=$<TARGET_EXISTS:gpubridge_cpu>
  GPUBRIDGE_WITH_CUDA=$<TARGET_EXISTS:gpubridge_cuda>
  GPUBRIDGE_WITH_OPENCL=$<TARGET_EXISTS:gpubridge_opencl>)

add_subdirectory(folders)
add_subdirectory(http)
add_subdirectory(process)
add_subdirectory(simulation)

add_library(gpubridge_node INTERFACE)
target_link_libraries(gpubridge_node INTERFACE gpubridge_node_process gpubridge_node_server
                      gpubridge_node_simulation)
add_dependencies(gpubridge_node gpubridge_compiler_worker)
