# The fuzzers' targets on a fixed set of inputs. scripts/fuzz builds them for libFuzzer.

gpubridge_add_test(fuzz_targets
  SOURCES
    libfuzzer/word_mutator.cpp
    repository.cpp
    targets/binary.cpp
    targets/cache.cpp
    targets/messages.cpp
    targets/npy.cpp
    targets/ptx.cpp
    targets/state.cpp
    targets/text.cpp
    targets_test.cpp
  LINK gpubridge_actors gpubridge_cli_input gpubridge_command_line gpubridge_compiler_cache
       gpubridge_cpu_translator gpubridge_cuda_headers gpubridge_source gpubridge_toolchain
       ${GPUBRIDGE_NVRTC_LIBRARY} lz4 zstd)
target_compile_definitions(fuzz_targets_test PRIVATE
  REPOSITORY="${PROJECT_SOURCE_DIR}" TOOLKIT_HEADERS="${GPUBRIDGE_CUDA_INCLUDE_DIR}")

# For the linter and editors.
add_library(fuzz_entry OBJECT EXCLUDE_FROM_ALL libfuzzer/entry.cpp)
target_link_libraries(fuzz_entry PRIVATE gpubridge_messages)

# That project names its sources, and does not configure once one of them has moved.
add_test(NAME fuzz_sources
         COMMAND ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_SOURCE_DIR}/libfuzzer -B fuzzers -G ${CMAKE_GENERATOR}
                 -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER} "-DCMAKE_PREFIX_PATH=${CMAKE_PREFIX_PATH}")
