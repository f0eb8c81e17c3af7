gpubridge_add_benchmark(cpu against_native.cpp against_pocl.cpp latencies.cpp long_kernels.cpp
                        main.cpp workloads.cpp)
target_link_libraries(bench_cpu PRIVATE gpubridge_cpu gpubridge_cpu_translator
                      gpubridge_opencl_platform)
set_source_files_properties(against_native.cpp PROPERTIES COMPILE_OPTIONS "-O3;-march=native")
set(here ${CMAKE_CURRENT_SOURCE_DIR})
gpubridge_embed_text(bench_cpu ${here}/kernels.cu gpubridge::bench cuda_kernels)
gpubridge_embed_text(bench_cpu ${here}/kernels.cl gpubridge::bench opencl_kernels)
gpubridge_embed_text(bench_cpu ${here}/streams.cu gpubridge::bench streaming_kernels)
