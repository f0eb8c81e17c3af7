gpubridge_add_library(command_line
  SOURCES
    binding.cpp
    command_line.cpp
    config_file.cpp
    json_failure.cpp
    resource_settings.cpp
    suggestion.cpp
  PRIVATE
    gpubridge_cluster
    gpubridge_node_paths
    gpubridge_os
    gpubridge_source
    CLI11::CLI11
    nlohmann_json::nlohmann_json)
# Optimising CLI11 and the JSON parser triples their compile time, for code that runs once.
target_compile_options(gpubridge_command_line PRIVATE -O0)

gpubridge_add_library(node_process
  SOURCES
    device_plan.cpp
    gpu_supervisor.cpp
    local_cluster.cpp
    node_main.cpp
    node_process.cpp
    node_settings.cpp
    owner_link.cpp
    rendezvous.cpp
    restart_policy.cpp
    roles.cpp
    service_manager.cpp
    shutdown_watch.cpp
    stop_flag.cpp
  PUBLIC gpubridge_command_line gpubridge_messages
  PRIVATE
    gpubridge_node_http
    gpubridge_node_server
    $<TARGET_NAME_IF_EXISTS:gpubridge_cuda>)
target_compile_definitions(gpubridge_node_process PRIVATE
  GPUBRIDGE_WITH_CPU=$<BOOL:${GPUBRIDGE_WITH_CPU}>
  GPUBRIDGE_WITH_CUDA=$<BOOL:${GPUBRIDGE_WITH_CUDA}>)
