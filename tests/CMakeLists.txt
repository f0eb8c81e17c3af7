find_package(doctest REQUIRED)

# Where scripts/setup puts the tools that it does not install.
list(APPEND CMAKE_PROGRAM_PATH ${PROJECT_SOURCE_DIR}/build/tools)
find_program(GPUBRIDGE_ETCD etcd REQUIRED)

gpubridge_add_library(test_support
  SOURCES
    support/main.cpp
    support/scratch.cpp
  PUBLIC doctest::doctest gpubridge_messages)
target_compile_definitions(gpubridge_test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

gpubridge_add_library(test_processes SOURCES support/processes.cpp PUBLIC gpubridge_test_support)
target_compile_options(gpubridge_test_processes PRIVATE -O0)

gpubridge_add_library(test_servers
  SOURCES
    support/cuttable_line.cpp
    support/etcd_cluster.cpp
  PUBLIC gpubridge_coordination gpubridge_test_processes)
target_compile_options(gpubridge_test_servers PRIVATE -O0)
target_compile_definitions(gpubridge_test_servers PRIVATE ETCD="${GPUBRIDGE_ETCD}")

# The preset tsan builds and runs the doctest programs in these folders.
set(tsan_folders
  actors client client/source cluster cluster/ucx messages os
  gpu/compiler gpu/compiler_cache gpu/conformance gpu/conformance/programs gpu/cpu gpu/opencl
  gpu/scheduling node/api node/clients node/grains)
add_custom_target(tsan_tests)

# A doctest program NAME_test, run by CTest as NAME. NEEDS lists the programs that it starts, and
# NO_TSAN keeps it out of the preset tsan.
function(gpubridge_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg NO_TSAN "" "SOURCES;LINK;NEEDS")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE gpubridge_test_support fmt::fmt ${arg_LINK})
  # Optimising test bodies would double the build's time and find nothing.
  target_compile_options(${name}_test PRIVATE -O0)
  if(arg_NEEDS)
    add_dependencies(${name}_test ${arg_NEEDS})
  endif()
  add_test(NAME ${name} COMMAND ${name}_test)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/tests ${CMAKE_CURRENT_SOURCE_DIR})
  if(folder IN_LIST tsan_folders AND NOT arg_NO_TSAN)
    add_dependencies(tsan_tests ${name}_test)
    set_tests_properties(${name} PROPERTIES LABELS tsan)
  endif()
endfunction()

# PoCL keeps out of the user's cache, and has threads to spare while a kernel holds one.
set(pocl_environment POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/pocl-cache POCL_MAX_PTHREAD_COUNT=4)

foreach(layer IN ITEMS os messages cluster client gpu actors node cli)
  add_subdirectory(${layer})
endforeach()

if(GPUBRIDGE_WITH_CPU)
  add_subdirectory(fuzz)
  add_subdirectory(released)
  add_subdirectory(schedulers)
endif()
# NVRTC 12 refuses some code that 13 takes. These run gpubridge's own kernels with the toolkit that
# scripts/setup has put beside the build's.
set(cuda_12 ${PROJECT_SOURCE_DIR}/build/cuda)
cmake_path(IS_PREFIX cuda_12 ${GPUBRIDGE_CUDA_INCLUDE_DIR} is_built_with_it)
if(GPUBRIDGE_WITH_CPU AND EXISTS ${cuda_12} AND NOT is_built_with_it)
  add_test(NAME cuda_12_arrays COMMAND array_statistics_test)
  add_test(NAME cuda_12_swarms
           COMMAND swarms_test --source-file=*messages_test.cpp,*queries_test.cpp)
  add_test(NAME cuda_12_headers COMMAND compiler_source_test "--test-case=*standard header*")
  set_tests_properties(cuda_12_arrays cuda_12_headers cuda_12_swarms PROPERTIES
    TIMEOUT 600 ENVIRONMENT "GPUBRIDGE_CUDA_ROOT=${cuda_12};GPUBRIDGE_LOG_LEVEL=off")
endif()
# Before 12.6, libcu++ has other files, which include each other in another way.
if(EXISTS ${cuda_12}-12.2)
  add_test(NAME cuda_12_2_headers
           COMMAND compiler_source_test "--test-case=*standard header*,*supplied headers*,*unasked*")
  set_tests_properties(cuda_12_2_headers PROPERTIES
    TIMEOUT 600 ENVIRONMENT GPUBRIDGE_CUDA_ROOT=${cuda_12}-12.2)
endif()
# It reduces on the CPU device.
if(PROJECT_IS_TOP_LEVEL AND GPUBRIDGE_INSTALL AND GPUBRIDGE_WITH_CPU)
  add_subdirectory(docs)
  add_subdirectory(install)
endif()
