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

foreach(name IN ITEMS kmeans option_pricing solvers training vector_search)
  add_executable(sample_${name} ${name}.cpp)
  target_link_libraries(sample_${name} PRIVATE gpubridge::node)
endforeach()

# CUB needs nvcc, and a host compiler that nvcc accepts, so the plugin is built only on request. Its
# PTX serves every later GPU.
if(GPUBRIDGE_NVCC)
  set(plugin ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/sort_plugin.so)
  set(folders "$<TARGET_PROPERTY:gpubridge_api,INTERFACE_INCLUDE_DIRECTORIES>")
  add_custom_command(OUTPUT ${plugin}
    COMMAND ${GPUBRIDGE_NVCC} -std=c++20 -O2 -arch=sm_75 --shared -Xcompiler=-fPIC
            "-I$<JOIN:$<FILTER:${folders},EXCLUDE,^/usr/include$>,;-I>"
            -o ${plugin} ${CMAKE_CURRENT_SOURCE_DIR}/sort_plugin.cu
    DEPENDS sort_plugin.cu ${PROJECT_SOURCE_DIR}/include/gpubridge/native_function.hpp
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(sample_sort_plugin DEPENDS ${plugin})
endif()

foreach(name IN ITEMS caf_cluster sensors)
  add_executable(sample_${name} ${name}.cpp)
  target_link_libraries(sample_${name} PRIVATE gpubridge::node)
  # Optimising CAF's templates triples the time that it takes to compile.
  target_compile_options(sample_${name} PRIVATE -O0)
endforeach()
