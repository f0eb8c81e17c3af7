gpubridge_add_library(test_compile
  SOURCES compile.cpp
  PUBLIC gpubridge_compiler gpubridge_test_support)
add_dependencies(gpubridge_test_compile gpubridge_compiler_worker)

gpubridge_add_test(compiler_source
  SOURCES options_test.cpp source_test.cpp
  LINK gpubridge_test_compile gpubridge_compiler_cache)

gpubridge_add_test(compiler_binary
  SOURCES metadata_test.cpp prebuilt_test.cpp round_trip_test.cpp specific_target_test.cpp
  LINK gpubridge_test_compile gpubridge_source)

gpubridge_add_test(compiler_worker
  SOURCES worker_test.cpp ${PROJECT_SOURCE_DIR}/gpu/compiler/toolchain/landlock.cpp
  LINK gpubridge_test_compile)

add_library(old_linker MODULE old_linker.cpp)
set_target_properties(old_linker PROPERTIES
  OUTPUT_NAME nvJitLink
  SUFFIX .so.12
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/old_toolkit)
gpubridge_add_test(compiler_linker
  SOURCES linker_test.cpp ${PROJECT_SOURCE_DIR}/gpu/compiler/toolchain/linker.cpp
  LINK gpubridge_cuda_headers ${CMAKE_DL_LIBS}
  NEEDS old_linker)
target_compile_definitions(compiler_linker_test PRIVATE
  GPUBRIDGE_OLD_TOOLKIT="$<TARGET_FILE_DIR:old_linker>")

foreach(test IN ITEMS compiler_source compiler_binary compiler_worker)
  target_compile_definitions(${test}_test PRIVATE
    GPUBRIDGE_WITH_CPU=$<TARGET_EXISTS:gpubridge_cpu_translator>)
endforeach()
