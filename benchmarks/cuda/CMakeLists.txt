add_executable(bench_cuda
  arrays.cpp
  bare_driver.cpp
  copies.cpp
  launches.cpp
  main.cpp
  peers.cpp
  swarms.cpp
  testbed.cpp)
target_link_libraries(bench_cuda PRIVATE
  gpubridge_node gpubridge_node_process gpubridge_bench_harness gpubridge_cuda gpubridge_cuda_headers
  ${CMAKE_DL_LIBS})
add_dependencies(bench_cuda gpubridge_cli)

# CUB's host code needs nvcc, which the rest of the project does without, and is slow to compile for
# every architecture. So it is a library that is built on request, and loaded if it is there.
if(GPUBRIDGE_NVCC)
  set(library ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/cub_baseline.so)
  add_custom_command(OUTPUT ${library}
    COMMAND ${GPUBRIDGE_NVCC} -O2 -std=c++17 -arch=all-major --shared -Xcompiler=-fPIC
            -I${PROJECT_SOURCE_DIR} -o ${library} ${CMAKE_CURRENT_SOURCE_DIR}/cub_baseline.cu
    DEPENDS cub_baseline.cu cub_baseline.hpp
    VERBATIM)
  add_custom_target(cub_baseline DEPENDS ${library})
endif()

if(TARGET stand_in_driver)
  add_dependencies(bench_cuda stand_in_driver)
  add_test(NAME bench_cuda_stand_in COMMAND bench_cuda)
  set_tests_properties(bench_cuda_stand_in PROPERTIES TIMEOUT 600 ENVIRONMENT
    "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:stand_in_driver>;GPUBRIDGE_STAND_IN_DEVICES=2;GPUBRIDGE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache")
endif()
