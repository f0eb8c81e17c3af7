gpubridge_add_library(bench_harness SOURCES harness.cpp PUBLIC gpubridge_messages fmt::fmt)

if(GPUBRIDGE_WITH_CUDA)
  add_subdirectory(cuda)
endif()

function(gpubridge_add_benchmark name)
  add_executable(bench_${name} ${ARGN})
  target_link_libraries(bench_${name} PRIVATE gpubridge_bench_harness gpubridge_node)
endfunction()

gpubridge_add_benchmark(compile compile.cpp)
target_link_libraries(bench_compile PRIVATE gpubridge_cuda_headers ${GPUBRIDGE_NVRTC_LIBRARY})
target_compile_definitions(bench_compile PRIVATE
  GPUBRIDGE_CUDA_INCLUDE_DIR="${GPUBRIDGE_CUDA_INCLUDE_DIR}")
if(GPUBRIDGE_WITH_CPU)
  gpubridge_add_benchmark(cpu_sum cpu_sum.cpp)
  # The baseline gets all that this machine's processor has.
  target_compile_options(bench_cpu_sum PRIVATE -O3 -march=native)
  gpubridge_add_benchmark(scale scale.cpp)
  gpubridge_add_benchmark(stream stream.cpp)
  add_dependencies(bench_stream gpubridge_cli)
  gpubridge_add_library(bench_peers SOURCES remote/peer_process.cpp remote/plain_caf.cpp
                        PRIVATE gpubridge_bench_harness gpubridge_caf)
  gpubridge_add_benchmark(grains grains/main.cpp grains/meter_cluster.cpp grains/saving.cpp)
  target_link_libraries(bench_grains PRIVATE gpubridge_bench_peers)
  gpubridge_add_benchmark(arrays arrays/main.cpp arrays/open_mpi.cpp)
  target_link_libraries(bench_arrays PRIVATE gpubridge_bench_peers)
  add_dependencies(bench_arrays gpubridge_cli)
endif()
if(TARGET gpubridge_test_workload)
  gpubridge_add_benchmark(simulation simulation.cpp)
  target_link_libraries(bench_simulation PRIVATE gpubridge_test_workload)
endif()
if(GPUBRIDGE_WITH_CPU AND GPUBRIDGE_WITH_OPENCL)
  add_subdirectory(cpu)
endif()
if(GPUBRIDGE_WITH_CPU AND GPUBRIDGE_WITH_OPENCL AND GPUBRIDGE_WITH_UCX)
  gpubridge_add_benchmark(remote
    remote/main.cpp
    remote/pocl_remote.cpp
    remote/raw_tcp.cpp)
  target_link_libraries(bench_remote PRIVATE gpubridge_bench_peers gpubridge_opencl_platform)
  add_dependencies(bench_remote gpubridge_cli)
endif()
