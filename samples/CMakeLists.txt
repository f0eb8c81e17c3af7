# Samples use the installed API alone.
add_executable(sample_reduction reduction.cpp)
target_link_libraries(sample_reduction PRIVATE gpubridge::client)

if(GPUBRIDGE_CLIENT_ONLY)
  return()
endif()

add_executable(sample_vector_add vector_add.cpp)
target_link_libraries(sample_vector_add PRIVATE gpubridge::node)

add_executable(sample_tally tally.cpp)
target_link_libraries(sample_tally PRIVATE gpubridge::node)

foreach(name IN ITEMS kmeans option_pricing solvers vector_search)
  add_executable(sample_${name} ${name}.cpp)
  target_link_libraries(sample_${name} PRIVATE gpubridge::node)
endforeach()

# It is written for Debian's CAF; version 1 spells requests and settings differently.
if(gpubridge_CAF_VERSION VERSION_LESS 1)
  add_executable(sample_caf_cluster caf_cluster.cpp)
  target_link_libraries(sample_caf_cluster PRIVATE gpubridge::node)
  # Optimising CAF's templates triples the time that it takes to compile.
  target_compile_options(sample_caf_cluster PRIVATE -O0)
endif()
