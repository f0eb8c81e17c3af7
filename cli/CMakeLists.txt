# What needs no cluster: array files, and the syntax of a kernel's arguments and a swarm's messages.
gpubridge_add_library(cli_input
  SOURCES
    arrays/array_reader.cpp
    arrays/fortran_reader.cpp
    arrays/input_file.cpp
    kernel_argument.cpp
    swarm_values.cpp
  PUBLIC gpubridge_messages
  PRIVATE gpubridge_command_line)

add_executable(gpubridge_cli
  arrays/array_output.cpp
  arrays/file_reduction.cpp
  arrays/file_set.cpp
  commands/backup.cpp
  commands/cache.cpp
  commands/call.cpp
  commands/certs.cpp
  commands/compile.cpp
  commands/doctor.cpp
  commands/grains.cpp
  commands/reduce.cpp
  commands/run.cpp
  commands/status.cpp
  commands/subscribe.cpp
  commands/swarm.cpp
  console.cpp
  doctor/cluster_checks.cpp
  doctor/machine_checks.cpp
  grain_reports.cpp
  interruption.cpp
  json_report.cpp
  main.cpp
  operands.cpp
  output_files.cpp
  progress_bar.cpp
  session.cpp
  source_flags.cpp
  text_report.cpp
  transfers.cpp
  version.cpp)
set_target_properties(gpubridge_cli PROPERTIES OUTPUT_NAME gpubridge)
target_link_libraries(gpubridge_cli PRIVATE
  gpubridge_cli_input gpubridge_command_line gpubridge_node_process gpubridge_node gpubridge_source
  gpubridge_compiler CLI11::CLI11 OpenSSL::Crypto SQLite::SQLite3 fmt::fmt
  nlohmann_json::nlohmann_json)
# The bytes of an array never pass through these files, so optimising them only slows the build.
target_compile_options(gpubridge_cli PRIVATE -O0)
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS
  GPUBRIDGE_VERSION="${PROJECT_VERSION}"
  GPUBRIDGE_WITH_CPU=$<BOOL:${GPUBRIDGE_WITH_CPU}>
  GPUBRIDGE_WITH_CUDA=$<BOOL:${GPUBRIDGE_WITH_CUDA}>
  GPUBRIDGE_WITH_OPENCL=$<BOOL:${GPUBRIDGE_WITH_OPENCL}>
  GPUBRIDGE_WITH_UCX=$<BOOL:${GPUBRIDGE_WITH_UCX}>)
